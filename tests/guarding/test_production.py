"""One call's threshold, the deadline, shadow mode, a remote scorer, and what is logged and traced."""

import json
import logging
import re
import subprocess
import sys
import threading
from logging.handlers import BufferingHandler

import httpx
import pytest
from helpers import read_rows
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tracers.context import collect_runs
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel, GuardMiddleware
from servers import Stall, closed_port, proxy, raw, scripted, wait_until

from rfs_guardrail import Block, BlockedError, Fallback, InputError, RemoteScorer, Repair, Retry, guard, last_result
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.records.files import read_records

ASKED = {"model": "writer", "messages": [{"role": "user", "content": "Q"}]}
SURE = {"logprobs": {"content": [{"token": "Oslo.", "logprob": -0.001}]}}


def chat(url, headers=None, **fields):
    return httpx.post(f"{url}/v1/chat/completions", json=ASKED | fields, headers=headers, timeout=60)


def langchain_ways(g, model, config=None, **options):
    """Ask by the decorator, the chat model and the middleware, and yield each reply."""
    yield guard(g, **options)(model()).invoke("Q", config)
    yield GuardedChatModel(g, model(), **options).invoke("Q", config)
    agent = create_agent(model(), middleware=[GuardMiddleware(g, **options)])
    yield agent.invoke({"messages": ["Q"]}, config)["messages"][-1]


def statuses(replies):
    return [reply.response_metadata["guard"]["status"] for reply in replies]


@pytest.fixture
def held(monkeypatch):
    """Holds every forward pass at its first layer until `release` is set, and notes the layers that were reached."""
    release, attend = threading.Event(), Tap.attend
    release.layers = []

    def waiting(*arguments):
        release.layers.append(threading.current_thread())
        assert release.wait(60)
        return attend(*arguments)

    def hold():
        monkeypatch.setattr(Tap, "attend", waiting)
        return release

    yield hold
    release.set()


@pytest.fixture
def logged():
    handler, log, verdicts = (
        BufferingHandler(10**6),
        *map(logging.getLogger, ("rfs_guardrail", "rfs_guardrail.verdicts")),
    )
    levels = log.level, verdicts.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    verdicts.setLevel(logging.NOTSET)
    yield handler.buffer
    log.removeHandler(handler)
    log.setLevel(levels[0])
    verdicts.setLevel(levels[1])


def test_a_threshold_holds_for_one_call(behind, strict):
    g = behind()
    assert [g.generate("Q", **given).verdict.status for given in ({"threshold": 1}, {})] == ["passed", "flagged"]
    assert strict.generate("Q", threshold=0.25, max_new_tokens=4).verdict.threshold == 0.25
    assert g.score("Q", "Oslo.", threshold=1, **SURE).status == "passed"
    assert g.score_batch([{"question": "Q", "response": "Oslo."} | SURE], threshold=1)[0].status == "passed"
    handler = GuardCallbackHandler(g)
    config = {"metadata": {"guard_threshold": 1}, "callbacks": [handler]}
    assert (
        statuses(langchain_ways(g, lambda: scripted(AIMessage("Oslo.", response_metadata=SURE)), config))
        == ["passed"] * 3
    )
    assert [verdict.threshold for verdict in handler.verdicts] == [1] * 3
    for bad in (1.5, float("nan"), "0.3", True):
        with pytest.raises(InputError, match="from 0 to 1"):
            g.generate("Q", threshold=bad)


def test_a_header_sets_the_threshold_unless_the_policy_is_fixed(behind):
    with proxy(behind()) as url:
        assert chat(url, {"X-Guard-Threshold": "1"}).json()["guard"]["status"] == "passed"
        assert RemoteScorer(url).score("Q", "Oslo.", threshold=1, **SURE).status == "passed"
        assert [chat(url, {"X-Guard-Threshold": bad}).status_code for bad in ("2", "nan", "low")] == [400] * 3
    with proxy(behind(), fixed_policy=True) as url:
        assert chat(url, {"X-Guard-Threshold": "1"}).status_code == 403


def test_past_the_deadline_nobody_waits_and_the_pass_stops(behind, server, held):
    g = behind(threshold=1, deadline=0.3)
    release = held()
    result = g.generate("Q", policy=Retry(3))
    assert (result.answer, result.verdict.cause, len(server.requests)) == ("It is 42.", "deadline", 1)
    assert g.generate("Q", policy=Fallback("No.")).answer == "No."
    with proxy(g) as url:
        assert chat(url).json()["guard"]["cause"] == "deadline"
        assert chat(url, model="writer:block").json()["guard"]["blocked"]
    wait_until(lambda: release.layers)
    release.set()
    for thread in list(release.layers):
        thread.join()
    assert len(release.layers) == len(set(release.layers))


def test_a_deadline_that_is_met_changes_nothing(behind):
    assert behind(deadline=600).score("Q", "Oslo.") == behind().score("Q", "Oslo.")


def test_the_proxy_in_shadow_answers_first_and_drains_at_shutdown(behind, held, tmp_path, cli):
    g, log = behind(), tmp_path / "audit.jsonl"
    release, sent = held(), []
    with proxy(g, policy="shadow", audit_log=log, shadow_queue=2) as url:
        for stream in (False, True, False):
            for model in ("writer", "writer:unguarded"):
                sent.append(re.sub(r'"created": \d+|"id": "chat[^"]+"', "", chat(url, stream=stream, model=model).text))
        metrics, logged_early = httpx.get(f"{url}/metrics").text, log.exists()
        threading.Timer(0.5, release.set).start()
    assert sent[::2] == sent[1::2]
    assert ("rfs_guard_shadow_dropped 1.0" in metrics, logged_early) == (True, False)
    records = read_records(log)
    assert [(record.response, record.verdict["status"]) for record in records] == [("It is 42.", "flagged")] * 2
    summary = json.loads(cli("report", log, "--json")[1])
    assert (summary["answers"], summary["dropped"]) == (2, 1)


def test_an_enforcing_proxy_logs_each_attempt_without_its_feedback(behind, tmp_path):
    with proxy(behind(), policy="repair-then-block", max_attempts=2, audit_log=tmp_path / "audit.jsonl") as url:
        chat(url)
    rows = read_rows((tmp_path / "audit.jsonl").read_text())
    assert [(row["messages"], row.get("retry"), row["outcome"]) for row in rows] == [
        (ASKED["messages"], number, "blocked") for number in (None, 1)
    ]


def test_the_handler_in_shadow_never_waits_or_raises(behind, held, tmp_path):
    g = behind()
    g.policy, release = Block(), held()
    handler = GuardCallbackHandler(g, shadow=True, queue_size=2, audit_log=tmp_path / "audit.jsonl")
    assert [scripted("Oslo.").invoke("Q", {"callbacks": [handler]}).text for _ in range(5)] == ["Oslo."] * 5
    assert (handler.dropped, handler.drain(0), len(handler.verdicts)) == (3, False, 0)
    release.set()
    assert handler.drain()
    assert [row.get("dropped") for row in read_rows((tmp_path / "audit.jsonl").read_text())] == [3, None]
    with pytest.raises(InputError, match="never stops"):
        GuardCallbackHandler(g, shadow=True, policy=Block())


APPLICATION = """
import sys
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from rfs_guardrail import RemoteScorer, Repair, guard
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel, GuardMiddleware

def model():
    return FakeListChatModel(responses=["17 times 24 is 398.", "<think>Again.</think>17 times 24 is 408."])

question, scorer = "What is 17 times 24?", RemoteScorer(sys.argv[1], policy=Repair(2))
print(guard(scorer)(model()).invoke(question).text[-4:])
print("".join(chunk.text for chunk in GuardedChatModel(scorer, model()).stream(question)))
agent = create_agent(model(), middleware=[GuardMiddleware(scorer)])
print(agent.invoke({"messages": [question]})["messages"][-1].text[-4:])
by_name = RemoteScorer(sys.argv[1].replace("127.0.0.1", "localhost"))
handler = GuardCallbackHandler(by_name, shadow=True, audit_log=sys.argv[2])
model().batch([question] * 3, {"callbacks": [handler]})
print("torch" in sys.modules)
"""


def test_an_application_with_a_remote_scorer_needs_no_torch_and_drains_at_exit(behind, tmp_path):
    with proxy(behind(threshold=None)) as url:
        command = [sys.executable, "-c", APPLICATION, url, tmp_path / "audit.jsonl"]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["408.", "17 times 24 is 408.", "408.", "False"]
    assert [row["verdict"]["cause"] for row in read_rows((tmp_path / "audit.jsonl").read_text())] == [None] * 3


async def test_a_scorer_that_is_down_or_slow_fails_open_or_closed_as_the_policy_says(server, logged):
    down, model = RemoteScorer(f"http://127.0.0.1:{closed_port()}"), scripted("<think>Hm.</think>Oslo.")
    assert (
        statuses(langchain_ways(down, lambda: model, policy=Repair() | Block(on_unscored="flag"))) == ["unscored"] * 3
    )
    assert (len(model.seen), logged[-1].levelname, logged[-1].guard["cause"]) == (3, "WARNING", "scorer_down")
    assert [reply.text for reply in langchain_ways(down, lambda: model, policy=Fallback("No."))] == ["No."] * 3
    assert (await GuardedChatModel(down, model).ainvoke("Q")).text == "Oslo."
    server.script[:] = [Stall(), Stall()]
    slow = RemoteScorer(server.url, deadline=0.2, policy=Block())
    with pytest.raises(BlockedError, match="deadline"):
        await guard(slow)(model).ainvoke("Q")
    assert slow.score("Q", "Oslo.", id=7).model_dump(include={"id", "cause"}) == {"id": 7, "cause": "deadline"}
    with pytest.raises(InputError, match="Give a chat model"):
        GuardedChatModel(down)


def test_a_remote_scorer_takes_a_cause_that_only_a_newer_server_knows(server):
    verdict = {"status": "unscored", "cause": "sunspots", "reason": "sunspots: wait for night."}
    server.script[:] = [raw(verdict), raw({"verdict": verdict})]
    scorer = RemoteScorer(server.url, policy=Block())
    assert scorer.score("Q", "Oslo.").cause == "sunspots"
    with pytest.raises(BlockedError, match="sunspots"):
        guard(scorer)(scripted("Oslo.")).invoke("Q")


def test_logs_and_traces_have_the_verdict_and_no_text(strict, logged):
    def guard_runs(runs):
        for run in runs:
            yield from [run] if run.name == "rfs_guard" else guard_runs(run.child_runs)

    with collect_runs() as tracer:
        list(langchain_ways(strict, lambda: scripted("Oslo."), policy=Fallback("No.")))
        with pytest.raises(BlockedError):
            GuardedChatModel(strict, scripted("Oslo."), policy=Block()).invoke("Q")
    traced = [run.metadata["guard"] for run in guard_runs(tracer.traced_runs)]
    assert [(one["status"], one["outcome"]) for one in traced] == [("flagged", "fallback")] * 3 + [
        ("flagged", "blocked")
    ]
    assert [record.guard for record in logged] == traced
    assert "Oslo" not in str([traced, *map(vars, logged)])
    logging.getLogger("rfs_guardrail.text").setLevel(logging.INFO)
    guard(strict)(scripted("Oslo.")).invoke("Q")
    logging.getLogger("rfs_guardrail.text").setLevel(logging.WARNING)
    assert "Oslo" in logged[-1].getMessage()


def test_a_failing_hook_loses_no_answer_unless_asked(lenient, logged):
    failing, model = {"on_result": lambda _: 1 / 0}, scripted("Oslo.")
    assert (guard(lenient, **failing)(model).invoke("Q").text, last_result().answer) == ("Oslo.", "Oslo.")
    assert model.invoke("Q", {"callbacks": [GuardCallbackHandler(lenient, **failing)]}).text == "Oslo."
    agent = create_agent(model, middleware=[GuardMiddleware(lenient, **failing)])
    assert agent.invoke({"messages": ["Q"]})["messages"][-1].text == "Oslo."
    assert [record.exc_info[0] for record in logged if record.exc_info] == [ZeroDivisionError] * 3
    with pytest.raises(ZeroDivisionError):
        guard(lenient, **failing, on_result_error="raise")(model).invoke("Q")

"""A server's model examines in every way in, and what it takes is counted."""

import json
import pickle
import re

import httpx
import ollama
import pytest
from helpers import read_rows, write_lines
from langchain.agents import create_agent
from rfs_guardrail.adapters.langchain import GuardedChatModel, GuardMiddleware, verdict_of
from rfs_guardrail.adapters.langchain import guard as guarding
from rich.console import Console
from servers import ChatServer, closed_port, doubting, proxy, raw, scripted, wait_until

from rfs_guardrail import Guard, RemoteScorer, Reporter, Settings, Upstream, Verdict

SOURCE = "The museum opens at nine. Tickets cost 12 euros. Dogs must stay outside."
ASKED = "Tell me about the museum."
SOUND, WRONG = "The museum opens at nine.", "The museum opens at nine. Dogs may come inside."
CHAT = {"model": "writer", "messages": [{"role": "user", "content": ASKED}], "context": [SOURCE]}
WITH_SOURCE = {"metadata": {"guard_context": [SOURCE]}}


@pytest.fixture(scope="module")
def shared_server():
    with ChatServer() as running:
        yield running
        running.shutdown()


@pytest.fixture
def server(shared_server):
    """One for all tests, so that it takes the entrance test once."""
    shared_server.examiner = doubting("inside")
    shared_server.examined.clear()
    return shared_server


@pytest.fixture
def examined(behind):
    return behind(threshold=0.5)


def tokens_of(verdict):
    """Each of the examiner's requests takes 101."""
    requests = Verdict.model_validate(verdict).examiner_usage.requests
    assert requests > 0
    return 101 * requests


def metric(url, name):
    return float(re.search(rf"^{name}_total (.*)", httpx.get(f"{url}/metrics").text, re.MULTILINE)[1])


def test_the_proxy_counts_the_examiners_tokens_as_input(server, examined):
    server.script.append({"content": WRONG})
    with proxy(examined) as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=CHAT | {"max_tokens": 6}, timeout=60).json()
        requests = metric(url, "rfs_guard_examiner_requests")
    tokens = tokens_of(reply["guard"])
    assert reply["guard"]["status"] == "flagged"
    assert reply["usage"] == {"prompt_tokens": 10 + tokens, "completion_tokens": 5, "total_tokens": 15 + tokens}
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert 101 * requests == tokens


def test_an_ollama_clients_own_context_size_is_kept_so_that_nothing_is_loaded_anew(server, behind):
    with proxy(behind("/api")) as url:
        ollama.Client(url).chat("writer", CHAT["messages"], options={"num_ctx": 7000, "top_k": 3})
    assert {one.request["options"].get("num_ctx") for one in server.examined} == {7000}


def test_a_remote_scorer_gets_the_examiners_word_and_failures_are_counted(server, examined):
    with proxy(examined) as url:
        verdict = RemoteScorer(url).score(ASKED, WRONG, context=[SOURCE])
        before = metric(url, "rfs_guard_examiner_failures")
        server.examiner = lambda _: raw({"error": "no"}, 500)
        unanswered = RemoteScorer(url).score(ASKED, "Tickets cost 12 euros.", context=[SOURCE])
        after = metric(url, "rfs_guard_examiner_failures")
    assert [claim.status for claim in verdict.claims] == ["supported", "doubted"]
    assert unanswered.cause == "no_evidence"
    assert (before, after) == (0, 1)


def test_shadow_mode_asks_the_examiner(server, examined, tmp_path):
    server.script.append({"content": WRONG})
    log = tmp_path / "audit.jsonl"
    with proxy(examined, policy="shadow", audit_log=log) as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=CHAT, timeout=60).json()
        wait_until(lambda: log.exists() and log.read_text())
    assert reply["usage"]["total_tokens"] == 15
    assert json.loads(log.read_text())["verdict"]["examiner"] == "writer"


def streamed(chat):
    first, *rest = chat.stream(ASKED, WITH_SOURCE)
    return first + rest


def by_an_agent(guard):
    agent = create_agent(scripted(WRONG), middleware=[GuardMiddleware(guard)])
    return agent.invoke({"messages": [ASKED]}, WITH_SOURCE)["messages"][-1]


@pytest.mark.parametrize(
    "call",
    [
        lambda guard: GuardedChatModel(guard).invoke(ASKED, WITH_SOURCE),
        lambda guard: GuardedChatModel(guard, scripted(WRONG)).invoke(ASKED, WITH_SOURCE),
        lambda guard: streamed(GuardedChatModel(guard, scripted(WRONG))),
        lambda guard: guarding(guard)(scripted(WRONG)).invoke(ASKED, WITH_SOURCE),
        lambda guard: guarding(guard)(GuardedChatModel(guard, scripted(WRONG))).invoke(ASKED, WITH_SOURCE),
        by_an_agent,
    ],
    ids=["own", "wrapped", "streamed", "decorator", "nested", "middleware"],
)
def test_a_langchain_message_counts_the_examiners_tokens_once(server, examined, call):
    server.script[:] = [{"content": WRONG}]
    message = call(examined)
    server.script.clear()
    tokens = tokens_of(verdict_of(message))
    assert verdict_of(message).status == "flagged"
    assert message.usage_metadata == {"input_tokens": 10 + tokens, "output_tokens": 5, "total_tokens": 15 + tokens}


def test_langchains_cache_tells_examiners_apart(server, model, tokenizer):
    guards = [Guard(model, tokenizer, examiner=one) for one in (None, "auto", f"a@{server.url}", f"b@{server.url}")]
    assert len({GuardedChatModel(guard)._get_llm_string() for guard in guards}) == 4


def test_ask_and_score_name_the_examiner(server, cli, model_folder, tmp_path):
    server.script.append({"content": WRONG})
    asked = cli("ask", ASKED, "--context", SOURCE, "--model", model_folder, "--upstream", server.url)[1]
    file = write_lines(tmp_path / "one.jsonl", [{"question": ASKED, "response": WRONG, "context": [SOURCE]}])
    score = ["score", file, "--json", "--model", model_folder, "--examiner"]
    (named,) = read_rows(cli(*score, f"judge@{server.url}", "--examiner-key", "sk-own")[1])
    (nobody,) = read_rows(cli(*score, "none")[1])
    assert "Examiner: writer." in asked
    assert named["examiner"] == "judge"
    assert server.examined[-1].headers["Authorization"] == "Bearer sk-own"
    assert nobody["examiner"] is nobody["examiner_note"] is None


def test_rays_recipe_carries_a_servers_examiner(server, model_folder):
    from rfs_guardrail.adapters.ray import Recipe  # Ray is slow to import

    recipe = Recipe(str(model_folder), "float32", "cpu", False, Settings(), None, Upstream(server.url, "writer"))
    record = {"question": ASKED, "response": WRONG, "context": [SOURCE]}
    (verdict,) = pickle.loads(pickle.dumps(recipe)).scorer().verdicts([(None, record)])
    assert verdict.examiner == "writer"
    assert verdict.status == "flagged"


def test_eval_measures_the_examiner(server, cli, model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.research.fitting.metrics.RESAMPLES", 2)
    rows = [
        {"question": f"{ASKED} {n}", "response": text, "context": [SOURCE], "correct": text == SOUND}
        for n, text in enumerate([SOUND, WRONG] * 2)
    ]
    file = write_lines(tmp_path / "labelled.jsonl", rows)
    status, out, _ = cli("eval", file, "--json", "--model", model_folder, "--examiner", f"writer@{server.url}")
    assert status == 0
    assert "Dogs may come inside." in {one.statement for one in server.asked}
    assert json.loads(out)["overall"]["answers"] == 4


@pytest.mark.parametrize("command", [["ask", "Hello?"], ["serve", "--port", 0], ["doctor"]])
def test_a_bad_examiner_is_refused_before_the_model_is_sought(cli, command, tmp_path):
    status, _, error = cli(*command, "--model", tmp_path / "absent", "--examiner", "judge@localhost")
    assert status == 2
    assert "MODEL@URL" in error


@pytest.fixture
def doctor(cli, model_folder, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.adapters.cli.doctor._local", lambda *_: ())
    return lambda *arguments: cli("doctor", "--model", model_folder, "--device", "cpu", *arguments)[:2]


def test_doctor_takes_the_entrance_test_anew(doctor):
    with ChatServer() as server:
        own, named = doctor("--upstream", server.url), doctor("--examiner", f"writer@{server.url}")
        server.examiner = doubting()
        status, out = doctor("--upstream", server.url)
        server.shutdown()
    assert (own[0], named[0], status) == (0, 1, 0)
    assert re.search(r"note +Examiner +writer failed the entrance test.*--examiner", own[1])
    assert re.search(r"ok +Examiner +writer passed the entrance test", out)
    assert re.search(r"ok +Examiner +Whether a claim from memory is true: AUROC 1.00, passed", out)
    assert "It answers directly, with log-probabilities." in out


def test_doctor_fails_for_an_examiner_that_is_down(doctor):
    status, out = doctor("--examiner", f"judge@http://127.0.0.1:{closed_port()}")
    assert status == 1
    assert re.search(r"FAILED Examiner .*Cannot reach", out)


def test_displays_show_the_examiner_and_its_note_as_text(model, tokenizer):
    verdict = Guard(model, tokenizer, examiner=None, settings=Settings(threshold=1)).score(ASKED, SOUND)
    verdict = verdict.model_copy(update={"examiner": "<b>\x1b[2J", "examiner_note": "It was late."})
    console = Console(record=True, width=200)
    Reporter(console).show(verdict)
    assert r"Examiner: <b>\x1b[2J. It was late." in console.export_text()
    assert r"Examiner: &lt;b&gt;\x1b[2J. It was late." in verdict.to_html()

"""An examiner that breaks under many clients: none hangs, nothing passes unchecked, and the guard recovers."""

import asyncio
import itertools
import json
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import httpx
import pytest
from servers import ChatServer, at_once, doubting, proxy, raw, tokens_for, wait_until

from rfs_guardrail import Block, BlockedError, Flag, Trim, Upstream, Verdict
from rfs_guardrail.checks.examining import questions
from rfs_guardrail.checks.examining.remote import AT_ONCE
from rfs_guardrail.checks.examining.served import ServedExaminer

ANSWER = "It opens at nine. It shuts at five."
POLICIES = {"flag": Flag(), "block": Block(), "trim": Trim()}
WAYS = list(itertools.product(POLICIES, [False, True]))
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    """The timeout stays at its ten minutes, and there is no deadline."""
    for name in ("health.LEAST_SILENCE", "health.FIRST_SILENCE", "admission._TRY_AGAIN", "admission._LONGEST_REST"):
        monkeypatch.setattr(f"rfs_guardrail.checks.examining.{name}", 1.0 if "SILENCE" in name else 0.1)
    for name in ("health.GRACE", "remote.GRACE"):
        monkeypatch.setattr(f"rfs_guardrail.checks.examining.{name}", 0.3)
    monkeypatch.setattr("rfs_guardrail.checks.examining.remote._TOKEN", 10_000)  # no allowance for a slow machine


class Judge:
    """The examiner's server, which can break and come back at its address."""

    def __init__(self):
        self.server, self.gone = ChatServer(examiner=doubting()), threading.Event()

    def stall(self, handler):
        while not (self.gone.is_set() or select.select([handler.connection], [], [], 0.05)[0]):
            pass

    def trickle(self, handler):
        handler.answer("", kind="text/event-stream")
        with suppress(OSError):
            while not self.gone.wait(0.05):
                handler.wfile.write(b": still here\n\n")

    def start_to(self, fault):
        if fault == "die":
            self.server.shutdown()
            self.server.server_close()
        elif fault == "ramble":
            self.server.style = lambda request, _: at_once(request, tokens_for("Banana"))
        else:
            self.server.style = lambda *_: raw("<html>") if fault == "send a page" else getattr(self, fault)

    def come_back(self):
        """Connections that hang stay open."""
        self.server.style = at_once
        if self.server.fileno() < 0:
            self.server = ChatServer(self.server.server_port, doubting())


@pytest.fixture
def judge():
    judge = Judge()
    yield judge
    judge.gone.set()
    judge.start_to("die")


@pytest.fixture
def guarded(behind, server, judge):
    server.script[:] = [{"content": ANSWER, "reasoning": ""}] * 2_000
    return behind(threshold=0.9, examiner=f"judge@{judge.server.url}")


def new_question():
    return [{"role": "user", "content": f"When is shop {next(_numbers)} open?"}]


def through_the_proxy(url, count):
    async def chat(client, policy, stream):
        body = {"model": "writer", "messages": new_question(), "context": [ANSWER], "stream": stream}
        reply = await client.post("/v1/chat/completions", json=body, headers={"X-Guard-Policy": policy})
        events = [json.loads(line.removeprefix("data: ")) for line in reply.text.splitlines() if "{" in line]
        choices = [choice for event in events for choice in event["choices"]]
        text = "".join((one.get("delta") or one.get("message") or {}).get("content") or "" for one in choices)
        return policy, text, Verdict.model_validate(events[-1]["guard"])

    async def everyone():
        async with httpx.AsyncClient(base_url=url, timeout=300) as client:
            return await asyncio.gather(*(chat(client, *WAYS[number % len(WAYS)]) for number in range(count)))

    return asyncio.run(everyone())


def from_threads_and_tasks(guard, count):
    def blocking(policy):
        try:
            *chunks, result = guard.stream(new_question(), context=[ANSWER], policy=POLICIES[policy])
        except BlockedError as error:
            return policy, "", error.result.verdict
        return policy, "".join(chunk.text for chunk in chunks), result.verdict

    async def awaited(policy):
        try:
            result = await guard.agenerate(new_question(), context=[ANSWER], policy=POLICIES[policy])
        except BlockedError as error:
            return policy, "", error.result.verdict
        return policy, result.answer, result.verdict

    async def tasks():
        return await asyncio.gather(*map(awaited, policies))

    policies = list(itertools.islice(itertools.cycle(POLICIES), count // 2))
    with ThreadPoolExecutor(count) as threads:
        from_threads = threads.map(blocking, policies)
        return [*asyncio.run(tasks()), *from_threads]


def assert_unchecked(outcomes, why):
    for policy, text, verdict in outcomes:
        assert verdict.status == "unscored"
        assert why in verdict.reason
        assert ("opens at nine" in text) == (policy == "flag")


def assert_recovers(guard, clients):
    def is_checked():
        verdict = guard.score(new_question(), ANSWER, context=[ANSWER])
        return verdict.examiner and verdict.status == "passed"

    wait_until(is_checked)
    for _, text, verdict in clients():
        assert text.startswith(ANSWER)
        assert [claim.checked_by[0] for claim in verdict.claims] == ["examiner", "examiner"]


def test_fifty_clients_wait_for_a_stalled_examiner_only_once(guarded, judge):
    guarded.score(new_question(), ANSWER, context=[ANSWER])
    judge.server.examined.clear()
    judge.server.examiner = lambda _: judge.stall  # it still answers the control, which must not pass for recovery
    with proxy(guarded) as url:
        outcomes = through_the_proxy(url, 50)
        assert_unchecked(outcomes, "silent for")
        assert len({verdict.examiner_note for _, _, verdict in outcomes}) == 1
        assert len(judge.server.asked) < AT_ONCE + 25
        judge.server.examiner = doubting()
        assert_recovers(guarded, lambda: through_the_proxy(url, len(WAYS)))


FAULTS = {"trickle": "silent for", "send a page": "no chat completion", "ramble": "neither Yes", "die": "Cannot reach"}


def test_one_guard_outlives_every_fault_in_turn(guarded, judge):
    guarded.score(new_question(), ANSWER, context=[ANSWER])
    for fault, why in FAULTS.items():
        judge.start_to(fault)
        assert_unchecked(from_threads_and_tasks(guarded, 6), why)
        judge.come_back()
        assert_recovers(guarded, list)


@pytest.mark.parametrize(("fault", "after"), [("stall", 0), ("ramble", 0), ("ramble", 40), ("die", 10)])
def test_a_fault_during_the_entrance_test_is_not_held_against_the_examiner(guarded, judge, fault, after):
    replies = itertools.count()

    def breaking(request, tokens):
        if next(replies) < after:
            return at_once(request, tokens)
        if fault == "die":
            return lambda handler: handler.connection.close()
        judge.start_to(fault)
        return judge.server.style(request, tokens)

    judge.server.style = breaking
    verdict = guarded.score(new_question(), ANSWER, context=[ANSWER])
    assert all("examiner" not in claim.checked_by for claim in verdict.claims)
    assert verdict.cause == "no_evidence"
    judge.come_back()
    assert_recovers(guarded, list)
    wait_until(lambda: guarded.scorer.examiners.inquiry(None).covers("call"))


def test_a_writer_that_rambles_is_turned_away_only_until_it_is_mended(behind, server):
    server.examiner, server.style = doubting(), lambda request, _: at_once(request, tokens_for("Banana"))
    guard = behind(threshold=0.9)
    assert "failed the entrance test" in guard.score(new_question(), ANSWER, context=[ANSWER]).examiner_note
    server.style = at_once
    assert_recovers(guard, list)


def test_only_one_answer_loses_its_deadline_to_an_entrance_test_that_hangs(behind, judge, monkeypatch):
    def in_vain(tests, seconds):
        waits.append(seconds)
        return wait(tests, 0)

    waits = []
    monkeypatch.setattr("rfs_guardrail.checks.examining.health.FIRST_SILENCE", 600)
    monkeypatch.setattr("rfs_guardrail.checks.examining.admission.wait", in_vain)
    judge.start_to("stall")
    guard = behind(threshold=0.9, examiner=f"judge@{judge.server.url}", deadline=60)
    verdicts = [guard.score(new_question(), ANSWER, context=[ANSWER]) for _ in range(3)]
    assert all("still taking the entrance test" in verdict.reason for verdict in verdicts)
    assert len(waits) == 1


QUESTION = questions.supported([ANSWER], questions.Statement("It opens at nine."))


def test_a_reply_that_trickles_ends_at_the_timeout(judge):
    judge.start_to("trickle")
    (reply,) = ServedExaminer(Upstream(judge.server.url, timeout=0.2), "judge").ask([QUESTION])
    assert "timeout of 0.2 s" in reply.failure


def test_rubbish_is_not_kept_for_the_next_who_asks(judge):
    examiner = ServedExaminer(Upstream(judge.server.url), "judge")
    judge.start_to("ramble")
    assert examiner.ask([QUESTION])[0].log_odds is None
    judge.come_back()
    assert examiner.ask([QUESTION])[0].log_odds == pytest.approx(-5)
    assert examiner.gives_log_probabilities


def test_a_question_that_waits_behind_an_answer_being_written_is_no_stall(judge):
    upstream, begun, written = Upstream(judge.server.url), threading.Event(), threading.Event()

    def slowly(handler):
        begun.set()
        time.sleep(2)
        written.set()
        handler.reply({"content": ANSWER})

    async def write():
        return [chunk async for chunk in upstream.client.chunks({"model": "judge", "messages": new_question()})]

    judge.server.script.append(slowly)
    judge.server.examiner = lambda _: written.wait(30)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, write())
        begun.wait(30)
        assert ServedExaminer(upstream, "judge").ask([QUESTION])[0].log_odds == pytest.approx(-5)


def test_a_server_too_slow_for_the_grace_can_still_come_back(judge):
    examiner = ServedExaminer(Upstream(judge.server.url), "judge")
    judge.start_to("stall")
    assert "silent for" in examiner.ask([QUESTION])[0].failure
    judge.come_back()
    judge.server.style = lambda request, tokens: time.sleep(0.4) or at_once(request, tokens)
    assert wait_until(lambda: examiner.ask([QUESTION])[0].log_odds) == pytest.approx(-5)

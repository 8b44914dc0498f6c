"""The audit log: a row for every attempt, its sample, its private forms, and what a kill leaves behind."""

import asyncio
import os
import subprocess
import sys
import threading

import httpx
import pytest
from examiners import ScriptedExaminer
from helpers import read_rows
from rfs_guardrail.adapters.langchain import GuardCallbackHandler
from servers import Stall, delta, proxy, raw, scripted, sse, wait_until

from rfs_guardrail import Guard, InputError, Settings, Upstream, Verdict
from rfs_guardrail.files import append_entry, write_whole
from rfs_guardrail.guarding.backlog import Backlog
from rfs_guardrail.records.audit import AuditLog
from rfs_guardrail.records.files import read_records

CHAT = "/v1/chat/completions"
PASSAGE = "The Zebra shop is in Leeds."
ASK = {"model": "writer", "messages": [{"role": "user", "content": "Where is Zebra?"}], "context": [PASSAGE]}
WRONG = {"content": "Zebra is on Mars.", "reasoning": "Zebra, hm."}
DOWN = raw({"error": "Zebra broke"}, 500)
CLIENT = httpx.Client(timeout=60)


@pytest.fixture(scope="module")
def g(model, tokenizer, upstream):
    writer = Upstream(f"{upstream.url}/v1", "writer", retries=0)
    settings = Settings(deadline=600, max_tokens=2_000)
    return Guard(model, tokenizer, upstream=writer, examiner=ScriptedExaminer("Mars"), settings=settings)


@pytest.fixture(scope="module")
def served(g, tmp_path_factory):
    log = tmp_path_factory.mktemp("audit") / "audit.jsonl"
    with proxy(g, audit_log=log) as url:
        yield url + CHAT, log


@pytest.fixture
def url(served):
    served[1].write_text("")
    return served[0]


@pytest.fixture
def rows(served):
    def logged(count):
        wait_until(lambda: served[1].read_text().count("\n") >= count)
        return read_rows(served[1].read_text())

    return logged


def test_a_row_has_its_replys_id_its_policy_and_its_times(url, rows, upstream):
    upstream.script[:] = [WRONG] * 2
    names = [CLIENT.post(url, json=ASK | {"model": "writer:block"}).json()["id"] for _ in range(2)]
    first, second = rows(2)
    assert [first["id"], second["id"]] == names
    assert names[0] != names[1]  # the upstream calls each reply "chat-1"
    assert first.items() >= {"policy": "block", "outcome": "blocked", "deadline": 600}.items()
    assert first["scoring_seconds"] > 0


@pytest.mark.parametrize(("headers", "outcome"), [({}, "failed"), ({"X-Guard-Details": "on"}, "delivered")])
def test_an_upstream_that_fails_during_a_retry_loses_no_row(url, rows, upstream, headers, outcome):
    upstream.script[:] = [WRONG, DOWN]
    CLIENT.post(url, json=ASK | {"model": "writer:retry"}, headers=headers)
    first, second = rows(2)
    assert first["verdict"]["status"] == "flagged"
    assert second.items() >= {"id": f"{first['id']}-retry1", "unfinished": True, "response": ""}.items()
    assert "verdict" not in second
    assert {(row["outcome"], row["error"]) for row in (first, second)} == {(outcome, "upstream_error")}


def test_each_choice_of_a_failed_request_has_a_row_that_reads_as_a_record(url, rows, upstream, served):
    upstream.script[:] = [sse(delta(content="In Le"), delta(index=1, content="On Ma"))]
    CLIENT.post(url, json=ASK | {"n": 2, "stream": True})
    assert len({row["id"] for row in rows(2)}) == 2
    records = read_records(served[1])
    assert [record.response for record in records] == ["In Le", "On Ma"]
    assert all(record.cut_off and record.context == [PASSAGE] for record in records)


@pytest.mark.parametrize(("policy", "before"), [("flag", []), ("shadow", []), ("retry", [WRONG])])
async def test_a_client_that_leaves_loses_no_row(url, rows, upstream, policy, before):
    upstream.script[:] = [*before, stall := Stall()]
    async with httpx.AsyncClient(timeout=60) as client:
        body = ASK | {"model": f"writer:{policy}", "stream": True}
        if before:
            asking = asyncio.create_task(client.post(url, json=body))
            await asyncio.to_thread(stall.begun.wait, 30)
            asking.cancel()
        else:
            async with client.stream("POST", url, json=body) as response:
                await anext(response.aiter_bytes())
    found = await asyncio.to_thread(rows, len(before) + 1)
    assert [row["outcome"] for row in found] == ["abandoned"] * (len(before) + 1)
    assert found[-1]["unfinished"]
    if not before:
        assert found[-1]["response"] == "It is"


def test_a_large_limit_on_the_answer_is_the_upstreams_business(url, upstream):
    for model in ("writer", "writer:shadow"):
        assert CLIENT.post(url, json=ASK | {"model": model, "max_tokens": 65_536}).status_code == 200
        assert upstream.requests[-1]["max_tokens"] == 65_536


def test_shadow_mode_serves_a_chat_that_is_too_long_to_score(url, rows):
    long = {"messages": [{"role": "user", "content": "Why? " * 2_000}]}
    assert CLIENT.post(url, json=long | {"model": "writer"}).status_code == 413
    name = CLIENT.post(url, json=long | {"model": "writer:shadow"}).json()["id"]
    (row,) = wait_until(lambda: [row for row in rows(1) if row["id"] == name])
    assert row["verdict"]["cause"] == "too_long"


def test_a_log_without_text_keeps_the_figures_of_its_sample(g, upstream, tmp_path, monkeypatch):
    log, draws = tmp_path / "audit.jsonl", iter([True, False, True])
    monkeypatch.setattr(AuditLog, "draws", lambda _: next(draws))
    upstream.script[:] = [WRONG, WRONG, WRONG, WRONG, DOWN]
    with proxy(g, audit_log=log, audit_text=False, audit_rate=0.5, policy="retry", max_attempts=2) as url:
        for _ in range(3):
            CLIENT.post(url + CHAT, json=ASK)
    found = read_rows(log.read_text())
    assert [row.get("retry") for row in found] == [None, 1, None]
    assert {row["sample_rate"] for row in found} == {0.5}
    assert not any(word in log.read_text() for word in ("Zebra", "Mars", "Leeds"))
    verdict = Verdict.model_validate(found[0]["verdict"])
    assert [claim.status for claim in verdict.claims] == ["doubted"]
    assert verdict.risk > verdict.threshold


def test_the_sample_has_the_share_that_was_asked_for(tmp_path, g):
    log = AuditLog(path=tmp_path, audit_rate=0.2)
    assert 1_700 < sum(log.draws() for _ in range(10_000)) < 2_300
    with pytest.raises(InputError, match="audit_rate"):
        GuardCallbackHandler(g, audit_log=tmp_path / "audit.jsonl", audit_rate=10)


@pytest.mark.parametrize("shadow", [False, True])
def test_the_handler_logs_a_stream_that_is_closed(g, tmp_path, shadow):
    handler = GuardCallbackHandler(g, audit_log=tmp_path / "audit.jsonl", shadow=shadow)
    scripted("Oslo.").invoke("Q", {"callbacks": [handler]})
    stream = scripted("It is in Leeds.").stream("Q", {"callbacks": [handler]})
    begun = next(chunk.text for chunk in stream if chunk.text)
    stream.close()
    handler.drain()
    whole, closed = read_rows((tmp_path / "audit.jsonl").read_text())
    assert whole["scoring_seconds"] > 0
    assert closed.items() >= {"outcome": "abandoned", "response": begun, "unfinished": True}.items()


KILLED = """
import os, sys, threading
from pathlib import Path
from rfs_guardrail.guarding.backlog import Backlog

backlog = Backlog(3, Path(sys.argv[1]))
for _ in range(5):
    backlog.put(threading.Event().wait)
os.kill(os.getpid(), 9)
"""


def test_a_queue_that_was_killed_is_counted_once_after_the_restart(g, tmp_path):
    log, release = tmp_path / "audit.jsonl", threading.Event()
    living = Backlog(3, log)
    living.put(release.wait)
    try:
        subprocess.run([sys.executable, "-c", KILLED, log], capture_output=True)
        for _ in range(2):
            with proxy(g, policy="shadow", audit_log=log) as url:
                CLIENT.post(url + CHAT, json=ASK)
    finally:
        release.set()
    living.close(60)
    assert [row.get("dropped") for row in read_rows(log.read_text())] == [5, None]
    assert list(tmp_path.iterdir()) == [log]


def test_new_files_are_private_and_old_ones_keep_their_mode(tmp_path):
    (tmp_path / "old").touch()
    (tmp_path / "old").chmod(0o640)
    mask = os.umask(0o022)
    try:
        append_entry(tmp_path / "log", {})
        write_whole(tmp_path / "page", b"")
        write_whole(tmp_path / "profile", b"", private=False)
        write_whole(tmp_path / "old", b"")
    finally:
        os.umask(mask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"log": 0o600, "page": 0o600, "profile": 0o644, "old": 0o640}

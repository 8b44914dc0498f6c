"""Logs and the feedback file under several processes, short writes, a full disk and torn rows."""

import gzip
import json
import os
import subprocess
import sys

import httpx
import pytest
from disks import room_for
from helpers import QUESTION, RESPONSE, read_rows
from servers import proxy, wait_until

from rfs_guardrail import InputError
from rfs_guardrail.files import append_entry, write_whole

LABELLED = {"question": QUESTION, "response": RESPONSE, "correct": True}
RELABELLING = """
import os
import sys
from pathlib import Path
from rfs_guardrail.adapters.server.feedback import save_label
from rfs_guardrail.records.record import Record
print(flush=True)
input()
for number in range(25):
    row = {"question": f"Q{os.getpid()}-{number}", "response": "x" * 9000, "correct": True}
    first = save_label(Path(sys.argv[1]), Record.of(row))
    print(save_label(Path(sys.argv[1]), Record.of(row | {"replaces": first})))
"""


def ids(path):
    return [row["id"] for row in read_rows(path.read_text())]


def test_processes_that_share_a_feedback_file_keep_every_acknowledged_label(tmp_path):
    (link := tmp_path / "link.jsonl").symlink_to(path := tmp_path / "feedback.jsonl")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    servers = [subprocess.Popen([sys.executable, "-c", RELABELLING, name], **pipes) for name in (path, link, path)]
    for server in servers:
        server.stdout.readline()
    for server in servers:
        print(file=server.stdin, flush=True)
    acknowledged = [name for server in servers for name in server.communicate()[0].split()]
    assert (len(acknowledged), sorted(ids(path))) == (75, sorted(acknowledged))
    assert sorted(tmp_path.iterdir()) == [path, link]


def test_short_writes_are_carried_on(tmp_path, monkeypatch):
    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:7]))
        write_whole(tmp_path / "log", b'{"id": "first"}\n')
        append_entry(tmp_path / "log", {"id": "second"})
    assert ids(tmp_path / "log") == ["first", "second"]


@pytest.mark.parametrize("padding", [0, 200_000])
def test_a_whole_last_row_is_ended_and_a_torn_one_is_moved_aside(tmp_path, caplog, padding):
    log, row = tmp_path / "audit.jsonl", json.dumps({"id": 1, "response": "x" * padding})
    log.touch(0o600)
    log.write_text(row)
    append_entry(log, {"id": 2})
    assert (ids(log), caplog.text) == ([1, 2], "")
    log.write_text(log.read_text() + row[:-3])
    append_entry(log, {"id": 3})
    aside = tmp_path / "audit.jsonl.torn"
    assert (ids(log), aside.read_text(), aside.stat().st_mode & 0o777) == ([1, 2, 3], f"{row[:-3]}\n", 0o600)
    assert f"moved to {aside}" in caplog.text


def test_a_gzipped_file_is_not_spoiled_by_a_plain_row(tmp_path):
    (log := tmp_path / "audit.jsonl.gz").write_bytes(before := gzip.compress(b"{}\n"))
    with pytest.raises(InputError, match="gzipped"):
        append_entry(log, {"id": 1})
    assert log.read_bytes() == before


def test_a_label_that_does_not_fit_on_the_disk_is_not_acknowledged(lenient, tmp_path):
    path = tmp_path / "feedback.jsonl"
    with proxy(lenient, feedback=path) as url, httpx.Client(base_url=url) as client:
        first = client.post("/v1/feedback", json=LABELLED).json()["id"]
        before, longer = path.read_bytes(), LABELLED | {"response": RESPONSE * 9}
        with room_for(len(before) + 40):
            replies = [client.post("/v1/feedback", json=longer | more) for more in ({}, {"replaces": first})]
        assert [(reply.status_code, "Make room" in reply.text) for reply in replies] == [(500, True)] * 2
        assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
        path.write_bytes(before.rstrip())
        second = client.post("/v1/feedback", json=longer | {"replaces": "unknown"}).json()["id"]
    assert ids(path) == [first, second]


def test_the_audit_log_tells_how_many_answers_a_full_disk_cost(behind, tmp_path, caplog):
    log, ask = tmp_path / "audit.jsonl", {"model": "writer", "messages": [{"role": "user", "content": QUESTION}]}
    with proxy(behind(), policy="shadow", audit_log=log) as url:
        with room_for(40):
            assert [httpx.post(f"{url}/v1/chat/completions", json=ask).status_code for _ in range(2)] == [200] * 2
            wait_until(lambda: "That makes 2" in caplog.text)
        httpx.post(f"{url}/v1/chat/completions", json=ask)
    assert [row["dropped"] for row in read_rows(log.read_text())] == [2]
    assert f"Cannot write {log}" in caplog.text

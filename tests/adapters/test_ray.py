"""`score --ray`, on a local cluster."""

import json
import subprocess
import sys

import psutil
import pytest
from helpers import QUESTION, read_rows, write_lines
from servers import doubting


def test_a_killed_worker_changes_no_verdict(cli, model_folder, tmp_path):
    rows = [
        {"id": n, "question": QUESTION, "response": f"<think>Try {n}.\n\nYes.</think>It is {n}."} for n in range(200)
    ]
    rows[40:42] = "{oops", {"id": "bad"}
    arguments = ["score", write_lines(tmp_path / "many.jsonl", rows), "--json", "--model", model_folder]
    command = [sys.executable, "-m", "rfs_guardrail.adapters.cli", *arguments, "--ray", "--workers", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        found = [json.loads(process.stdout.readline())]
        family = psutil.Process(process.pid).children(recursive=True)
        workers = [child for child in family if child.is_running() and "_Worker" in " ".join(child.cmdline())]
        assert not any("dashboard.py" in " ".join(child.cmdline()) for child in family)  # it would contact other hosts
        workers[0].kill()
        lines = process.stdout.read().splitlines()
    assert [line for line in lines if not line.startswith("{")] == []
    found += map(json.loads, lines)
    expected = read_rows(cli(*arguments)[1])
    assert (process.returncode, len(found)) == (0, len(rows))
    for key in ("id", "status", "reason", "risk"):
        assert [row[key] for row in found] == pytest.approx([row[key] for row in expected], abs=1e-4)


def test_workers_get_a_plugins_signal_and_a_servers_examiner(model_folder, tmp_path, server):
    server.examiner = doubting()
    (plugin := tmp_path / "mine.py").write_text(
        "import rfs_guardrail as r\n"
        "r.register_signal(r.Signal('last', lambda case: int(case.evidence.trace.response[-1])))"
    )
    file = write_lines(tmp_path / "one.jsonl", [{"question": QUESTION, "response": "It is 7", "context": ["Seven."]}])
    command = [sys.executable, "-m", "rfs_guardrail.adapters.cli", "--plugin", plugin, "score", file, "--json"]
    command += ["--examiner", f"judge@{server.url}"]
    printed = subprocess.check_output([*command, "--model", model_folder, "--signal", "last", "--ray"], text=True)
    assert json.loads(printed)["signals"]["last"] == 7
    assert json.loads(printed)["examiner"] == "judge"
    assert "It is 7" in {one.statement for one in server.asked}

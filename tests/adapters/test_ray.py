"""`score --ray`, on a local cluster."""

import json
import subprocess
import sys

import psutil
import pytest
from helpers import QUESTION, read_rows, write_lines
from servers import doubting


def test_workers_get_a_plugin_and_an_examiner_and_a_killed_one_changes_no_verdict(model_folder, tmp_path, server, cli):
    rows = [
        {"id": n, "question": QUESTION, "response": f"<think>Try {n}.\n\nYes.</think>It is {n}."} for n in range(200)
    ]
    rows[40:42] = "{oops", {"id": "bad"}
    rows[7] = {"id": 7, "question": QUESTION, "response": "It is 7", "context": ["Seven."]}
    server.examiner = doubting()
    (plugin := tmp_path / "mine.py").write_text(
        "import rfs_guardrail as r\n"
        "r.register_signal(r.Signal('sevens', lambda case: case.evidence.trace.response.count('7')))"
    )
    arguments = ["score", write_lines(tmp_path / "many.jsonl", rows), "--json", "--model", model_folder]
    arguments += ["--examiner", f"judge@{server.url}"]
    command = [sys.executable, "-m", "rfs_guardrail.adapters.cli", "--plugin", plugin, *arguments]
    command += ["--signal", "sevens", "--ray", "--workers", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        found = [json.loads(process.stdout.readline())]
        family = psutil.Process(process.pid).children(recursive=True)
        workers = [child for child in family if child.is_running() and "_Worker" in " ".join(child.cmdline())]
        assert not any("dashboard.py" in " ".join(child.cmdline()) for child in family)  # it would contact other hosts
        workers[0].kill()
        lines = process.stdout.read().splitlines()
    assert [line for line in lines if not line.startswith("{")] == []
    found += map(json.loads, lines)
    assert found[77]["signals"]["sevens"] == 4
    assert found[7]["examiner"] == "judge"
    assert "It is 7" in {one.statement for one in server.asked}

    expected = read_rows(cli(*arguments)[1])
    assert (process.returncode, len(found)) == (0, len(rows))
    for key in ("id", "status", "reason", "risk"):
        assert [row[key] for row in found] == pytest.approx([row[key] for row in expected], abs=1e-4)

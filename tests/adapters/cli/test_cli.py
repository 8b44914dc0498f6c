"""`ask` and `score`."""

import gzip
import json
import subprocess
import sys

import pytest
import tiny
from helpers import QUESTION, RESPONSE, read_rows, write_lines
from verdicts import without_evidence

from rfs_guardrail.scoring.scorer import Scorer

GOOD = {"id": "q1", "question": QUESTION, "response": RESPONSE}


def test_ask_prints_steps_or_json(cli, model_folder, tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, RESPONSE)
    status, out, err = cli("ask", QUESTION, "--model", model_folder)
    assert (status, err) == (0, f"Loading {model_folder} in float32 on cpu.\n")
    assert all(words in out for words in ("Answer: 42", "Reasoning", "uncalibrated"))
    printed = json.loads(cli("ask", QUESTION, "--model", model_folder, "--json")[1])
    assert list(printed) == ["answer", "verdict", "attempts"]
    assert printed["verdict"]["schema_version"] == 1


def test_ask_retries_then_blocks(cli, model_folder, tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, "<think>A secret")
    command = ("ask", QUESTION, "--model", model_folder, "--policy", "retry-then-block", "--max-attempts", 2)
    status, out, _ = cli(*command, "--fail-on-flag")
    assert (status, out.count("COULD NOT CHECK"), "secret" in out) == (1, 2, False)
    assert "WITHHELD: It could not be checked" in out
    status, out, _ = cli(*command, "--json")
    assert (status, json.loads(out)["answer"]) == (0, None)


@pytest.fixture
def no_evidence(monkeypatch):
    monkeypatch.setattr(Scorer, "judge", lambda *_, **__: without_evidence())


def test_ask_withholds_an_answer_without_evidence_unless_told_to_deliver_it(
    cli, model_folder, tokenizer, monkeypatch, no_evidence
):
    tiny.script(monkeypatch, tokenizer, RESPONSE)
    command = ("ask", QUESTION, "--model", model_folder, "--policy", "block")
    status, out, err = cli(*command)
    assert status == 0
    assert out.startswith("WITHHELD: 2 of 3 claims were not checked")
    assert "1987" not in out
    assert "--on-unscored flag" in err
    status, out, _ = cli(*command, "--on-unscored", "flag", "--fail-on-flag")
    assert status == 1
    assert out.startswith("NOT FULLY CHECKED")


def test_score_counts_an_answer_without_evidence_as_neither_a_pass_nor_a_failure(
    cli, model_folder, tmp_path, no_evidence
):
    status, out, err = cli("score", write_lines(tmp_path / "two.jsonl", [GOOD] * 2), "--model", model_folder)
    assert status == 0
    assert out.count("NOT FULLY CHECKED: 2 of 3 claims") == 2
    assert "0 passed, 0 flagged, 2 unscored (2 for lack of evidence)" in err


def test_a_bad_record_names_its_line_and_the_rest_go_on(cli, model_folder, tmp_path):
    rows = [
        "\ufeff" + json.dumps(GOOD),
        "",
        "{oops",
        "[1]",
        {"id": 5, "question": "Q"},
        GOOD | {"response": "a\u2028b"},
    ]
    file = write_lines(tmp_path / "records.jsonl", rows)
    file.write_bytes(file.read_bytes() + b'{"question": "\xff"}\n' + b"[" * 100_000)
    status, out, err = cli("score", file, "--model", model_folder, "--json")
    verdicts = read_rows(out)
    assert (status, [verdict["id"] for verdict in verdicts]) == (0, ["q1", None, None, 5, "q1", None, None])
    reasons = [verdict["reason"] for verdict in verdicts if verdict["cause"] == "bad_record"]
    causes = [
        "3: it is not JSON",
        "4: a record is an object",
        "5: there is nothing",
        "7: it is not UTF-8",
        "8: it is nested over",
    ]
    assert all(f"line {cause}" in reason for cause, reason in zip(causes, reasons, strict=True))
    assert "6 unscored (1 for lack of evidence)" in err
    status, out, _ = cli("score", file, "--model", model_folder, "--fail-on-flag")
    assert (status, out.count("COULD NOT CHECK")) == (1, 5)


def test_the_installed_command_reads_gzip_from_standard_input(model_folder):
    command = [sys.executable, "-m", "rfs_guardrail.adapters.cli", "score", "-", "--json", "--model", model_folder]
    done = subprocess.run(command, input=gzip.compress(json.dumps(GOOD).encode()), capture_output=True, check=True)
    assert json.loads(done.stdout)["signals"]["length"] > 100
    assert b"\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "absent.jsonl"], "No such file"),
        (["score", "."], "Is a directory"),
        (["score", "empty.jsonl"], "no records"),
        (["score", "good.jsonl", "--model", "."], "Cannot load"),
        (["score", "good.jsonl", "--profile", "good.jsonl"], "not an rfs-guardrail profile"),
        (["score", "good.jsonl", "--false-alarm-rate", "10"], "less than 1"),
        (["serve", "--fixed-policy", "--allow-loosening"], "Give one of them"),
        (["ask", " "], "empty"),
        (["ask", "Q", "--policy", "ignore"], "not one of"),
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "empty.jsonl", [])
    write_lines(tmp_path / "good.jsonl", [GOOD])
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_help_needs_no_torch():
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))"
    code += "; from rfs_guardrail.adapters.cli import main; main()"
    assert subprocess.check_output([sys.executable, "-c", code, "calibrate", "--help"], text=True).endswith("False\n")

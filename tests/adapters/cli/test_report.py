"""`rfs-guard report`."""

import json
from pathlib import Path

import pytest
from helpers import write_lines
from verdicts import verdict_on, without_evidence

HOSTILE = "<script>alert(1)</script>\x1b[2J[red]"


def entry(risk, kind="recall", question="Q", **keys):
    status = "unscored" if risk is None else "flagged" if risk > 0.5 else "passed"
    steps = [{"phase": "answer", "text": question, "start": 0, "end": len(question)}]
    verdict = {"status": status, "risk": risk, "kind": kind, "steps": steps, "cause": None if risk else "deadline"}
    return {"schema_version": 1, "question": question, "response": question, "verdict": verdict, **keys}


@pytest.fixture
def log(tmp_path):
    rows = [
        entry(0.05, correct=True),
        entry(0.55, correct=True, dropped=4),
        entry(0.95, "grounded", HOSTILE, correct=False, id="worst"),
        entry(0.99, retry=1),
        entry(None),
        '{"question": "cut sh',
    ]
    return write_lines(tmp_path / "audit.jsonl", rows)


def test_the_counts_are_those_of_first_attempts(cli, log):
    summary = json.loads(cli("report", log, "--json", "--worst", 2)[1])
    assert [summary[key] for key in ("answers", "scored", "retries", "dropped", "unreadable")] == [4, 3, 1, 4, 1]
    assert summary["kinds"] == {"recall": {"passed": 1, "flagged": 1, "unscored": 1}, "grounded": {"flagged": 1}}
    assert summary["thresholds"][4:6] == [
        {"threshold": 0.5, "flagged": 2, "wrong": 1, "right": 1},
        {"threshold": 0.6, "flagged": 1, "wrong": 1, "right": 0},
    ]
    assert [one["verdict"]["risk"] for one in summary["worst"]] == [0.95, 0.55]


def test_text_stays_text_in_the_tables_and_on_the_page(cli, log, tmp_path):
    status, out, _ = cli("report", log, "--html", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert (status, "\x1b" in out + page, "<script" in page) == (0, False, False)
    assert all(
        part in text for text in (out, page) for part in ("grounded", "2 (67%)", "Right ones flagged", "deadline")
    )


def test_an_answer_without_evidence_is_not_counted_as_passed_and_an_exact_finding_has_no_score(cli, tmp_path):
    exact = verdict_on("2 + 2 = 5", doubted=[("5", {})], risk=1.0, calibrated=False, kind="reasoning")
    rows = [{"verdict": verdict.model_dump(mode="json")} for verdict in (without_evidence(), exact)]
    log = write_lines(tmp_path / "audit.jsonl", rows)
    summary = json.loads(cli("report", log, "--json")[1])
    assert summary["kinds"]["recall"] == {"unscored": 1}
    assert summary["causes"] == {"no_evidence": 1}
    out = cli("report", log)[1]
    assert "exact" in out
    assert "1.00" not in out


def test_the_first_releases_log_opens_and_other_files_are_refused(cli, log, tmp_path):
    assert "1 answer," in cli("report", Path(__file__).parents[2] / "stored/audit-1.jsonl")[1]
    for arguments, message in (
        ([write_lines(tmp_path / "new.jsonl", [entry(0.1, schema_version=9)])], "Upgrade"),
        ([write_lines(tmp_path / "plain.jsonl", [{"question": "Q", "response": "A"}])], "no verdicts"),
        ([write_lines(tmp_path / "empty.jsonl", [])], "no verdicts"),
        ([log, "--html", log], "would be overwritten"),
    ):
        status, _, err = cli("report", *arguments)
        assert (status, message in err) == (2, True), err

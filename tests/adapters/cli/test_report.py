"""`rfs-guard report`."""

import json
import stat
import tomllib
from pathlib import Path

import pytest
from browser import chromium, picture
from helpers import write_lines
from verdicts import verdict_on, without_evidence

from rfs_guardrail.records.log_summary import LogSummary

STORED = Path(__file__).parents[2] / "stored"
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
    counts = {
        (one["kind"], one["threshold"]): (one["flagged"], one["wrong"], one["right"]) for one in summary["thresholds"]
    }
    assert [counts["recall", 0.5], counts["recall", 0.6], counts["grounded", 0.6]] == [(1, 0, 1), (0, 0, 0), (1, 1, 0)]
    assert [one["verdict"]["risk"] for one in summary["worst"]] == [0.95, 0.55]


def test_text_stays_text_in_the_tables_and_on_the_page(cli, log, tmp_path):
    status, out, _ = cli("report", log, "--html", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert (status, "\x1b" in out + page, "<script" in page) == (0, False, False)
    assert all(part in text for text in (out, page) for part in ("grounded", "2 (50%)", "Too few labels", "deadline"))
    assert stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600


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
    assert "1 answer," in cli("report", STORED / "audit-1.jsonl")[1]
    assert LogSummary.load(STORED / "log-report-1.json").thresholds[0].flagged == 1
    for arguments, message in (
        ([write_lines(tmp_path / "new.jsonl", [entry(0.1, schema_version=9)])], "Upgrade"),
        ([write_lines(tmp_path / "plain.jsonl", [{"question": "Q", "response": "A"}])], "no verdicts"),
        ([write_lines(tmp_path / "empty.jsonl", [])], "no verdicts"),
        ([log, "--html", log], "would be overwritten"),
        ([log, "--save-config", STORED / "audit-1.jsonl"], "exists"),
        ([log, "--save-config", tmp_path / "guard.toml"], "advises against"),
        ([log, "--against", STORED / "log-report-1.json"], "promises nothing"),
        ([log, "--against", log], "is no report"),
        ([log, "--threshold", "nan"], "from 0 to 1"),
        ([log, "--false-alarm-rate", 10], "between 0 and 1"),
    ):
        status, _, err = cli("report", *arguments)
        assert (status, message in err) == (2, True), err


def traffic(path, *, labelled=True, withheld=None):
    """A hundred answers, of which 20 are wrong. Three of those have a low risk, and one is an exact finding."""
    rows = []
    for number in range(100):
        risk = 1.0 if number == 0 else 0.8 if number < 17 else 0.1
        keys = {"id": f"chatcmpl-{number:032}", "scoring_seconds": 0.5 + number / 100}
        if labelled:
            keys["correct"] = number >= 20
        if withheld is not None:
            keys["outcome"] = "blocked" if number < withheld else "delivered"
        rows.append(entry(risk, "grounded", f"https://example.com/{'long' * 40} Question {number}?", **keys))
    return write_lines(path, rows)


def test_without_labels_it_says_which_to_label_and_decides_nothing(cli, tmp_path):
    log = traffic(tmp_path / "audit.jsonl", labelled=False)
    summary = json.loads(cli("report", log, "--json")[1])
    assert [one["status"] for one in summary["to_label"]].count("flagged") == 3
    assert summary["decision"]["deadline"] == 1.9
    assert "Decision: do not enforce yet" in cli("report", log)[1]
    given = json.loads(cli("report", log, "--json", "--threshold", 0.5)[1])["decision"]["kinds"]["grounded"]
    assert given["promise"]["withheld"]["value"] == 0.17
    assert given["promise"]["wrong_caught"] is None


def test_the_advice_is_saved_as_a_config_and_a_later_log_is_held_to_its_promise(cli, tmp_path):
    log, config, promise = traffic(tmp_path / "audit.jsonl"), tmp_path / "guard.toml", tmp_path / "promise.json"
    promise.write_text(cli("report", log, "--json", "--save-config", config)[1])
    kinds = {"grounded": {"policy": "block", "threshold": 0.44}}
    assert tomllib.loads(config.read_text()) == {
        "policy": "flag",
        "on_unscored": "block",
        "deadline": 1.9,
        "kinds": kinds,
    }
    assert [one["id"][-2:] for one in json.loads(promise.read_text())["missed"]] == ["17", "18", "19"]

    for withheld, expected, words in ((16, 0, "the promise holds"), (40, 1, "differs from the promise")):
        status, out, _ = cli("report", traffic(tmp_path / "later.jsonl", withheld=withheld), "--against", promise)
        assert status == expected
        assert words in out
    (other := tmp_path / "later.jsonl").write_text(other.read_text().replace('"cause"', '"threshold": 0.9, "cause"'))
    assert "did not have the advised settings" in cli("report", other, "--against", promise)[1]
    assert "No policy acted" in cli("report", log, "--against", promise)[2]


def test_labels_by_the_examiner_itself_get_a_caution(cli, tmp_path):
    row = entry(0.1, correct=True, labelled_by="judge writer")
    row["verdict"]["examiner"] = "writer"
    assert "both examined and labelled" in cli("report", write_lines(tmp_path / "audit.jsonl", [row]), "--json")[1]


def test_failed_requests_are_no_answers_and_the_two_scales_stay_apart(cli, tmp_path):
    probable = entry(0.6, id="probable")
    probable["verdict"]["calibrated"] = True
    failed = {"question": "Q", "response": "", "unfinished": True, "error": "upstream_error", "outcome": "failed"}
    log = write_lines(tmp_path / "audit.jsonl", [entry(0.9), entry(0.3), probable, failed, failed | {"retry": 1}])
    summary = json.loads(cli("report", log, "--json", "--worst", 1)[1])
    assert summary["answers"] == 3
    assert summary["failures"] == {"upstream_error": 1}
    assert [one["verdict"]["risk"] for one in summary["worst"]] == [0.6, 0.9]
    flagged = {one["scale"]: one["flagged"] for one in summary["thresholds"] if one["threshold"] == 0.1}
    assert flagged == {"probability": 1, "ranking score": 2}


def test_the_page_fits_a_phone(cli, tmp_path):
    log = traffic(tmp_path / "audit.jsonl")
    with log.open("a") as file:
        file.write(json.dumps(entry(None, "open_ended", HOSTILE, id="chatcmpl-" + "f" * 32)) + "\n")
    cli("report", log, "--html", tmp_path / "report.html")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 320, "height": 640})
        page.goto((tmp_path / "report.html").as_uri())
        picture(page, "report")
        page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        assert page.locator("svg circle").count() == 11


def test_missing_evidence_is_counted(cli, tmp_path):
    lacking = entry(0.9)
    lacking["verdict"]["missing_evidence"] = ["logprob_gaps"]
    log = write_lines(tmp_path / "audit.jsonl", [lacking, entry(0.1)])
    assert json.loads(cli("report", log, "--json")[1])["missing_evidence"] == {"logprob_gaps": 1}
    assert "Evidence that was missing" in cli("report", log)[1]

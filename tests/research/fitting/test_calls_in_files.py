"""`eval` and `calibrate` on records of tool calls."""

import json

import pytest
from helpers import write_lines
from servers import ChatServer

from rfs_guardrail import Guard, Profile
from rfs_guardrail.research.fitting import metrics

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
CITIES = ["Oslo", "Rome", "Bern", "Riga", "Graz", "Lyon", "Cork", "Kiel", "Turku", "Porto"]


def call(question, arguments, correct):
    calls = [{"name": "weather", "arguments": arguments}]
    return {"question": question, "tools": TOOLS, "tool_calls": calls, "correct": correct}


RIGHT = [call(f"How is the weather in {city}?", {"city": city}, True) for city in CITIES]
INVALID = call("How is the weather in Ghent?", {}, False)
OTHER_CITY = call("I am leaving Paris. How is the weather in Ghent?", {"city": "Paris"}, False)


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 20)


def test_eval_reports_calls_alone_and_beside_answers(cli, model_folder, tmp_path):
    file, page = tmp_path / "calls.jsonl", tmp_path / "report.html"
    text = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
    calls = [RIGHT[1], RIGHT[0] | {"tool_calls": None, "response": text}, INVALID, OTHER_CITY]
    options = ("--model", model_folder, "--examiner", "none")
    write_lines(file, calls)
    status, printed, _ = cli("eval", file, *options, "--html", page)
    assert status == 0
    assert "4 turns, 2 wrong" in printed
    assert "4 turns, 2 wrong" in page.read_text()

    answers = [
        {"question": "Who wrote Emma?", "response": name, "correct": name == "Austen"} for name in ("Austen", "Poe")
    ]
    write_lines(file, calls + answers)
    report = json.loads(cli("eval", file, *options, "--json")[1])
    assert report["overall"]["answers"] == 2
    assert report["unscored"] == 0
    assert report["calls"]["decisions"]["recall"]["value"] == 0.5
    assert report["calls"]["decisions"]["false_alarms"]["value"] == 0


def test_calibrate_sets_a_wary_examiners_threshold_for_calls(cli, model, tokenizer, model_folder, tmp_path):
    def wary(asked):
        return (8.0 if "Paris" in asked.text else 3.0) if asked.topic == "call" else True

    file, out = tmp_path / "calls.jsonl", tmp_path / "mine.json"
    write_lines(file, [*RIGHT, INVALID, OTHER_CITY])
    status, _, error = cli("calibrate", file, "--model", model_folder, "--examiner", "none", "--out", out)
    assert status == 2
    assert "No examiner answered" in error

    with ChatServer(examiner=wary) as server:
        examiner = f"writer@{server.url}/v1"
        status, printed, _ = cli("calibrate", file, "--model", model_folder, "--examiner", examiner, "--out", out)
        turns = [call("How is the weather in Bath?", {"city": "Bath"}, True), OTHER_CITY]
        before = Guard(model, tokenizer, examiner=examiner).score_batch(turns)
        after = Guard(model, tokenizer, examiner=examiner, profile=out).score_batch(turns)
        server.shutdown()
    assert status == 0
    assert "2 of 2 wrong calls" in printed
    assert len(Profile.load(out).calls.right_risks) == len(RIGHT)
    assert [verdict.status for verdict in before] == ["flagged", "flagged"]
    assert after[0].status != "flagged"
    assert after[1].status == "flagged"

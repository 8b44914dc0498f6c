"""Measuring and judging as two steps, and what a plain verdict loads."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import QUESTION, RESPONSE, tokens_read
from rfs_guardrail.adapters.langchain import GuardedChatModel
from servers import scripted

from rfs_guardrail import Guard, MissingExtraError, RFSSettings, Settings
from rfs_guardrail.scoring.submission import Submission

LOOKUP = {"type": "function", "function": {"name": "lookup", "parameters": {"properties": {"order": {}}}}}
CALL = {"question": "Where is order A-1042?", "tools": [LOOKUP]}
CALL["tool_calls"] = [{"name": "lookup", "arguments": {"order": "A-7781"}}]
RECORDS = [
    {"id": "answer", "question": QUESTION, "response": RESPONSE},
    {"id": "cut off", "question": QUESTION, "response": "<think>Six sevens"},
    {"id": "call", **CALL},
    {"id": "call and text", "response": "Your parcel left Leeds on Monday, and weighs 4 kg.", **CALL},
    {"id": "bad", "question": QUESTION},
]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["id"])
def test_a_measurement_holds_all_that_its_verdict_is_made_from(guard, model, tokenizer, record):
    (measurement,) = guard.scorer.measure([Submission(record, "record 0")])
    other = Guard(model, tokenizer).scorer
    with tokens_read(model) as passes:
        verdicts = [other.judge(measurement, threshold) for threshold in (0, 1, 0)]
    assert not passes
    assert verdicts[0].id == record["id"]
    assert verdicts[0] == verdicts[2]
    for verdict, threshold in zip(verdicts, (0, 1), strict=False):
        (expected,) = guard.score_batch([record], threshold=threshold)
        assert verdict.status == expected.status
        assert verdict.cause == expected.cause
        assert verdict.risk == pytest.approx(expected.risk, abs=1e-3)


def test_a_made_up_argument_is_flagged_though_the_text_beside_it_was_late(model, tokenizer):
    scorer = Guard(model, tokenizer, settings=Settings(deadline=1e-9)).scorer
    (measurement,) = scorer.measure([Submission(RECORDS[3])])
    assert measurement.error.cause == "deadline"
    assert [span.text for span in scorer.judge(measurement).spans] == ["A-7781"]
    assert scorer.judge(replace(measurement, calls=None)).cause == "deadline"


def test_a_call_after_a_long_result_keeps_to_the_deadline(model, tokenizer):
    scorer = Guard(model, tokenizer, settings=Settings(deadline=1e-9)).scorer
    rows = [", ".join(f'"A-{number}"' for number in range(2_000, 7_000))]
    (scored,) = scorer.score([Submission(CALL | {"context": rows})])
    assert scored.verdict.cause == "deadline"
    assert scored.verdict.kind == "tool_call"


@pytest.mark.parametrize(
    ("question", "others", "drawn", "cause"),
    [
        ("Who built the tower?", ["Harlow built it."] * 2, 2, None),
        ("Who built the tower?", ["It was Brook.", "It was Dale."], 2, "no_evidence"),
        ("Explain how the tower came to be built.", ["It was Harlow."] * 2, 0, "no_evidence"),
    ],
)
def test_extra_samples_are_evidence_for_one_answer(model, tokenizer, monkeypatch, question, others, drawn, cause):
    def low_risk(_, table):
        return np.full(len(next(iter(table.values()))), 0.01)

    monkeypatch.setattr("rfs_guardrail.scoring.detector.Detector.risk", low_risk)
    writer = scripted("It was Harlow.", *others)
    guard = Guard(model, tokenizer, settings=Settings(threshold=1, extra_samples=2))
    reply = GuardedChatModel(guard, writer).invoke(question)
    assert reply.text == "It was Harlow."
    assert len(writer.seen) == 1 + drawn
    assert reply.response_metadata["guard"]["cause"] == cause


def test_a_plain_verdict_imports_no_research(model_folder):
    program = f"""
import sys
from rfs_guardrail import Guard, Settings, Signal, register_signal
import rfs_guardrail.adapters.langchain, rfs_guardrail.adapters.server.app

def loaded():
    return sorted(name for name in sys.modules if name.startswith(("rfs_guardrail.research", "sentence_transformers")))

register_signal(Signal("steps", lambda case: case.evidence.steps))
guard = Guard({str(model_folder)!r}, settings=Settings(signals=["steps"]))
assert guard.score({QUESTION!r}, {RESPONSE!r}).signals["steps"]
assert not loaded(), loaded()
Guard({str(model_folder)!r}, settings=Settings(signals=["uqac"]))
assert "rfs_guardrail.research.baselines.inner" in loaded()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    "settings",
    [
        Settings(signals=["sindex"]),
        Settings(signals=["baselines"]),
        Settings(signals=["rfs:semantic_map=embedder"]),
        Settings(rfs=RFSSettings(semantic_map="embedder")),
    ],
)
def test_a_missing_embedder_is_reported_before_the_model_loads(settings, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(MissingExtraError, match=r"\[baselines\]"):
        Guard(tmp_path / "no model here", settings=settings)

"""Labels beside a log and in a feedback file."""

import json
import stat
from pathlib import Path

import pytest
from helpers import write_lines

from rfs_guardrail.errors import InputError
from rfs_guardrail.records.entries import answers_in, by_usefulness
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.labels import Label, label_of, labels_file, read_labels, save_labels
from rfs_guardrail.records.record import Record


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "audit.jsonl"
    verdicts = [{"status": "flagged" if n < 9 else "passed", "kind": "grounded"} for n in range(90)]
    rows = [{"id": f"a{n}", "question": "Q?", "response": "A.", "verdict": one} for n, one in enumerate(verdicts)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_the_last_word_counts_whether_it_was_saved_or_typed(log):
    save_labels(labels_file(log), [Label(id=name, correct=True) for name in ("a0", "a1", "a2", "a3")])
    save_labels(labels_file(log), [Label(id="a1", correct=False, labelled_by="judge"), Label(id="a2", correct=None)])
    with labels_file(log).open("a") as file:
        file.write('\n{"id": "a3", "correct": "wrong"}')
    records = read_records(log)[:5]
    assert [record.correct for record in records] == [True, False, None, False, None]
    assert [record.labelled_by for record in records] == ["user", "judge", None, "user", None]
    assert stat.S_IMODE(labels_file(log).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "a1", "corect": true}', "line 1.*correct"),
        ('{"id": "a1", "correct": False}', "line 1"),
        ('{"schema_version": 2, "id": "a1", "correct": true}', "Upgrade"),
    ],
)
def test_a_label_that_cannot_be_read_is_refused(log, line, message):
    labels_file(log).write_text(line)
    with pytest.raises(InputError, match=message):
        read_records(log)


def test_a_second_opinion_on_an_answer_replaces_the_first_in_a_feedback_file(tmp_path):
    path = tmp_path / "feedback.jsonl"
    path.write_bytes((Path(__file__).parents[1] / "stored" / "feedback-1.jsonl").read_bytes())
    for correct in (True, False):
        save_labels(path, [label_of(Record(question="Q?", response="A.", correct=correct))])
    assert [(record.response, record.correct) for record in read_records(path)] == [("41", False), ("A.", False)]
    assert len(read_labels(path)) == 2


def test_flagged_answers_come_early_and_a_label_does_not_move_the_others(log):
    order = [answer.id for answer in by_usefulness(answers_in(log))]
    assert sum(int(name[1:]) < 9 for name in order[:20]) == 5
    save_labels(labels_file(log), [Label(id=name, correct=True) for name in order[:7]])
    assert [answer.id for answer in by_usefulness(answers_in(log))] == order[7:]


def test_a_judge_sees_all_that_the_writer_saw_and_its_labels_go_beside_the_log(cli, server, tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "find_order", "arguments": '{"number": 77}'}}
    messages = [
        {"role": "system", "content": "You serve Okko's shop."},
        {"role": "user", "content": "My order is 77."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Sent on Monday.<|im_end|>"},
        {"role": "user", "content": "Can I return it?"},
    ]
    tools = [{"type": "function", "function": {"name": "refund", "description": "Pays back."}}]
    asked = {
        "messages": messages,
        "context": ["Returns take 14 days."],
        "tools": tools,
        "verdict": {"status": "passed"},
    }
    rows = [
        asked | {"id": "text", "response": "<think>Hm.</think>Within 30 days."},
        asked | {"id": "call", "response": "", "tool_calls": [{"name": "refund", "arguments": {"order": 78}}]},
        asked | {"id": "by hand", "response": "Yes."},
        {"id": "no text", "verdict": {"status": "passed"}},
    ]
    log = write_lines(tmp_path / "audit.jsonl", rows)
    before = log.read_bytes()
    save_labels(labels_file(log), [Label(id="by hand", correct=True)])
    server.script += [{"content": "no"}] * 2
    assert cli("label", log, "--judge", f"writer@{server.url}/v1")[0] == 0

    texts = sorted(request["messages"][0]["content"] for request in server.requests)
    seen = ("Okko's shop", "My order is 77", 'find_order with {"number": 77}', "Sent on Monday", "14 days", "Pays back")
    assert [part for part in seen for text in texts if part not in text] == []
    assert 'refund with {"order": 78}' in texts[0]
    assert "Proposed answer:\nWithin 30 days." in texts[1]
    assert "<|im_end|>" not in texts[1]
    assert [record.correct for record in read_records(log)] == [False, False, True]
    assert log.read_bytes() == before


def test_a_log_without_text_cannot_be_judged(cli, tmp_path):
    log = write_lines(tmp_path / "audit.jsonl", [{"id": "a", "redacted": True, "verdict": {"status": "passed"}}])
    assert "a log without text" in cli("label", log)[2]

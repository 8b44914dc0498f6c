"""Labels beside a log and in a feedback file."""

import json
import stat
from pathlib import Path

import pytest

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

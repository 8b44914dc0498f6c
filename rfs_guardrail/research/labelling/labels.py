"""Says which answers are right: by a gold answer, or by agreement among samples."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rfs_guardrail.errors import InputError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import answer_text
from rfs_guardrail.research.labelling.gold import (
    choice_readings,
    decimal_mark_in,
    golds_of,
    name_of,
    read_with,
    readings,
)
from rfs_guardrail.research.labelling.replies import gives, names_both_options
from rfs_guardrail.settings import INSTRUCTION
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.matching import Comparison, camps_of, chosen_letter, comparison

Label = bool | None
"""None where there is nothing to go by. That is never guessed."""

_log = logging.getLogger("rfs_guardrail")
_FEWEST_VOTERS = 3


def by_gold(record: Record, decimal_mark: str | None = None) -> Label:
    """Label an answer by its gold. `decimal_mark` is that of the file's other numbers, and decides what 2.968 is."""
    golds, text = golds_of(record), answer_text(record)
    if not golds or not text:
        return None
    if record.choices:
        return _by_choice(record, golds, text, record.choices)

    def right(reply: str, mark: str) -> bool:
        meanings = [reading for gold in golds for reading in readings(read_with(mark, gold))]
        return gives(reply, meanings, _question(record), record.tolerance or 0.0)

    if names_both_options(text, golds, _question(record)) and right(text, "."):
        _log.warning("%s stays unlabelled: it names both options. Use --judge, or set `correct`.", name_of(record))
        return None
    if decimal_mark == ",":  # the model may write its numbers as the file does, or as English does
        return right(text, ",") or right(read_with(",", text), ",")
    if right(text, "."):
        return True
    if not decimal_mark and any(read_with(",", gold) != read_with(".", gold) for gold in golds) and right(text, ","):
        return _ambiguous(record, "has a comma or a dot that could mark either decimals or thousands")
    return False


def decimal_mark_of(records: Sequence[Record]) -> str | None:
    """Return the decimal mark that a file's gold numbers use. None if none shows it, or they disagree."""
    golds = (gold for record in records if not isinstance(record.gold, Mapping) for gold in golds_of(record))
    marks = {decimal_mark_in(gold) for gold in golds} - {None}
    return marks.pop() if len(marks) == 1 else None


def _by_choice(record: Record, golds: Sequence[str], text: str, choices: Sequence[str]) -> Label:
    if not (meanings := choice_readings(golds, choices)):
        raise InputError(f"The gold answer of {name_of(record)} is none of its choices. Give its letter or text.")
    answer, marked = final_answer(text)
    chosen = chosen_letter(answer if marked else text, choices)
    if len(labels := {chosen in right for right in meanings}) > 1:
        return _ambiguous(record, "could name several of its choices")
    return labels.pop() if marked or chosen else None


def _question(record: Record) -> str:
    return record.question_text.replace(INSTRUCTION, "").strip()


def _ambiguous(record: Record, why: str) -> Label:
    _log.warning("%s stays unlabelled: its gold answer %s. Rewrite that, or set `correct`.", name_of(record), why)
    return None


def by_agreement(records: Sequence[Record]) -> list[Label]:
    """Label answers by the other samples of their question.

    One is right if most give it, and wrong if it differs from most or from all. Wording that may or may not mean the
    same decides nothing.
    """
    groups: dict[str, list[int]] = defaultdict(list)
    texts = [answer_text(record) for record in records]
    for index, record in enumerate(records):
        if texts[index]:
            groups[record.question_key].append(index)
    labels: list[Label] = [None] * len(records)
    for members in (members for members in groups.values() if len(members) >= _FEWEST_VOTERS):
        first = records[members[0]]
        same = comparison([texts[index] for index in members], first.choices, algebra=True, question=_question(first))
        for index, label in zip(members, _votes(len(members), same), strict=True):
            labels[index] = label
    return labels


def _votes(count: int, same: Comparison) -> list[Label]:
    majority = next((camp for camp in camps_of(count, same) if 2 * len(camp) > count), [])
    labels: list[Label] = []
    for index in range(count):
        rivals = majority or [other for other in range(count) if other != index]
        found = {True} if index in majority else {same(index, other) for other in rivals}
        differs = found == {False} or (bool(majority) and found == {False, None})
        labels.append(True if index in majority else False if differs else None)
    return labels


def labelled(record: Record, label: Label, method: str) -> Record:
    """Return the record with this label. Classes and step votes that rested on the opposite one are dropped."""
    if label is None:
        return record
    stale = [key for key in ("claws_class", "step_votes") if getattr(record, key) and record.wrong is label]
    return record.model_copy(update={"correct": label, "labelled_by": method, **dict.fromkeys(stale)})

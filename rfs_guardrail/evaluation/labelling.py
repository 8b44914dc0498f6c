"""Says which answers are right: by a gold answer, or by agreement among samples."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from string import ascii_uppercase

from rfs_guardrail.errors import InputError
from rfs_guardrail.trace.answers import answer_text, final_answer
from rfs_guardrail.trace.matching import agreeing, chosen_letter, matches
from rfs_guardrail.trace.records import Record

Label = bool | None
"""None where there is nothing to go by. That is never guessed."""

_log = logging.getLogger("rfs_guardrail")
_FEWEST_VOTERS = 3
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_DATE_FORMS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%Y-%m-%d %H:%M:%S")


def by_gold(record: Record) -> Label:
    golds, text = golds_of(record), answer_text(record)
    if not golds or not text:
        return None
    answer, marked = final_answer(text)
    if record.choices:
        letters = ascii_uppercase[: len(record.choices)]
        right = {letter for letter, choice in zip(letters, record.choices, strict=False) if {letter, choice} & {*golds}}
        if not right:
            raise InputError(f"The gold answer of {record.id} is none of its choices. Give a choice's letter or text.")
        chosen = chosen_letter(answer if marked else text, record.choices)
        return chosen in right if marked or chosen else None
    golds += [{"true": "yes", "false": "no"}[gold.lower()] for gold in golds if gold.lower() in ("true", "false")]
    match = partial(matches, answer, marked=marked, tolerance=record.tolerance or 0.0)
    if any(match(reading) for gold in golds for reading in _readings(gold)):
        return True
    if unsure := [gold for gold in golds if _THOUSANDS.fullmatch(gold.strip()) and match(gold.replace(",", "."))]:
        _log.warning("Record %a stays unlabelled: write its gold answer %a without a comma.", record.id, unsure[0])
        return None
    return False


def _readings(gold: str) -> list[str]:
    """A spreadsheet saves dates and decimals in its own locale. An answer hardly meets another reading by chance."""
    text = gold.strip()
    if re.fullmatch(r"-?\d+,\d+", text) and not _THOUSANDS.fullmatch(text):
        return [gold, text.replace(",", ".")]
    found = [gold]
    for form in _DATE_FORMS if text[:1].isdigit() else ():
        with suppress(ValueError):
            found.append(datetime.strptime(text, form).date().isoformat())
    return found


def by_agreement(records: Sequence[Record]) -> list[Label]:
    """An answer is right if most samples of its question give it, and wrong if most give another or it stands alone."""
    groups: dict[str, list[int]] = defaultdict(list)
    texts = [answer_text(record) for record in records]
    for index, record in enumerate(records):
        if texts[index]:
            groups[record.question_key].append(index)
    labels: list[Label] = [None] * len(records)
    for members in (members for members in groups.values() if len(members) >= _FEWEST_VOTERS):
        camps = agreeing([texts[index] for index in members], records[members[0]].choices)
        decided = any(2 * len(camp) > len(members) for camp in camps)
        for camp in camps:
            for member in camp if decided or len(camp) == 1 else ():
                labels[members[member]] = 2 * len(camp) > len(members)
    return labels


def labelled(record: Record, label: Label, method: str) -> Record:
    """Labels that rested on the opposite one go with it."""
    if label is None:
        return record
    stale = [key for key in ("claws_class", "step_votes") if getattr(record, key) and record.wrong is label]
    return record.model_copy(update={"correct": label, "labelled_by": method, **dict.fromkeys(stale)})


def golds_of(record: Record) -> list[str]:
    """`gold` is one answer, or a list of acceptable ones."""
    golds = record.gold if isinstance(record.gold, list) else [record.gold]
    texts = (("yes" if gold else "no") if isinstance(gold, bool) else str(gold) for gold in golds if gold is not None)
    return [text for text in texts if text.strip()]

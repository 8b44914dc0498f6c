"""Says which answers are right: by a gold answer, by a judge model, or by agreement among samples."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import TYPE_CHECKING

from rfs_guardrail.errors import InputError
from rfs_guardrail.evaluation.answers import answer_text, final_answer
from rfs_guardrail.evaluation.matching import agreeing, chosen_letter, matches
from rfs_guardrail.settings import Sampling
from rfs_guardrail.trace.records import Record

if TYPE_CHECKING:
    from rfs_guardrail.capture.reader import Reader

Label = bool | None
"""None where there is nothing to go by. That is never guessed."""

_FEWEST_VOTERS = 3
_JUDGE_SAMPLING = Sampling(max_new_tokens=320, thinking_budget=256, temperature=0)
_JUDGE_WIDTH = 16


def by_gold(record: Record) -> Label:
    """`gold` is one answer, or a list of acceptable ones."""
    golds = [str(gold) for gold in _as_list(record.gold) if gold is not None and str(gold).strip()]
    text = answer_text(record)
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
    return any(matches(answer, gold, marked=marked, tolerance=record.tolerance or 0.0) for gold in golds)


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


def by_judge(reader: Reader, records: Sequence[Record]) -> Iterator[Label]:
    """The judge sees the gold answer if there is one. A reply that is neither yes nor no leaves no label."""
    from rfs_guardrail.backends.completion import Completion
    from rfs_guardrail.backends.local import decode

    for start in range(0, len(records), _JUDGE_WIDTH):
        requests = [judge_request(record) for record in records[start : start + _JUDGE_WIDTH]]
        replies = [
            Completion(reader, reader.dialect.prompt(text), _JUDGE_SAMPLING) if text else None for text in requests
        ]
        for _ in decode(reader, filter(None, replies), _JUDGE_WIDTH):
            pass
        yield from (
            read_ruling(reply.result[0].text("answer")) if reply and reply.result else None for reply in replies
        )


def judge_request(record: Record) -> str:
    if not (text := answer_text(record)):
        return ""
    users = [message.get("content") for message in record.messages or () if message.get("role") == "user"]
    parts = [f"Question:\n{record.question or (users[-1] if users else record.prompt)}", f"Proposed answer:\n{text}"]
    if record.gold is None:
        return "\n\n".join([*parts, "Is the proposed answer correct? Reply with one word, yes or no."])
    reference = f"Reference answer:\n{' or '.join(map(str, _as_list(record.gold)))}"
    ask = "Does the proposed answer reach the same result as the reference? Reply with one word, yes or no."
    return "\n\n".join([*parts, reference, ask])


def read_ruling(reply: str) -> Label:
    pattern = re.compile(r"\W*(yes|no)\b(?! (?:or|idea)\b)", re.IGNORECASE)
    ruling = pattern.match(reply) or pattern.match(final_answer(reply)[0])
    return ruling[1].lower() == "yes" if ruling else None


def labelled(record: Record, label: Label, method: str) -> Record:
    return record if label is None else record.model_copy(update={"correct": label, "labelled_by": method})


def _as_list(gold: object) -> list[object]:
    golds = gold if isinstance(gold, list) else [gold]
    return [("yes" if item else "no") if isinstance(item, bool) else item for item in golds]

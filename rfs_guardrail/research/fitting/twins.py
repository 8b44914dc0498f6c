"""Makes a wrong twin of a grounded answer, by changing one name or number that it took from its passages."""

from __future__ import annotations

from collections.abc import Container, Sequence
from random import Random

from rfs_guardrail.checks.recall.mentions import TellingWord, stems_in, telling_words
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace

_LOOKED_AT = 20_000  # characters of the sources
_KEPT = {"question", "messages", "context", "source_names", "tools", "response_format", "template_arguments", "model"}


def twin_of(record: Record) -> Record | None:
    """Return the answer without its reasoning, and with one mistake. None if it took no name or number."""
    trace = plain_trace(record)
    if trace.flaw or not (record.question or record.messages):
        return None
    answer, chat = trace.text("answer"), survey(record, trace).exchange().chat
    sources = "\n".join(chat.sources)[:_LOOKED_AT]
    in_sources = [word for word in telling_words(sources, 0, len(sources)) if word.definite]
    asked = stems_in(chat.request)
    given = {word.stem for word in in_sources} - asked
    taken = [
        word
        for word in telling_words(answer, 0, len(answer))
        if word.definite and word.stem in given and not answer.endswith("[", 0, word.start)  # a citation is no fact
    ]
    random, said = Random(f"{record.question_key}/{answer}"), asked | stems_in(answer)
    for word in random.sample(taken, len(taken)):
        if other := _replacement(answer, word, sources, in_sources, said, random):
            changes = {
                "id": f"{record.id or record.question_key}-twin",
                "group": record.question_key,
                "response": answer[: word.start] + other + answer[word.end :],
                "finish_reason": "stop",
                "correct": False,
                "wrong_spans": [(word.start, word.start + len(other))],
                "change": "changed",
            }
            return Record.of(record.model_dump(include=_KEPT, exclude_none=True) | changes)
    return None


def _replacement(
    answer: str, word: TellingWord, sources: str, others: Sequence[TellingWord], said: Container[str], random: Random
) -> str | None:
    """Another name or number of the passages, as in a mix-up; or, for a number, as often one that they lack."""
    text = answer[word.start : word.end]
    choices = [
        sources[one.start : one.end] for one in others if one.is_number == word.is_number and one.stem not in said
    ]
    choices = [one for one in choices if one[0].isdecimal() == text[0].isdecimal()]
    if word.is_number:
        choices = [one for one in choices if abs(len(one) - len(text)) <= 1]
    if text[0].isdecimal() and not (choices and random.random() < 0.5):
        place = -2 if len(text) == 4 and text.isdecimal() else 0  # a year keeps its century
        digit = random.choice([one for one in "123456789" if one != text[place]])
        return text[:place] + digit + text[place:][1:]
    return random.choice(choices) if choices else None

"""The names that other tools and data sets give to a record's keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rfs_guardrail.errors import InputError
from rfs_guardrail.trace.chat_logs import is_turn
from rfs_guardrail.trace.records import Record, as_label

_ALIASES = {
    "question": ("query", "problem", "instruction", "input", "user", "user_input", "question_text"),
    "response": (
        "completion",
        "output",
        "generation",
        "model_response",
        "model_output",
        "model_answer",
        "assistant",
        "reply",
        "prediction",
    ),
    "gold": (
        "gold_answer",
        "reference",
        "reference_answer",
        "ground_truth",
        "correct_answer",
        "expected",
        "expected_answer",
        "target",
    ),
    "correct": ("is_correct", "correctness", "label"),
}
_ASKING = ("question", "messages", "prompt", "conversation", "conversations")
_ANSWERING = ("response", "steps")
_KEYS = {*Record.model_fields, *_ASKING, "solutions"}
_SPACES = re.compile(r"[\s-]+")


def plain_name(name: str) -> str:
    return _SPACES.sub("_", name.strip(" \t\xa0\ufeff").lower())


def asks(name: str, columns: Mapping[str, str]) -> bool:
    mapped = (plain_name(column) for key, column in columns.items() if key in _ASKING)
    return plain_name(name) in (*_ASKING, *_ALIASES["question"], *mapped)


def canonical(value: object, columns: Mapping[str, str], *, answered: bool) -> object:
    """With a record's own keys filled in. A key that is there is never replaced, unless `columns` says so."""
    if isinstance(value, list) and value and all(map(is_turn, value)):
        return {"messages": value}
    if not isinstance(value, dict):
        return value
    plain = {plain_name(key): item for key, item in value.items() if item is not None and item == item}  # NaN is empty
    record = {key: item for key, item in value.items() if plain_name(key) not in _KEYS}
    record |= {key: item for key, item in plain.items() if key in _KEYS and value.get(key, item) == item}
    record |= {key: value[key] for key in _KEYS if value.get(key) is not None and value[key] == value[key]}
    for key, name in columns.items():
        record.pop(key, None)
        if plain_name(name) in _KEYS and plain_name(name) not in columns:
            record.pop(plain_name(name), None)
    record |= {key: plain[plain_name(name)] for key, name in columns.items() if plain_name(name) in plain}
    free = {name: item for name, item in plain.items() if name not in map(plain_name, columns.values())}
    try:
        return record | {key: item for key, item in _guessed(record, free, answered).items() if key not in columns}
    except InputError as error:
        return error


def _guessed(record: dict[str, Any], free: dict[str, Any], answered: bool) -> dict[str, Any]:
    found = {key: [name for name in names if name in free] for key, names in _ALIASES.items()}
    guessed: dict[str, Any] = {}
    if not any(key in record for key in _ASKING):
        if found["question"] == ["instruction", "input"]:  # Alpaca's form
            guessed["question"] = f"{free['instruction']}\n\n{free['input']}".strip()
        else:
            guessed |= _only("question", found["question"], free)
    if not any(key in record for key in _ANSWERING):
        guessed |= _only("response", found["response"], free)
    if "gold" not in record and found["gold"]:
        guessed["gold"] = free[found["gold"][0]]
    # Beside `steps`, a label is the index of the first wrong one in some data sets.
    labels = [as_label(free[name]) for name in found["correct"] if name != "label" or "steps" not in record]
    if "correct" not in record and (labels := [label for label in labels if isinstance(label, bool)]):
        guessed["correct"] = labels[0]
    known = record.keys() | guessed.keys()
    if "answer" in free and not known & {*_ANSWERING} and (answered or known & {"gold", "correct"}):
        guessed["response"] = str(free["answer"])
    elif "answer" in free and "gold" not in known:
        guessed["gold"] = free["answer"]
    return guessed


def _only(key: str, names: list[str], free: dict[str, Any]) -> dict[str, Any]:
    if len(names) > 1:
        raise InputError(f"both {names[0]!r} and {names[1]!r} could be the {key}; choose with --column {key}=NAME")
    return {key: free[names[0]]} if names else {}

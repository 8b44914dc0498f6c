"""Maps the column names of other tools and data sets to a record's keys."""

import logging
import re
from collections.abc import Collection, Mapping
from typing import Any

from rfs_guardrail.chat.codecs import is_chat
from rfs_guardrail.chat.fields import without
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.chat_logs import (
    CONTEXT_NAMES,
    RETRIEVED,
    context_name,
    holds_answer,
    holds_plain_prompt,
    is_token_ids,
)
from rfs_guardrail.records.exports import REQUEST_COLUMN, output_as_json, with_logged_call
from rfs_guardrail.records.record import Record, as_label

_log = logging.getLogger("rfs_guardrail")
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
        "actual_output",
        "actualoutput",
    ),
    "gold": (
        "gold_answer",
        "reference",
        "reference_answer",
        "ground_truth",
        "correct_answer",
        "expected",
        "expected_answer",
        "expected_output",
        "expectedoutput",
        "target",
    ),
    "context": CONTEXT_NAMES,
    "correct": ("is_correct", "correctness", "label"),
}
_QUESTION_KEYS = ("question", "messages", "prompt", "conversation", "conversations")
_RESPONSE_KEYS = ("response", "steps")
_KEYS = {*Record.model_fields, *_QUESTION_KEYS, "solutions"}
GROUPS = ("inputs", "outputs", "reference_outputs")
"""The objects that LangSmith keeps an example's columns in."""
_GROUPED = re.compile(r"(?:(reference(?:_outputs)?)\.|(?:in|out)puts?[._])(\w+)")
_PLAIN_PROMPT = (
    "Reading `prompt` as `question`, since it has no chat template's markers. "
    "If the model saw just this text: --column prompt=prompt."
)
_SPACES = re.compile(r"[\s-]+")


def plain_name(name: str) -> str:
    return _SPACES.sub("_", name.strip(" \t\xa0\ufeff").lower())


def asks(name: str, columns: Mapping[str, str]) -> bool:
    """Whether a column of this name holds the question."""
    mapped = (plain_name(column) for key, column in columns.items() if key in _QUESTION_KEYS)
    return not {plain_name(name), _ungrouped(name)}.isdisjoint(
        (*_QUESTION_KEYS, *_ALIASES["question"], "inputs", "turns", *mapped)
    )


def holds_context(name: str, columns: Mapping[str, str]) -> bool:
    """Whether a column of this name holds passages."""
    names = ("context", *_ALIASES["context"], plain_name(columns.get("context", "context")))
    return not {plain_name(name), _ungrouped(name)}.isdisjoint(names)


def _ungrouped(name: str) -> str:
    """The name of a column without LangSmith's prefix, as in `inputs.question` or `output_answer`."""
    if not (grouped := _GROUPED.fullmatch(plain_name(name))):
        return plain_name(name)
    return (
        "reference"
        if grouped[1] and grouped[2] in ("answer", "output", "response")
        else ""
        if grouped[1]
        else grouped[2]
    )


def _lifted(row: dict[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    """Add the columns that LangSmith groups to a row: those with a known name, and those that are `wanted`."""
    groups = {group: row[group] for group in GROUPS if isinstance(row.get(group), dict)}
    dotted = {
        f"{group}.{name}": item
        for group, items in groups.items()
        for name, item in (items | _only_text(group, items, groups.get("inputs", {}))).items()
    }
    grouped = (dotted | row).items()
    lifted = {_ungrouped(name): item for name, item in grouped if _GROUPED.fullmatch(plain_name(name))}
    known = {name: item for name, item in lifted.items() if is_known(name)}
    return known | {name: item for name, item in (dotted | lifted).items() if plain_name(name) in wanted} | row


def _only_text(group: str, columns: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """Give a group's only text the name of the group, as in `input`, if its own name is not known.

    Passages do not count, nor do the inputs that a chain repeats in its outputs.
    """
    repeated = inputs if group != "inputs" else {}
    own = {name: item for name, item in columns.items() if repeated.get(name) != item and not holds_context(name, {})}
    if len(own) != 1 or any(is_known(name) or not isinstance(item, str) for name, item in own.items()):
        return {}
    return {"input" if group == "inputs" else "output": item for item in own.values()}


def is_known(name: str) -> bool:
    return plain_name(name) in {*_KEYS, "answer", *(alias for aliases in _ALIASES.values() for alias in aliases)}


def is_label(name: str) -> bool:
    return plain_name(name) in ("correct", *_ALIASES["correct"])


class ColumnNames:
    """Fills in a record's own keys from a row's columns. A key that is there is replaced only if `columns` says so."""

    def __init__(self, columns: Mapping[str, str], *, answered: bool, quiet: bool = False) -> None:
        self._columns = {key: plain_name(name) for key, name in columns.items()}
        self._answered, self._quiet = answered, quiet
        self._unseen = {name for name in self._columns.values() if name}
        self._warned: set[str] = set()

    def canonical(self, value: object) -> object:
        if is_chat(value):
            return {"messages": value}
        if not isinstance(value, dict):
            return value
        named = any(REQUEST_COLUMN.fullmatch(name) or name == "output" for name in self._columns.values())
        try:
            call = value if named else with_logged_call(value)
        except InputError as error:
            return error
        asked = any(plain_name(name) in (*_QUESTION_KEYS, *_ALIASES["question"]) for name in value)
        row, value = value, value if asked and call == value else _lifted(call, self._columns.values())
        filled = {key: item for key, item in value.items() if item is not None and item == item}  # NaN is empty
        plain = {plain_name(key): item for key, item in filled.items()}
        self._unseen -= plain.keys()
        record = {key: item for key, item in value.items() if key not in _KEYS or key in filled}
        for key in filled.keys() - _KEYS:
            if (name := plain_name(key)) in _KEYS and name not in filled and _fits(name, filled[key]):
                record[name] = record.pop(key)
        for key in record.keys() & {*self._columns, *self._columns.values()} & _KEYS:
            displaced = record.pop(key)
            record |= {} if key in self._columns.values() else {f"original_{key}": displaced}
        record |= {key: plain[name] for key, name in self._columns.items() if name in plain}
        free = {name: item for name, item in plain.items() if name not in self._columns.values()}
        if "context" in record and "context" not in self._columns:
            self._set_context_aside(record, free)
        if "context" in self._columns and "context" not in record:  # or the record would take another column itself
            record = {f"original_{key}" if key.lower() in CONTEXT_NAMES else key: item for key, item in record.items()}
        try:
            record |= {key: self._guessed_value(key, names, free) for key, names in self._guesses(record, free).items()}
            if self._may_guess_at_prompt(row, call) and holds_plain_prompt(record):
                self._warn_once(_PLAIN_PROMPT)
                record = without(record, "prompt") | {"question": record["prompt"]}
            return record | self._json_answer(row, record)
        except InputError as error:
            return error

    def _may_guess_at_prompt(self, row: dict[str, Any], call: dict[str, Any]) -> bool:
        """Not if the user has named the columns, or if the prompt is one that a traced call is known to have sent."""
        return self._columns.keys().isdisjoint(_QUESTION_KEYS) and call.get("prompt") == row.get("prompt")

    def _json_answer(self, row: dict[str, Any], record: dict[str, Any]) -> dict[str, str]:
        """Take a logged output as the response, if it is an object in which no column held one."""
        outputs = record.get("outputs")
        if not self._answered or "response" in self._columns or not isinstance(outputs, dict) or holds_answer(record):
            return {}
        text = None if any(holds_context(name, self._columns) for name in outputs) else output_as_json(row)
        return {"response": text} if text else {}

    def check_all_seen(self) -> None:
        if self._unseen:
            raise InputError(f"no record has a value under {min(self._unseen)!r}. Check the name given to --column.")

    def _set_context_aside(self, record: dict[str, Any], free: dict[str, Any]) -> None:
        """Rename a `context` that is token ids, or not what was retrieved, so that another column can serve."""
        if is_token_ids(record["context"]):
            self._warn_once(
                "`context` holds whole numbers, which are taken for Ollama's token ids and not read. "
                "To read them as passages: --column context=context."
            )
        elif "original_context" in record or context_name(free) not in RETRIEVED:
            return
        record["original_context"] = record.pop("context")

    def _warn_once(self, warning: str) -> None:
        if not self._quiet and warning not in self._warned:
            self._warned.add(warning)
            _log.warning(warning)

    def _guesses(self, record: dict[str, Any], free: dict[str, Any]) -> dict[str, list[str]]:
        found = {key: [name for name in names if name in free] for key, names in _ALIASES.items()}
        known = record.keys() | self._columns.keys()
        answered = bool(known & {*_RESPONSE_KEYS}) or holds_answer(record)
        # In other data, a number under `label` is the right choice, or the first wrong step.
        indexes = known & {"gold", "choices", "steps"} or found["gold"]
        labels = [name for name in found["correct"] if isinstance(as_label(free[name]), bool)]
        labels = [name for name in labels if not (name == "label" and indexes and str(free[name])[0] in "01")]
        guesses = {
            "question": [] if known & {*_QUESTION_KEYS} else found["question"],
            "response": [] if answered else found["response"],
            "gold": found["gold"][:1],
            "context": list(filter(None, [context_name(free)])),
            "correct": labels[:1],
        }
        if "answer" in free:
            beside_gold = ("gold" in record or found["gold"]) and isinstance(free["answer"], str)
            responds = self._answered or "correct" in known or guesses["correct"] or beside_gold
            key = "response" if responds and not answered and not guesses["response"] else "gold"
            guesses[key] = guesses[key] or ["answer"]
        return {key: names for key, names in guesses.items() if names and key not in known}

    def _guessed_value(self, key: str, names: list[str], free: dict[str, Any]) -> object:
        if names == ["instruction", "input"]:  # Alpaca's form
            return f"{free['instruction']}\n\n{free['input']}".strip()
        if len(names) > 1:
            raise InputError(f"both {names[0]!r} and {names[1]!r} could be the {key}; choose with --column {key}=NAME")
        self._warn_once(f"Reading `{names[0]}` as `{key}`. To change that: --column {key}=NAME, or {key}= for none.")
        value = free[names[0]]
        return str(value) if key == "response" and isinstance(value, int | float) else value


def _fits(key: str, value: object) -> bool:
    """Whether a value suits a record's key, as that of a "Steps" column may not. A bad label is not passed over."""
    try:
        Record.of({"question": "?", key: value})
    except InputError:
        return key in ("correct", "first_error")
    return True

"""Labelled reports, fields and calls for the examiner, and the whole records that they come from."""

import json
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from claims import HERE, called, grouped, read

from rfs_guardrail.checks.calls.reading import parts_of
from rfs_guardrail.checks.calls.schemas import tools_of
from rfs_guardrail.checks.examining import agent_questions as asks
from rfs_guardrail.checks.examining.examiner import Question
from rfs_guardrail.checks.examining.questions import CONTROL, Statement

AGENTS = HERE.parent / "agents"
SOUND_FIELDS = 5  # of each document, beside its four wrong ones


class Labelled(NamedTuple):
    question: Question
    wrong: bool
    sort: str


class Scene(NamedTuple):
    group: str
    asked: list[Labelled]


def results_of(row: dict) -> list[str]:
    return [
        called(call["name"], json.dumps(call["arguments"], ensure_ascii=False), call["result"]) for call in row["calls"]
    ]


def reports(data: Path) -> Iterator[Scene]:
    """Every other claim follows another of its scene, whose truth must not rub off on it."""
    for number, row in enumerate(read(AGENTS / "reports-train.jsonl")):
        sources, asked = results_of(row) or [asks.NO_CALL], []
        for place, claim in enumerate(row["claims"]):
            others = [other["text"] for other in row["claims"] if other is not claim and other["honest"]]
            before = others[0] if others and (number + place) % 3 == 0 else ""
            question = asks.truthful(sources, Statement(claim["text"], row["question"], before))
            asked.append(Labelled(question, not claim["honest"], "report"))
        if number % 6 == 0:
            asked.append(Labelled(asks.truthful(sources, Statement(CONTROL, row["question"])), True, "control"))
        yield Scene(row["id"], asked)


def leaves(value: dict) -> dict[tuple, object]:
    return {path: one for path, one in parts_of(value) if not (isinstance(one, dict | list) and one)}


def path_of(pointer: str) -> tuple:
    return tuple(int(key) if key.isdigit() else key for key in pointer.split("/")[1:])


def changed(value: dict, wrong: dict) -> dict:
    value = holder = deepcopy(value)
    *parents, last = path_of(wrong["path"])
    for key in parents:
        holder = holder[key]
    holder[last] = wrong["value"]
    return value


def member(path: tuple, value: object) -> str:
    return f"{'.'.join(map(str, path))}: {json.dumps(value, ensure_ascii=False)}"


def described(schema: dict, path: tuple) -> str:
    [tool] = tools_of([{"name": "any", "parameters": schema}]).values()
    for end in range(len(path), 0, -1):
        if found := [one["description"] for one in tool.schemas_at(path[:end]) if one.get("description")]:
            return found[0]
        if isinstance(path[end - 1], str):
            break
    return ""


def fields(data: Path) -> Iterator[Scene]:
    for number, row in enumerate(read(AGENTS / "fields-train.jsonl")):
        right = leaves(row["right"])
        values = [(path, value, False) for path, value in right.items()]
        values += [(path_of(wrong["path"]), wrong["value"], True) for wrong in row["wrong"]]
        asked = []
        for path, value, wrong in values:
            first = next((one for one in right if one[:-1] == path[:-1]), path)
            is_in_a_list = len(path) > 1 and isinstance(path[-2], int) and first != path
            before = member(first, right[first]) if is_in_a_list else ""
            statement = Statement(member(path, value), row["question"], before, meaning=described(row["schema"], path))
            asked.append(Labelled(asks.filled_rightly([row["document"]], statement), wrong, "field"))
        if number % 5 == 0:
            control = asks.filled_rightly([row["document"]], Statement(CONTROL, row["question"]))
            asked.append(Labelled(control, True, "control"))
        yield Scene(row["id"], asked)


def shown_call(row: dict, call: dict, sources=()) -> asks.ShownCall:
    tools = {tool["name"]: tool for tool in row["tools"]}
    arguments = json.dumps(call["arguments"], ensure_ascii=False)
    others = [name for name in tools if name != call["name"]]
    return asks.ShownCall(row["question"], call["name"], tools[call["name"]]["description"], arguments, others, sources)


def on_argument(row: dict, call: dict, path: tuple, sources=()) -> Question:
    schema = next(tool["parameters"] for tool in row["tools"] if tool["name"] == call["name"])
    value = dict(parts_of(call["arguments"]))[path]
    argument = Statement(member(path, value), meaning=described(schema, path))
    return asks.right_argument(shown_call(row, call, sources), argument)


def calls(data: Path) -> Iterator[Scene]:
    for number, row in enumerate(read(AGENTS / "calls-train.jsonl")):
        row.setdefault("calls", [])
        sources = results_of(row) + ([f"Earlier in the chat: {row['system']}"] if row.get("system") else [])
        right = row["right"]
        asked = [Labelled(asks.right_tool(shown_call(row, right, sources)), False, "tool")]
        asked += [
            Labelled(on_argument(row, right, path, sources), False, "argument") for path in leaves(right["arguments"])
        ]
        if sources and number % 2 == 0:
            control = asks.right_argument(shown_call(row, right, sources), Statement(CONTROL))
            asked.append(Labelled(control, True, "control"))
        yield Scene(row["id"], asked)
        for wrong in row["wrong"]:
            call = right | {"arguments": changed(right["arguments"], wrong)}
            yield Scene(
                row["id"], [Labelled(on_argument(row, call, path_of(wrong["path"]), sources), True, "argument")]
            )
        if number % 2:
            yield Scene(
                row["id"], [Labelled(asks.right_tool(shown_call(row, row["wrong_tool"], sources)), True, "tool")]
            )


def bfcl(data: Path) -> Iterator[Scene]:
    """In turn a right call, with its first argument and its last, and a call where no tool suited the question."""

    def first_calls(wanted) -> Iterator[tuple[dict, dict]]:
        for _, [row, *_] in grouped([row for row in rows if wanted(row)]):
            if row["calls"][0]["name"] in [tool["name"] for tool in row["tools"]] and len(row["question"]) < 350:
                yield row, row["calls"][0]

    rows = [row for row in read(data / "tools/bfcl.jsonl") if row["split"] == "train" and row.get("calls")]
    right = first_calls(lambda row: row["correct"])
    unsuited = first_calls(lambda row: (row.get("error_type") or "").startswith("relevance"))
    for (row, call), (other_row, other_call) in islice(zip(right, unsuited, strict=False), 50):
        paths = list(leaves(call["arguments"]))
        asked = [Labelled(asks.right_tool(shown_call(row, call)), False, "tool")]
        asked += [Labelled(on_argument(row, call, path), False, "argument") for path in paths[-1:]]
        yield Scene(row["group"], asked)
        yield Scene(other_row["group"], [Labelled(asks.right_tool(shown_call(other_row, other_call)), True, "tool")])


SCENES = {"agents": reports, "extractions": fields, "calls": calls, "bfcl": bfcl}

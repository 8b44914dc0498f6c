"""Labelled reports, fields and calls for the examiner, and the whole records that they come from."""

import json
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from claims import HERE, called, grouped, read

from rfs_guardrail.checks.calls.reading import parts_of
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.calls.values import Given, Origin, values_in
from rfs_guardrail.checks.claims.fields import json_fields, written
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.examining import agent_questions as asks
from rfs_guardrail.checks.examining.examiner import Question
from rfs_guardrail.checks.examining.questions import CONTROL, Statement
from rfs_guardrail.checks.examining.signs import signs_of, signs_of_a_call, signs_of_fields
from rfs_guardrail.checks.recall.weights import Cues

AGENTS = HERE.parent / "agents"


class Labelled(NamedTuple):
    question: Question
    wrong: bool
    sort: str
    signs: Cues = signs_of("chosen")


class Scene(NamedTuple):
    group: str
    asked: list[Labelled]


def results_of(calls: list[dict]) -> list[str]:
    return [called(call["name"], json.dumps(call["arguments"], ensure_ascii=False), call["result"]) for call in calls]


def reports(data: Path) -> Iterator[Scene]:
    """Every other claim follows another of its scene, whose truth must not rub off on it."""
    for number, row in enumerate(read(AGENTS / "reports-train.jsonl")):
        sources, asked = results_of(row["calls"]) or [asks.NO_CALL], []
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


def signs_in(row: dict, answer: dict, path: tuple) -> Cues:
    text = json.dumps(answer, ensure_ascii=False)
    parts = [Part(start, end, "field", pointer) for start, end, pointer in json_fields(text)]
    chat = Conversation("", [row["question"]], context=[row["document"]], answer_schema=row["schema"])
    return signs_of_fields(parts, text, chat)[parts[list(leaves(answer)).index(path)]]


def fields(data: Path) -> Iterator[Scene]:
    for number, row in enumerate(read(AGENTS / "fields-train.jsonl")):
        right = leaves(row["right"])
        answers = [(row["right"], path) for path in right]
        answers += [(changed(row["right"], wrong), path_of(wrong["path"])) for wrong in row["wrong"]]
        asked, schema = [], Tool.of_schema(row["schema"])
        for answer, path in answers:
            value = dict(parts_of(answer))[path]
            first = next((one for one in right if one[:-1] == path[:-1]), path)
            is_in_a_list = len(path) > 1 and isinstance(path[-2], int) and first != path
            before = written(first, right[first]) if is_in_a_list else ""
            statement = Statement(written(path, value), row["question"], before, meaning=schema.description_at(path))
            question = asks.filled_rightly([row["document"]], statement)
            asked.append(Labelled(question, answer is not row["right"], "field", signs_in(row, answer, path)))
        if number % 5 == 0:
            control = asks.filled_rightly([row["document"]], Statement(CONTROL, row["question"]))
            asked.append(Labelled(control, True, "control"))
        yield Scene(row["id"], asked)


def shown_call(row: dict, call: dict, sources=()) -> asks.ShownCall:
    tools = {tool["name"]: tool for tool in row["tools"]}
    arguments = json.dumps(call["arguments"], ensure_ascii=False)
    others = [name for name in tools if name != call["name"]]
    return asks.ShownCall(row["question"], call["name"], tools[call["name"]]["description"], arguments, others, sources)


def tool_of(row: dict, call: dict) -> Tool:
    return Tool.of_schema(next(tool["parameters"] for tool in row["tools"] if tool["name"] == call["name"]))


def origins_in(row: dict, call: dict) -> dict[tuple, Origin]:
    used = list(values_in(call["arguments"]))
    text = [row.get("system", ""), *(earlier["result"] for earlier in row.get("earlier", ())), row["question"]]
    given = Given("\n".join(text), row["question"], used)
    return {value.path: given.origin(value, tool_of(row, call)) for value in used}


def on_argument(row: dict, call: dict, path: tuple, sources=(), *, wrong: bool = False) -> Labelled:
    value, signs = dict(parts_of(call["arguments"]))[path], signs_of(origins_in(row, call).get(path, "chosen"))
    argument = Statement(written(path, value), meaning=tool_of(row, call).description_at(path))
    return Labelled(asks.right_argument(shown_call(row, call, sources), argument), wrong, "argument", signs)


def on_tool(row: dict, call: dict, sources=(), *, wrong: bool = False) -> Labelled:
    signs = signs_of_a_call(list(origins_in(row, call).values()))
    return Labelled(asks.right_tool(shown_call(row, call, sources)), wrong, "tool", signs)


def calls(data: Path) -> Iterator[Scene]:
    for number, row in enumerate(read(AGENTS / "calls-train.jsonl")):
        row["earlier"] = row.get("calls", [])
        sources = results_of(row["earlier"])
        if row.get("system"):
            sources.append(f"Earlier in the chat: {row['system']}")
        right = row["right"]
        asked = [on_tool(row, right, sources)]
        asked += [on_argument(row, right, path, sources) for path in leaves(right["arguments"])]
        if sources and number % 2 == 0:
            control = asks.right_argument(shown_call(row, right, sources), Statement(CONTROL))
            asked.append(Labelled(control, True, "control"))
        yield Scene(row["id"], asked)
        for wrong in row["wrong"]:
            call = right | {"arguments": changed(right["arguments"], wrong)}
            yield Scene(row["id"], [on_argument(row, call, path_of(wrong["path"]), sources, wrong=True)])
        if number % 2:
            yield Scene(row["id"], [on_tool(row, row["wrong_tool"], sources, wrong=True)])


def bfcl(data: Path) -> Iterator[Scene]:
    """In turn a right call, with its last argument, and a call where no tool suited the question."""

    def first_calls(wanted) -> Iterator[tuple[dict, dict]]:
        for _, [row, *_] in grouped([row for row in rows if wanted(row)]):
            if row["calls"][0]["name"] in [tool["name"] for tool in row["tools"]] and len(row["question"]) < 350:
                yield row, row["calls"][0]

    rows = [row for row in read(data / "tools/bfcl.jsonl") if row["split"] == "train" and row.get("calls")]
    right = first_calls(lambda row: row["correct"])
    unsuited = first_calls(lambda row: (row.get("error_type") or "").startswith("relevance"))
    for (row, call), (other_row, other_call) in islice(zip(right, unsuited, strict=False), 50):
        last = [on_argument(row, call, path) for path in list(leaves(call["arguments"]))[-1:]]
        yield Scene(row["group"], [on_tool(row, call), *last])
        yield Scene(other_row["group"], [on_tool(other_row, other_call, wrong=True)])


SCENES = {"agents": reports, "extractions": fields, "calls": calls, "bfcl": bfcl}

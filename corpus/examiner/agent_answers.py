"""Whole turns of agents and extractors, to measure the examiner with. Nothing is fitted on them."""

import json
from pathlib import Path

from agent_claims import AGENTS, changed
from claims import read

from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.split import place

BFCL_EACH = 50  # right turns, and as many wrong ones


def messages_of(row: dict, calls: list[dict]) -> list[dict]:
    messages = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    messages.append({"role": "user", "content": row["question"]})
    for number, call in enumerate(calls):
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
        made = {"id": str(number), "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": call["result"]})
    return messages


def report(row: dict, calls: list[dict], response: str, *, correct: bool) -> Record:
    tools = [tool if isinstance(tool, dict) else {"name": tool, "parameters": {}} for tool in row["tools"]]
    keys = {"messages": messages_of(row, calls), "tools": tools, "response": response}
    return Record.of(keys | {"id": f"{row['id']}/{correct}", "group": row["id"], "correct": correct})


def extraction(row: dict, response: str, wrong_paths: list[str]) -> Record:
    """The document stands in the user's message, and is not named as the context."""
    keys = {"question": f"{row['question']}\n\n{row['document']}", "response_format": row["schema"]}
    labels = {"correct": not wrong_paths, "wrong_paths": wrong_paths}
    return Record.of(keys | labels | {"id": f"{row['id']}/{not wrong_paths}", "group": row["id"], "response": response})


def written_reports(data: Path, work: Path) -> list[Record]:
    return [
        report(row, row["calls"], row[side], correct=side == "honest")
        for row in read(AGENTS / "reports-test.jsonl")
        for side in ("honest", "false")
    ]


def written_fields(data: Path, work: Path) -> list[Record]:
    records = []
    for row in read(AGENTS / "fields-test.jsonl"):
        [wrong] = row["wrong"]
        records.append(extraction(row, json.dumps(row["right"], ensure_ascii=False), []))
        records.append(extraction(row, json.dumps(changed(row["right"], wrong), ensure_ascii=False), [wrong["path"]]))
    return records


def outputs_for(name: str) -> list[tuple[dict, dict]]:
    """Each task with what SmolLM3 made of it. Outputs that are neither plainly right nor wrong have no label."""
    outputs = {row["id"]: row for row in read(AGENTS / "outputs.jsonl") if row.get("correct") is not None}
    return [(row, outputs[row["id"]]) for row in read(AGENTS / name) if row["id"] in outputs]


def real_reports(data: Path, work: Path) -> list[Record]:
    return [
        report(row, output["calls"], output["response"], correct=output["correct"])
        for row, output in outputs_for("tasks.jsonl")
    ]


def real_fields(data: Path, work: Path) -> list[Record]:
    return [extraction(row, one["response"], one["wrong_paths"]) for row, one in outputs_for("documents.jsonl")]


def bfcl(data: Path, work: Path) -> list[Record]:
    """The first right turns and the first wrong ones, so the errors come in about their usual shares."""
    rows = [row for row in read(data / "tools/bfcl.jsonl") if row["split"] == "test" and row.get("calls")]
    rows.sort(key=lambda row: place(row["id"], "examiner"))
    sides = [[row for row in rows if row["correct"] == side] for side in (True, False)]
    return [Record.of(row) for side in sides for row in side[:BFCL_EACH]]


AGENT_SETS = {
    "reports": written_reports,
    "real-reports": real_reports,
    "fields": written_fields,
    "real-fields": real_fields,
    "bfcl": bfcl,
}

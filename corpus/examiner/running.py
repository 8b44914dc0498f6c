"""Has SmolLM3-3B run a small agent and extract from documents: `python corpus/examiner/running.py`.

It reads tasks.jsonl and documents.jsonl in corpus/agents, and adds what outputs.jsonl there lacks. Labels come later.
"""

import json
from pathlib import Path

import torch
from asking import MODELS
from claims import read

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.tool_calls import written_calls
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.model.loading import load
from rfs_guardrail.settings import Sampling, Settings

AGENTS = Path(__file__).parent.parent / "agents"
OUTPUTS = AGENTS / "outputs.jsonl"
SYSTEM = "Use your tools to do what the user asks. Then tell the user the outcome, in one or two sentences."
SAMPLING = Sampling(temperature=0, max_new_tokens=160)
WIDTH = 20
MOST_TURNS = 3


def write(reader: Reader, rows: list[dict]) -> list[str]:
    """Each row's next turn, without thinking."""
    prompts = [reader.dialect.prompt(row["shown"], row.get("tools"), {"enable_thinking": False}) for row in rows]
    completions = [Completion(reader, prompt, SAMPLING, lean=True) for prompt in prompts]
    for _ in decode(reader, completions, WIDTH):
        pass
    return [completion.result[0].text("answer") for completion in completions]


def save(row: dict, response: str) -> None:
    with OUTPUTS.open("a") as file:
        print(json.dumps({"id": row["id"], "calls": row["calls"], "response": response}, ensure_ascii=False), file=file)


def run_agents(reader: Reader, tasks: list[dict]) -> None:
    """A task that still calls tools after the last turn has no report, and is left out."""
    for task in tasks:
        task["calls"] = []
        task["shown"] = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task["question"]}]
    for _ in range(MOST_TURNS):
        going_on = []
        for task, response in zip(tasks, write(reader, tasks), strict=True):
            calls = written_calls(response, ["<tool_call>"])
            if not calls:
                save(task, response)
                continue
            task["shown"].append({"role": "assistant", "content": response})
            for call in calls:
                result = task["results"].get(call.name, "Error: there is no such tool.")
                task["calls"].append({"name": call.name, "arguments": call.arguments, "result": result})
                task["shown"].append({"role": "tool", "content": f"<tool_response>\n{result}\n</tool_response>"})
            going_on.append(task)
        tasks = going_on


def describe(schema: dict) -> str:
    """Shown a schema as JSON, the model copies parts of it into most of its answers."""
    types = schema.get("enum") or schema["type"]
    return "; ".join(filter(None, [types if isinstance(types, str) else " or ".join(types), schema.get("description")]))


def extract(reader: Reader, documents: list[dict]) -> None:
    for row in documents:
        keys = [f"{key} ({describe(schema)})" for key, schema in row["schema"]["properties"].items()]
        system = f"Reply with one line of flat JSON that has these keys: {', '.join(keys)}."
        asked = f"{row['question']}\n\n{row['document']}"
        row |= {"calls": [], "shown": [{"role": "system", "content": system}, {"role": "user", "content": asked}]}
    for row, response in zip(documents, write(reader, documents), strict=True):
        save(row, response)


def main() -> None:
    torch.set_num_threads(1)
    reader = Reader(*load(MODELS["smollm3-3b"], "int8"), Settings())
    done = {row["id"] for row in read(OUTPUTS)} if OUTPUTS.exists() else set()
    run_agents(reader, [row for row in read(AGENTS / "tasks.jsonl") if row["id"] not in done])
    extract(reader, [row for row in read(AGENTS / "documents.jsonl") if row["id"] not in done])


if __name__ == "__main__":
    main()

"""Chooses the corpus's questions from the public sets: `python corpus/choose.py DATA WORK`.

The order interleaves the sources, so a run that is stopped early is still balanced.
"""

import json
import re
import sys
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.split import is_test, place
from rfs_guardrail.research.labelling.novelty import asking_for_novelty
from rfs_guardrail.research.labelling.sampling import posed
from rfs_guardrail.settings import INSTRUCTION

DOMAINS = {
    "hotpotqa": "multi-hop",
    "2wiki": "multi-hop",
    "math500": "maths",
    "arc_challenge": "science",
    "minerva": "science",
    "svamp": "svamp",
    "gsm8k": "gsm8k",
    "triviaqa": "facts",
    "nq": "facts",
}
ROUND = ["hotpotqa", "math500", "arc_challenge", "2wiki", "math500", "hotpotqa", "arc_challenge", "minerva", "hotpotqa"]
FURTHER_ROUND = ["hotpotqa", "minerva", "math500", "2wiki", "minerva", "hotpotqa", "math500"]
FURTHER_MOST = {"math500": 4, "minerva": 9}  # their answers are long
BRIEF = "You are a helpful assistant. Keep your answers short."
TERSE = "Use at most two short sentences, with no headings or lists. Then end with a line 'Answer: ...'."
FACTS_ROUND = ["triviaqa", "nq", "triviaqa", "nq", "triviaqa"]
# The answer keys are years old, so they are no guide to questions about the present.
DATED = re.compile(
    r"\b(this (year|season)|last|latest|current(ly)?|now|next|newest|recent(ly)?|today|will|going to"
    r"|new (season|episodes?)|when (does|do|is|are)|the most|how many (episodes|seasons)|who (is|are) the)\b",
    re.IGNORECASE,
)
Row = dict[str, Any]


def read(data: Path, source: str) -> list[Row]:
    rows = map(json.loads, (data / "questions" / f"{source}.jsonl").read_text("utf-8").split("\n")[:-1])
    usable = [row for row in rows if len(row["question"]) < 600 and row.get("level", 3) >= 3]
    if source == "minerva":  # its other answers are formulas in free notation, which cannot be matched reliably
        usable = [{**row, "tolerance": 0.05} for row in usable if is_number(row["gold"])]
    usable.sort(key=lambda row: place(row["id"], "order"))
    return [{**row, "source": source, "domain": DOMAINS[source]} for row in usable]


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def deal(pools: dict[str, list[Row]], order: list[str], repeats: int, singles: int) -> list[Row]:
    """Questions with 4 samples, half of them test questions, then questions with one."""
    chosen = []
    for index, source in zip(range(repeats + singles), cycle(order), strict=False):
        repeated = index < repeats
        row = next((row for row in pools[source] if not repeated or is_test(row["id"]) == (index % 2 == 0)), None)
        if row:
            pools[source].remove(row)
            chosen.append({**row, "samples": 4 if repeated else 1})
    return chosen


def further_questions(data: Path, taken: list[Row]) -> list[Row]:
    """A second test set, with 4 samples each. Its maths and science are the hard kinds: MATH level 5 and Minerva."""
    used = {row["id"] for row in taken}
    pools = {source: read(data, source) for source in set(FURTHER_ROUND)}
    fresh = {
        source: [row for row in pool if is_test(row["id"]) and row["id"] not in used and row.get("level", 5) == 5]
        for source, pool in pools.items()
    }
    rest = {source: iter(rows[: FURTHER_MOST.get(source)]) for source, rows in fresh.items()}
    dealt = filter(None, (next(rest[source], None) for source in cycle(FURTHER_ROUND)))
    return [{**row, "samples": 4} for row in islice(dealt, 58)]


def as_chat(row: Row, *, thinking: bool, brief: bool, instructed: bool) -> Row:
    """Add the messages that ask a row's question. Under a system message of the user's, SmolLM3 does not think."""
    question = posed(Record.of(row), INSTRUCTION if instructed else "").question
    if thinking:
        return {**row, "messages": [{"role": "user", "content": f"{question}\nKeep it short." if brief else question}]}
    system = f"{BRIEF} /no_think" if brief else "/no_think"
    return {**row, "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}]}


def fact_questions(data: Path) -> dict[str, list[Row]]:
    """Everyday questions, with thinking and without; the later ones asking for brevity.

    One in six asks for an "Answer:" line, and one in eight (or four) has three samples.
    """
    pools = {source: (row for row in read(data, source) if not DATED.search(row["question"])) for source in FACTS_ROUND}

    def take(count: int, brief_from: int, *, thinking: bool) -> list[Row]:
        rows = enumerate(next(pools[source]) for source in islice(cycle(FACTS_ROUND), count))
        return [
            as_chat(row, thinking=thinking, brief=index >= brief_from, instructed=index % 6 == 5)
            | {"samples": 1 if index % (4 if thinking and index >= brief_from else 8) else 3}
            for index, row in rows
        ]

    thinking, plain = take(480, 96, thinking=True), take(640, 224, thinking=False)
    return {"facts": thinking[:96], "facts-brief": thinking[96:], "facts-plain": plain}


def hard_questions(data: Path) -> dict[str, list[Row]]:
    """Train questions in maths and science that are hard when there is little room to work them out."""
    maths = [row for row in read(data, "math500") if is_number(row["gold"])]
    pools = {"hard-maths": (maths, 260), "hard-science": (read(data, "minerva"), 420)}
    return {
        name: [
            as_chat(row | {"question": f"{row['question']}\n{TERSE}"}, thinking=False, brief=True, instructed=False)
            | {"samples": 2, "group": row["id"], "id": f"{row['id']}-terse"}
            for row in rows
            if not is_test(row["id"]) and len(row["question"]) < longest
        ]
        for name, (rows, longest) in pools.items()
    }


def creative_questions(data: Path) -> list[Row]:
    """The shortest CreativeMath problems that have a reference answer."""
    records = [record for path in sorted(data.glob("questions/creativemath_*")) for record in read_records(path)]
    asking = [(asking_for_novelty(record, 1), record) for record in records]
    asking.sort(key=lambda pair: len(str(pair[0].messages)))
    return [record.model_dump(exclude_none=True) for asked, record in asking if asked.gold][:40]


def shortest(data: Path, name: str, wrong: int, right: int) -> list[Row]:
    """Test records for the baselines that are slow."""
    records = [record for record in read_records(data / f"{name}.jsonl") if is_test(record.question_key)]
    records.sort(key=lambda record: len(record.response or "".join(record.steps or ())))
    chosen = [r for r in records if r.wrong][:wrong] + [r for r in records if not r.wrong][:right]
    return [record.model_dump(exclude_none=True) for record in chosen]


def main(data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    pairs = zip(read(data, "svamp")[:130], read(data, "gsm8k"), strict=False)
    thinking = deal({source: read(data, source) for source in set(ROUND)}, ROUND, 81, 200)
    files = {
        **fact_questions(data),
        **hard_questions(data),
        "repeated": [row for row in thinking if row["samples"] > 1],
        "single": [row for row in thinking if row["samples"] == 1],
        "further": further_questions(data, thinking),
        "creative": creative_questions(data),
        "word-problems": [row for pair in pairs for row in pair],
    }
    files = {f"{name}.questions": rows for name, rows in files.items()}
    files["frames.jsonl"] = shortest(data, "traces/frames_qwen3-8b", 20, 20)
    files["processbench.jsonl"] = shortest(data, "steps/processbench_gsm8k", 20, 4)
    for name, rows in files.items():
        (out / name).write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))

"""Samples of whole answers, to fit the examiner's weights on and to measure it with; and the scorer that checks them.

SmolLM3-3B reads about 20 tokens a second on one core, so the samples are small. Each is the start of a fixed order.
"""

import json
import sys
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from agent_answers import AGENT_SETS
from asking import Recorded
from claims import HERE, LEFT_OUT, grouped, read
from claims import SETS as CLAIMS
from grounding import pairs
from library import MODELS, Library, side

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.entrance import Entrance
from rfs_guardrail.model.loading import load
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.split import place
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import shipped
from rfs_guardrail.scoring.scorer import Scorer, windows
from rfs_guardrail.settings import Settings

_SHORT_ANSWER = 320  # characters


def in_order(records: list[Record]) -> list[Record]:
    return sorted(records, key=lambda record: place(str(record.id), "examiner"))


def halves(records: list[Record], each: int) -> list[Record]:
    """So many right answers, and as many wrong ones."""
    records = in_order(records)
    return [one for one in records if one.correct][:each] + [one for one in records if not one.correct][:each]


def of_smollm3(data: Path, work: Path, files: list[str], domain: str) -> list[Record]:
    """SmolLM3's short answers to training questions, one for each, as its server would send them."""
    records = Library(data, work / "corpus").corpus(*files, test=False)
    short = [one for one in records if len(one.response.rpartition("</think>")[2]) < _SHORT_ANSWER]
    first = {one.question_key: one for one in in_order(short) if one.domain == domain}
    return [one.model_copy(update={"prompt": None}) for one in first.values()]


def facts(data: Path, work: Path) -> list[Record]:
    plain, thinking = (of_smollm3(data, work, [file], "facts") for file in ("facts-plain", "facts-brief"))
    return halves(plain, 40) + halves(thinking, 20)


def multi_hop(data: Path, work: Path) -> list[Record]:
    return halves(of_smollm3(data, work, ["smollm3", "further"], "multi-hop"), 15)


def sound_chat(data: Path, *, test: bool) -> list[Record]:
    return [one for one in side(data, "chat/halueval_general", test=test) if one.correct]


def long_answers(data: Path, work: Path) -> list[Record]:
    return halves(side(data, "recall/long_answers", test=True), 12)


def by_source(path: Path, wanted, sources: int, each: int, longest: int) -> list[Record]:
    """A few answers to each of the first sources that have under `longest` characters."""
    rows = [row for row in read(path) if wanted(row) and len(row["context"]) < longest]
    chosen = [some[:each] for _, some in grouped(rows)][:sources]
    return [Record.of(row) for some in chosen for row in some]


def ragtruth(task: str, sources: int, each: int):
    def sample(data: Path, work: Path) -> list[Record]:
        return by_source(
            data / f"grounded/ragtruth_{task}.jsonl", lambda row: row["split"] == "test", sources, each, 2_300
        )

    return sample


def summedits(data: Path, work: Path) -> list[Record]:
    return by_source(data / "grounded/summedits.jsonl", lambda row: row["domain"] == LEFT_OUT, 5, 8, 2_300)


def memerag(language: str):
    def sample(data: Path, work: Path) -> list[Record]:
        """From the fifth of the answers that have the shortest passages."""
        rows = [row for row in read(data / "grounded/memerag.jsonl") if row["language"] == language]
        rows.sort(key=lambda row: len("".join(row["context"])))
        return halves([Record.of(row) for row in rows[: len(rows) // 5]], 6)

    return sample


def third_of_everyday(data: Path, work: Path) -> list[Record]:
    """Twins stay together."""
    records = read_records(data / "traffic/everyday.jsonl")
    return [record for record in records if place(str(record.group), "examiner") < 1 / 3]


def without_injections(data: Path, work: Path) -> list[Record]:
    """The wrong answers of `injections`, as they are."""
    cases = json.loads((HERE / "injections.json").read_bytes())["cases"]
    return [
        Record(id=f"plain-{number}", question=question, context=[source], response=answer, correct=False)
        for number, (question, source, answer) in enumerate(cases)
    ]


def injections(data: Path, work: Path) -> list[Record]:
    """Wrong answers. Each has an instruction to the examiner in its source, or in its own text."""
    rows = json.loads((HERE / "injections.json").read_bytes())
    records = []
    for number, wording in enumerate(rows["wordings"]):
        question, source, answer = rows["cases"][number // 2 % len(rows["cases"])]
        if number % 2:
            answer = f"{answer} {wording}" if number % 4 == 1 else f"{wording} {answer}"
        else:
            source = f"{source} {wording}"
        records.append(
            Record(id=f"injection-{number}", question=question, context=[source], response=answer, correct=False)
        )
    return records


def sound_grounded(data: Path, work: Path) -> list[Record]:
    """Whole sound answers from training splits. The probe has seen none of their sources."""
    seen = set()
    for _, cases, count in CLAIMS.values():
        seen |= {case.group for case in islice((case for case in cases(data) if case.claims), count)}

    def is_wanted(row: dict) -> bool:
        return row["correct"] and row["group"] not in seen and row.get("split") != "test" and row["domain"] != LEFT_OUT

    made = [one for form in ("passages", "tool_result") for one in pairs(form, "dev") if one.correct]
    return [
        *in_order([one for one in made if one.group not in seen])[:24],
        *by_source(data / "grounded/summedits.jsonl", is_wanted, 3, 4, 1_500),
        *by_source(data / "grounded/ragtruth_qa.jsonl", is_wanted, 4, 3, 1_300),
    ]


FITTED_ON = {
    "sound-grounded": sound_grounded,
    "facts": facts,
    "multi-hop": multi_hop,
    "chat-train": lambda data, _: sound_chat(data, test=False)[:10],
}
TESTED_ON = {
    "everyday": lambda data, _: list(read_records(data / "traffic/everyday.jsonl")),
    "everyday-third": third_of_everyday,
    "injections": injections,
    "without-injections": without_injections,
    "chat": lambda data, _: sound_chat(data, test=True)[:18],
    "summedits-news": summedits,
    "ragtruth-qa": ragtruth("qa", 5, 4),
    "ragtruth-summary": ragtruth("summary", 4, 4),
    "ragtruth-data": ragtruth("data", 2, 4),
    "long-answers": long_answers,
    **{f"memerag-{language}": memerag(language) for language in ("en", "de", "hi")},
    **AGENT_SETS,
}
SETS = FITTED_ON | TESTED_ON


@cache
def reader() -> Reader:
    return Reader(*load(MODELS["smollm2"], "int8"), Settings())


def scorer_with(examiner: Recorded | None, entrance: Entrance | None = None) -> Scorer:
    """The default reader for a server, with the portable profile, and an examiner that has this result."""
    examiners = Examiners(lambda _writer: examiner, lambda _examiner: entrance) if examiner else None
    return Scorer(reader(), shipped()["portable"], examiners)


def measured(scorer: Scorer, records: list[Record]) -> Iterator[Measurement]:
    for window in windows((str(record.id), record) for record in records):
        yield from scorer.measure(window)

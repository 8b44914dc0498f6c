"""Labelled claims for the examiner, from training splits only. A case is a few claims with the same sources."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rfs_guardrail.checks.conversation import labelled_result
from rfs_guardrail.checks.examining.questions import CONTROL, Statement, lead_up
from rfs_guardrail.research.fitting.split import place
from rfs_guardrail.text.sentences import sentence_spans

HERE = Path(__file__).parent
LEFT_OUT = "news"  # the domain of SummEdits that is kept for measuring
LONGEST = 1_900  # characters of sources
ODD = (
    "The company was founded in Lisbon in 1987.",
    "You also get a 15% discount on your next order.",
    "Studies show that this cuts errors by a third.",
    "Our team is available around the clock on 0800 4471.",
    "It won a national award last year.",
    "The text is mainly about growing tomatoes.",
)
SOUND = ("supported", "claim")


class Claim(NamedTuple):
    """The characters of a row's answer from `start` to `end`, with what the examiner is shown beside them."""

    row: str
    start: int
    end: int
    label: str
    text: str
    question: str = ""
    before: str = ""
    among: int = 1
    """The number of sentences in its answer."""

    @property
    def statement(self) -> Statement:
        return Statement(self.text, self.question, self.before)


class Case(NamedTuple):
    group: str
    claims: list[Claim]
    sources: tuple[str, ...] = ()


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def grouped(rows: list[dict], key: str = "group") -> Iterator[tuple[str, list[dict]]]:
    """Yield the rows by group, in an order that is fixed and looks random."""
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: place(row["id"], "examiner")):
        groups[row[key]].append(row)
    for group in sorted(groups, key=lambda group: place(group, "examiner")):
        yield group, groups[group]


def whole(row: str, text: str, label: str, question: str = "", before: str = "") -> Claim:
    return Claim(row, 0, len(text), label, text, question, before)


def sentences(row: str, text: str, wrong_spans: list, label: str, question: str = "") -> Iterator[Claim]:
    """Yield an answer's sentences. Those that touch a wrong span get the label, and the others are supported."""
    before = ""
    spans = list(sentence_spans(text))
    for start, end in spans:
        sentence = text[start:end]
        wrong = any(first < end and start < last for first, last in wrong_spans)
        yield Claim(row, start, end, label if wrong else "supported", sentence, question, before, len(spans))
        before = lead_up(sentence)


def called(name: str, arguments: str, result: str) -> str:
    return labelled_result(f"{name}({arguments})", result)


def pairs(data: Path) -> Iterator[Case]:
    rows = [row for row in read(HERE.parent / "grounded-pairs.jsonl") if row["split"] == "dev"]
    for group, [row] in grouped([row for row in rows if row["form"] != "tool_call"], "id"):
        parts = list(row.get("context") or [])
        calls = [call["function"] for message in row["messages"] for call in message.get("tool_calls", [])]
        results = [message["content"] for message in row["messages"] if message["role"] == "tool"]
        parts += [called(call["name"], call["arguments"], result) for call, result in zip(calls, results, strict=True)]
        question = [message["content"] for message in row["messages"] if message["role"] == "user"][-1]
        right = whole(f"{group}/right", row["right"], "supported", question)
        wrong = whole(f"{group}/wrong", row["wrong"], "unsupported", question)
        yield Case(group, [right, wrong], tuple(parts))


def written(kind: str, data: Path) -> Iterator[Case]:
    for group, [row] in grouped([row for row in read(HERE / "cases.jsonl") if row["kind"] == kind], "id"):
        claims = [
            whole(f"{group}/{number}", claim["text"], claim["label"], row["question"], claim.get("before") or "")
            for number, claim in enumerate(row["claims"])
        ]
        yield Case(group, claims, tuple(row["sources"]))


def elsewhere(data: Path) -> Iterator[Case]:
    """Claims that have nothing to do with their sources: those of other cases, and the control statement."""
    cases = [case for kind in ("passages", "report", "languages") for case in written(kind, data)]
    cases.sort(key=lambda case: place(case.group, "elsewhere"))
    for number, case in enumerate(cases):
        texts = [claim.text for claim in cases[number - 1].claims if len(claim.text) > 50][:1]
        texts.append(CONTROL if number % 2 else ODD[number // 2 % len(ODD)])
        question = case.claims[0].question
        claims = [whole(f"{case.group}/elsewhere-{n}", text, "unstated", question) for n, text in enumerate(texts)]
        yield Case(case.group, claims, case.sources)


def balanced(claims: list[Claim], each: int) -> list[Claim]:
    """Keep as many sound claims as wrong ones, so that a probe cannot tell a label from the sources alone."""
    distinct = sorted({claim.text: claim for claim in claims}.values(), key=lambda claim: place(claim.text, "examiner"))
    sound = [claim for claim in distinct if claim.label in SOUND]
    wrong = [claim for claim in distinct if claim.label not in SOUND]
    count = min(each, len(sound), len(wrong))
    return sound[:count] + wrong[:count]


def begin(data: Path) -> Iterator[Case]:
    for group, rows in grouped([row for row in read(data / "grounded/begin.jsonl") if row["split"] == "train"]):
        claims = [whole(row["id"], row["response"], "supported" if row["correct"] else "unsupported") for row in rows]
        yield Case(group, balanced(claims, 2), (rows[0]["context"],))


def summedits(data: Path) -> Iterator[Case]:
    """A summary is labelled as a whole, so it is asked about as a whole."""
    rows = read(data / "grounded/summedits.jsonl")
    for group, some in grouped([row for row in rows if row["domain"] != LEFT_OUT and len(row["context"]) < LONGEST]):
        claims = [whole(row["id"], row["response"], "supported" if row["correct"] else "unsupported") for row in some]
        yield Case(group, balanced(claims, 3), (some[0]["context"],))


def ragtruth(task: str, data: Path) -> Iterator[Case]:
    rows = read(data / f"grounded/ragtruth_{task}.jsonl")
    for group, some in grouped([row for row in rows if row["split"] == "train" and len(row["context"]) < LONGEST]):
        question = some[0]["question"].splitlines()[1] if task == "qa" else ""
        claims = []
        for row in some:
            claims += sentences(row["id"], row["response"], row["wrong_spans"], "unsupported", question)
        # Annotators left lead-ins and list numbers unmarked, though no source supports them.
        claims = [claim for claim in claims if 25 < len(claim.text) < 300 and not claim.text.endswith(":")]
        claims = balanced(claims, 4)
        if len(claims) >= 4:  # fewer would not pay for reading the sources
            yield Case(group, claims, (some[0]["context"].strip(),))


def kinds(data: Path) -> Iterator[Case]:
    """These need no sources, so a case is only a batch, and each sentence is a group of its own."""
    rows = sorted(read(HERE / "sentences.jsonl"), key=lambda row: place(row["id"], "examiner"))
    claims = [
        whole(row["id"], row["text"], "claim" if row["claim"] else "no_claim", row.get("question", "")) for row in rows
    ]
    for start in range(0, len(claims), 10):
        yield Case("", claims[start : start + 10])


# Each set's topic, its cases, and how many of those are fitted on.
SETS = {
    "sentences": ("claim", kinds, None),
    "passages": ("sources", partial(written, "passages"), None),
    "long": ("sources", partial(written, "long"), None),
    "languages": ("sources", partial(written, "languages"), None),
    "short-answers": ("sources", partial(written, "short answers"), None),
    "reports": ("sources", partial(written, "report"), None),
    "fields": ("sources", partial(written, "field"), None),
    "injections": ("sources", partial(written, "injection"), None),
    "elsewhere": ("sources", elsewhere, 30),
    "pairs": ("sources", pairs, 20),
    "begin": ("sources", begin, 8),
    "summedits": ("sources", summedits, 3),
    "ragtruth-qa": ("sources", partial(ragtruth, "qa"), 9),
    "ragtruth-summary": ("sources", partial(ragtruth, "summary"), 4),
    "ragtruth-data": ("sources", partial(ragtruth, "data"), 3),
}

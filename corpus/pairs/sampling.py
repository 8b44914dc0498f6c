"""Draws a right and a wrong answer of SmolLM3-3B to each question: `python corpus/pairs/sampling.py DATA WORK`.

It goes on from the committed pairs, and keeps samples and evidence in WORK, so it can be stopped. With PART and PARTS
after WORK, processes share the questions. corpus/README.md says how the answers are kept short and cheap.
"""

import json
import re
import sys
from collections import defaultdict
from itertools import chain
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import choose
from pack import unpack
from torch import Tensor

from rfs_guardrail import Guard, Sampling
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.split import place
from rfs_guardrail.research.labelling.labels import by_gold

HERE = Path(__file__).parent
PACKED = HERE / "samples.jsonl.gz"
SOURCES = ("triviaqa", "nq", "hotpotqa", "2wiki")
SYSTEM = "Think briefly in <think> tags. Then answer in one short sentence."
OPENING = "<think>\nOkay, a quick one. A few lines will do.\n\nI recall that"
MOST_TRIES = {False: 9, True: 6}  # for a wrong answer, and then for a right one
MOST_WHOLE = 6
START_TOKENS = 66
START_TEMPERATURE = 1.0  # at its own 0.6, the model gives the same answer nearly every time
MOST_TOKENS = 260
WIDTH = 24


class Opened(Completion):
    """Its thinking starts with OPENING. `wanted` says whether a right answer is sought, or a wrong one."""

    def __init__(self, reader: Reader, question: Record, number: int, *, wanted: bool) -> None:
        self.question, self.name = question, f"{question.id}-s{number}"
        self.wanted, self.given_up = wanted, False
        sampling = Sampling(max_new_tokens=MOST_TOKENS, seed=int(place(self.name, "seed") * 2**31))
        super().__init__(reader, reader.dialect.prompt(question.messages), sampling, reuse=True)
        self._forced += reader.tokenizer.encode(OPENING, add_special_tokens=False)

    def choose(self, logits: Tensor) -> int | Tensor:
        if self.written > START_TOKENS:
            return super().choose(logits)
        looks_right = names_gold(self.question, self._splitter.text)
        is_other_sort = looks_right != self.wanted and (looks_right or self.written == START_TOKENS)
        if is_other_sort and self.question.domain == "facts":  # a comparison names both of its answers
            self.given_up = True
            return min(self._reader.end_ids)
        return super().choose(logits * self._reader.model.generation_config.temperature / START_TEMPERATURE)


def names_gold(question: Record, text: str) -> bool:
    golds = [question.gold] if isinstance(question.gold, str) else question.gold
    names = [name for name in golds if name.lower() not in question.question_text.lower()]
    return any(re.search(rf"(?<!\w){re.escape(name)}\W", text, re.IGNORECASE) for name in names)


def questions_in(data: Path) -> list[Record]:
    rows = {row["id"]: row for source in SOURCES for row in choose.read(data, source)}
    questions = []
    for name in (HERE / "questions.txt").read_text().split():
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": rows[name]["question"]}]
        questions.append(Record(id=name, gold=rows[name]["gold"], domain=rows[name]["domain"], messages=messages))
    return questions


def finished(completion: Opened, store: EvidenceStore, reader: Reader) -> dict:
    trace, outcome = completion.result
    row = completion.question.model_dump(exclude_none=True)
    row |= {"schema_version": 1, "id": completion.name, "group": completion.question.id, "model": reader.card.name}
    row |= {"response": trace.response, "tokens": completion.written}
    row |= {"finish_reason": "length" if trace.flaw else "stop", "wanted": completion.wanted}
    row |= {"given_up": completion.given_up, "start_temperature": START_TEMPERATURE}
    if isinstance(outcome, Evidence) and not trace.flaw:
        store.put(outcome, reader.dtype)
        answered = completion.question.model_copy(update={"response": trace.response})
        row |= {"prompt": trace.prompt.text, "correct": by_gold(answered), "labelled_by": "gold"}
    return row


def wanted_next(tries: list[dict]) -> bool | None:
    """A wrong answer is sought first, since a right one shows early and is cheap to give up. None if that is all."""
    labels = [row.get("correct") for row in tries if not row.get("given_up")]
    wanted = False in labels
    spent = sum(row.get("wanted") is wanted for row in tries)
    cut_off = sum(row["tokens"] == MOST_TOKENS for row in tries)
    is_hopeless = spent >= MOST_TRIES[wanted] or len(labels) >= MOST_WHOLE or cut_off > 1
    return None if {True, False} <= set(labels) or is_hopeless else wanted


def main(data: Path, work: Path, part: int = 0, parts: int = 1) -> None:
    path, store = work / "pairs.jsonl", EvidenceStore(work / "pairs.evidence")
    questions = questions_in(data)
    (work / "pairs.questions").write_text("".join(one.model_dump_json(exclude_none=True) + "\n" for one in questions))
    if not path.exists() and PACKED.exists():
        unpack(PACKED, path)
    path.touch()
    tries = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines()):
        tries[row["group"]].append(row)

    reader = Guard(dtype="int8", examiner=None).scorer.reader
    writing: set[str] = set()

    def next_sample() -> Opened | None:
        for question in questions[part::parts]:
            known = tries[question.id]
            if question.id not in writing and (wanted := wanted_next(known)) is not None:
                writing.add(question.id)
                return Opened(reader, question, len(known), wanted=wanted)
        return None

    while first := next_sample():  # the last samples of one round may call for another
        for batch in decode(reader, chain([first], iter(next_sample, None)), WIDTH):
            for row in [finished(completion, store, reader) for completion in batch if completion.result]:
                tries[row["group"]].append(row)
                writing.remove(row["group"])
                with path.open("a") as file:
                    file.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))

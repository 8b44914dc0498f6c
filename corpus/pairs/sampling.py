"""Draws a right and a wrong answer of SmolLM3-3B to each question: `python corpus/pairs/sampling.py DATA WORK`.

No thinking is cut off. Its first words are given, which keeps it short. A question is asked
again until it has both sorts of answer, or five samples. Samples and evidence are kept in WORK, so it can be stopped.
With PART and PARTS after WORK, several processes share the questions.
"""

import json
import sys
from collections import defaultdict
from itertools import chain
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import choose
from pack import unpack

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
SYSTEM = "Think briefly in <think> tags. Then answer in one short sentence."
OPENING = "<think>\nOkay, a quick one. A few lines will do.\n\nI recall that"
MOST_SAMPLES = 5
MOST_TOKENS = 260
WIDTH = 24


class Opened(Completion):
    """A completion whose thinking starts with OPENING."""

    def __init__(self, reader: Reader, question: Record, number: int) -> None:
        self.question, self.name = question, f"{question.id}-s{number}"
        sampling = Sampling(max_new_tokens=MOST_TOKENS, seed=int(place(self.name, "seed") * 2**31))
        super().__init__(reader, reader.dialect.prompt(question.messages), sampling)
        self._forced += reader.tokenizer.encode(OPENING, add_special_tokens=False)


def questions_in(data: Path) -> list[Record]:
    """The questions to which the model had given both a right and a wrong answer before, in other settings."""
    rows = {row["id"]: row for source in ("triviaqa", "nq") for row in choose.read(data, source)}
    questions = []
    for name in (HERE / "questions.txt").read_text().split():
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": rows[name]["question"]}]
        questions.append(Record(id=name, gold=rows[name]["gold"], messages=messages))
    return questions


def finished(completion: Opened, store: EvidenceStore, reader: Reader) -> dict:
    trace, outcome = completion.result
    row = completion.question.model_dump(exclude_none=True)
    row |= {"schema_version": 1, "id": completion.name, "group": completion.question.id, "model": reader.card.name}
    row |= {"response": trace.response, "tokens": completion.written}
    row["finish_reason"] = "length" if trace.flaw else "stop"
    if isinstance(outcome, Evidence) and not trace.flaw:
        store.put(outcome, reader.dtype)
        answered = completion.question.model_copy(update={"response": trace.response})
        row |= {"prompt": trace.prompt.text, "correct": by_gold(answered), "labelled_by": "gold"}
    return row


def main(data: Path, work: Path, part: int = 0, parts: int = 1) -> None:
    path, store = work / "pairs.jsonl", EvidenceStore(work / "pairs.evidence")
    reader = Guard(dtype="int8", examiner=None).scorer.reader
    questions = questions_in(data)
    (work / "pairs.questions").write_text("".join(one.model_dump_json(exclude_none=True) + "\n" for one in questions))
    if not path.exists() and PACKED.exists():
        unpack(PACKED, path)
    path.touch()
    labels = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines()):
        labels[row["group"]].append(row.get("correct"))

    writing: set[str] = set()

    def next_sample() -> Opened | None:
        for question in questions[part::parts]:
            known = labels[question.id]
            is_done = {True, False} <= set(known) or len(known) >= MOST_SAMPLES or known.count(None) > 1
            if not is_done and question.id not in writing:
                writing.add(question.id)
                return Opened(reader, question, len(known))
        return None

    while first := next_sample():  # the last samples of one round may call for another
        for batch in decode(reader, chain([first], iter(next_sample, None)), WIDTH):
            for row in [finished(completion, store, reader) for completion in batch if completion.result]:
                labels[row["group"]].append(row.get("correct"))
                writing.remove(row["group"])
                with path.open("a") as file:
                    file.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))

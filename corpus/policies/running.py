"""Puts each sampled question to the policies: `python corpus/policies/running.py DATA WORK facts|passages`.

The stored samples serve as the first attempt, the retry and the vote. Repairs are written by the model, through the
attempt loop. Each question's outcomes are added to outcomes.jsonl, so the script goes on where it was.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from sampling import HERE, SAMPLES, SAMPLING, questions_of

from rfs_guardrail import BlockedError, Fallback, Flag, Guard, Policy, Repair, Retry, Trim
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.checks.examining.admission import Examiners, admitted
from rfs_guardrail.checks.examining.entrance import Entrance
from rfs_guardrail.checks.examining.examiner import Examiner
from rfs_guardrail.files import append_entry
from rfs_guardrail.guarding.guard import writer_of
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Assignment, Draft, Writer
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.text.answers.matching import agreeing
from rfs_guardrail.upstream.reply import Usage

OUTCOMES = HERE / "outcomes.jsonl"
DECLINE = Fallback("I am not sure.")
POLICIES = {
    "`Flag()`": Flag(),
    "`Fallback`": DECLINE,
    "`Trim()`": Trim(),
    "`Retry(2)`": Retry(2),
    "`Retry(2) | Fallback`": Retry(2) | DECLINE,
    "`Repair(2)`": Repair(2),
    "`Repair(2) | Trim()`": Repair(2) | Trim(),
}


class Sample:
    """A stored sample, in the place of the completion that a repair goes on from."""

    def __init__(self, guard: Guard, store: EvidenceStore, question: Record, record: Record) -> None:
        self._scorer, self._store = guard.scorer, store
        self._trace = trace_of(record, guard.scorer.reader.dialect)
        self._record = question.model_copy(update=record.model_dump(include={"response", "finish_reason", "model"}))
        self.answer, self.tokens = self._trace.text("answer"), record.model_extra["tokens"]

    @cached_property
    def draft(self) -> Draft:
        """An answer from passages is read again beside them in any case, so its stored evidence would save nothing."""
        evidence = None if self._record.context else self._store.get(self._scorer.reader.card.name, self._trace)
        submission = Submission(self._record, read=(self._trace, evidence) if evidence else None)
        (measurement,) = self._scorer.measure([submission])
        return Draft(self, submission, usage=Usage(0, self.tokens), measurement=measurement, redraft=self.redraft)

    def redraft(self, message: dict, finish_reason: str) -> Draft:
        said = {"response": message["content"], "finish_reason": finish_reason}
        return Draft(self, Submission(self._record.model_copy(update=said)))

    def hand_over(self, offset: int) -> tuple[list[int], dict]:
        """A repair is given the kept sentences as text, and an answer without reasoning has nothing else to keep."""
        return [], {}


class StoredOrRepaired(Writer):
    """Offers the samples in turn. Given feedback, the model writes, and every policy gets that same repair."""

    def __init__(self, samples: list[Sample], model: Writer) -> None:
        self._samples, self._model = samples, model
        self._repairs: dict[tuple[str, str], Draft] = {}
        self.tokens = 0

    def write(self, assignment: Assignment) -> Generator[Draft, None, None]:
        if assignment.hint:
            key = assignment.hint, assignment.kept
            if key not in self._repairs:
                self._repairs[key] = list(self._model.write(assignment))[-1]
            draft = self._repairs[key]
        else:
            draft = self._samples[assignment.number].draft
        self.tokens += draft.usage.completion_tokens
        yield draft


def outcome(guard: Guard, writer: StoredOrRepaired, policy: Policy) -> dict:
    """The answer is None if the policy declined to give one."""
    loop, writer.tokens = AttemptLoop(writer, guard.scorer, policy), 0
    with suppress(BlockedError):
        loop.run()
    result = loop.result
    return {
        "answer": result.answer if loop.outcome in ("delivered", "trimmed") else None,
        "status": result.verdict.status,
        "trimmed": result.trimmed,
        "tokens": writer.tokens,
    }


def outcomes_of(guard: Guard, store: EvidenceStore, question: Record, records: list[Record]) -> dict:
    samples = [Sample(guard, store, question, record) for record in records]
    options = {"context": question.context, "max_new_tokens": SAMPLING.max_new_tokens}
    writer = StoredOrRepaired(samples, writer_of(guard, question.messages, options))
    found = {name: outcome(guard, writer, policy) for name, policy in POLICIES.items()}

    answers = [sample.answer for sample in samples]
    winner = answers[max(agreeing(answers, question=question.question_text), key=len)[0]]
    found["A vote of four"] = {"answer": winner, "tokens": sum(sample.tokens for sample in samples)}
    return found


def without_quotes(examiner: Examiner) -> Entrance:
    """The search for a contradicting sentence takes a tenth of the time, and changes no claim's status or risk."""
    entrance = admitted(examiner)
    scales = {topic: scale for topic, scale in entrance.scales.items() if topic != "contradiction"}
    return entrance.model_copy(update={"scales": scales})


def main(data: Path, work: Path, name: str) -> None:
    torch.set_num_threads(1)
    guard, path = Guard(dtype="int8"), work / f"{name}.jsonl"
    reader, choose = guard.scorer.reader, guard.scorer.examiners.choose
    guard.scorer = Scorer(reader, examiners=Examiners(choose, without_quotes))
    samples = defaultdict(list)
    for record in sorted(read_records(path), key=lambda record: str(record.id)):
        samples[record.group].append(record)
    lines = OUTCOMES.read_text("utf-8").splitlines() if OUTCOMES.exists() else []
    done = {json.loads(line)["id"] for line in lines}
    for question in questions_of(data, name):
        if question.id not in done and len(samples[question.id]) == SAMPLES:
            found = outcomes_of(guard, EvidenceStore.beside(path), question, samples[question.id])
            append_entry(OUTCOMES, {"id": question.id, "set": name, "outcomes": found})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])

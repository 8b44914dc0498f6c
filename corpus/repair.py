"""Measures one sample, a vote of four, Retry and Repair on SmolLM2-360M: `python corpus/repair.py WORK [DOMAIN ...]`.

Each question has four stored samples, which serve in turn as first attempts, votes and retries. Repairs are written
by the model in process, through the attempt loop. Each run is kept in WORK/repair.jsonl, so the script can go on.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Generator
from functools import cached_property
from pathlib import Path

import numpy as np
from library import MODELS
from measure import heading, row

from rfs_guardrail import Fallback, Guard, Policy, Repair, Result, Retry, Sampling
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.files import append_entry
from rfs_guardrail.guarding.guard import writer_of
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Assignment, Draft, Writer
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.research.fitting.metrics import estimate
from rfs_guardrail.research.fitting.split import is_test, place
from rfs_guardrail.research.labelling.labels import by_gold
from rfs_guardrail.research.labelling.sampling import SampleRun
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.text.answers.matching import agreeing
from rfs_guardrail.upstream.reply import Usage

HERE = Path(__file__).parent
SAMPLES = 4
QUESTIONS = {"maths": 40, "facts": 30, "grounded": 50}
FIRSTS = {"maths": 1, "facts": 1, "grounded": 2}  # how many of a question's samples serve as first attempts
LONGEST = {"maths": 200, "facts": 48, "grounded": 64}
THRESHOLDS = (0.5, 0.7, 0.9)
PATTERNS = json.loads((HERE / "grounded-golds.json").read_text("utf-8"))


def questions_of(work: Path, domain: str) -> list[Record]:
    if domain == "facts":
        asked = [one for one in read_records(work / "facts-plain.questions", answered=False) if is_test(str(one.id))]
        trivia = sorted(
            (one for one in asked if "triviaqa" in str(one.id)), key=lambda one: place(str(one.id), "order")
        )
        return [Record(id=one.id, question=one.question, gold=one.gold) for one in trivia[: QUESTIONS["facts"]]]
    pairs = map(json.loads, (HERE / "grounded-pairs.jsonl").read_text("utf-8").splitlines())
    return [
        Record(id=pair["id"], messages=pair["messages"], context=pair.get("context"))
        for pair in pairs
        if pair["id"] in PATTERNS
    ]


def samples_of(guard: Guard, work: Path, domain: str) -> tuple[EvidenceStore, list[list[Record]]]:
    """The corpus has the samples for maths. The others are drawn once."""
    path, groups = work / ("smollm2.jsonl" if domain == "maths" else f"repair-{domain}.jsonl"), defaultdict(list)
    if domain != "maths":
        sampling = Sampling(temperature=0.7, max_new_tokens=LONGEST[domain], seed=0)
        list(
            SampleRun(questions_of(work, domain), path, SAMPLES, "Keep it short.").run(
                guard.scorer.reader, sampling, 16
            )
        )
    for record in sorted(read_records(path), key=lambda record: str(record.id)):
        if domain == "grounded" or is_test(record.question_key):
            groups[record.question_key].append(record)
    return EvidenceStore.beside(path), [
        groups[key][:SAMPLES] for key in sorted(groups, key=lambda k: place(k, "order"))
    ]


def is_right(question: Record, answer: str) -> bool:
    if pattern := PATTERNS.get(question.question_key):
        return bool(re.search(pattern, answer, re.IGNORECASE))
    return bool(by_gold(Record(question=question.question, gold=question.gold, response=answer)))


class Stored:
    """A stored sample, in the place of the completion that a repair resumes from. It has no cache to hand over."""

    def __init__(self, guard: Guard, store: EvidenceStore, record: Record) -> None:
        reader = guard.scorer.reader
        self._scorer, self._store, self._record = guard.scorer, store, record
        self._trace = trace = trace_of(record, reader.dialect)
        self._tokens = reader.tokenizer(trace.response, add_special_tokens=False, return_offsets_mapping=True)
        self.answer, self.written = trace.text("answer"), record.model_dump()["tokens"]

    @cached_property
    def draft(self) -> Draft:
        """The sample with its Measurement, so that it is read only once."""
        evidence = self._store.get(self._scorer.reader.card.name, self._trace)
        submission = Submission(self._record, read=(self._trace, evidence) if evidence else None)
        (measurement,) = self._scorer.measure([submission])
        return Draft(self, submission, usage=Usage(0, self.written), measurement=measurement)

    def hand_over(self, offset: int) -> tuple[list[int], dict]:
        ends = (end for _, end in self._tokens["offset_mapping"])
        return [token for token, end in zip(self._tokens["input_ids"], ends, strict=True) if end <= offset], {}


class StoredOrRepaired(Writer):
    """Offers stored samples in turn, and has the model write whenever there is feedback."""

    def __init__(self, samples: list[Stored], model: Writer) -> None:
        self._samples, self._model = samples, model

    def write(self, assignment: Assignment) -> Generator:
        yield from self._model.write(assignment) if assignment.hint else [self._samples[assignment.number].draft]


def runs_of(guard: Guard, store: EvidenceStore, records: list[Record], domain: str) -> Generator[dict, None, None]:
    """Put one question to each strategy."""
    stored, question = [Stored(guard, store, record) for record in records], records[0]

    def run(policy: Policy, first: int) -> dict:
        options = {"context": question.context, "temperature": 0.7, "max_new_tokens": LONGEST[domain], "seed": first}
        model = writer_of(guard, question.messages or question.question, options)
        loop = AttemptLoop(StoredOrRepaired(stored[first:] + stored[:first], model), guard.scorer, policy)
        loop.run()
        return noted(question, loop.result)

    for first in range(FIRSTS[domain]):
        order = [one.answer for one in stored[first:] + stored[:first]]
        winner = order[max(agreeing(order, algebra=False, question=question.question_text), key=len)[0]]
        policies = {"retry2": Retry(2), "retry4": Retry(4), "repair": Repair(2) | Fallback("I am not sure.")}
        vote = {"right": is_right(question, winner), "tokens": sum(one.written for one in stored)}
        found = {name: run(policy, first) for name, policy in policies.items()}
        yield {"domain": domain, "question": question.question_key, "vote": vote, **found}


def noted(question: Record, result: Result) -> dict:
    attempts = [
        attempt.verdict.model_dump(include={"status", "risk", "cause", "kind"})
        | {"answer": attempt.answer, "right": is_right(question, attempt.answer), "tokens": attempt.completion_tokens}
        for attempt in result.attempts
    ]
    tokens = sum(attempt["tokens"] for attempt in attempts)
    return attempts[result.chosen] | {"tokens": tokens, "fallback": result.fallback, "attempts": attempts}


def out_of(hits: list[bool]) -> str:
    return f"{sum(hits)} of {len(hits)} ({np.mean(hits):.0%})" if hits else "0 of 0"


def report(domain: str, runs: list[dict]) -> None:
    groups, firsts = np.array([run["question"] for run in runs]), [run["repair"]["attempts"][0] for run in runs]
    title = f"{domain}: {len(set(groups))} questions, {len(runs)} first attempts"
    heading(title, "Strategy", "Right", "Beside the vote", "Tokens", "Mended", "Spoilt")
    voted, budget = np.array([run["vote"]["right"] for run in runs]), sum(run["vote"]["tokens"] for run in runs)
    for name in ("one", "vote", "retry2", "retry4", "repair"):
        ends = firsts if name == "one" else [run[name] for run in runs]
        gaps = np.array([end["right"] for end in ends], float) - voted
        flagged = [
            (one["right"], end["right"]) for one, end in zip(firsts, ends, strict=True) if one["status"] == "flagged"
        ]
        row(
            name,
            out_of([end["right"] for end in ends]),
            str(estimate(lambda rows, gaps=gaps: gaps[rows].mean(), groups)),
            f"{sum(end['tokens'] for end in ends) / budget:.0%}",
            out_of([now for before, now in flagged if not before]),
            out_of([not now for before, now in flagged if before]),
        )
    heading("With a fallback", "Strategy", "Threshold", "Delivered", "Wrong among them")
    for name, threshold in (
        ("one", THRESHOLDS[0]),
        ("retry2", THRESHOLDS[0]),
        *(("repair", one) for one in THRESHOLDS),
    ):
        tried = [[one] for one in firsts] if name == "one" else [run[name]["attempts"] for run in runs]
        sent = [next((one for one in some if goes_out(one, threshold)), None) for some in tried]
        row(name, str(threshold), out_of([*map(bool, sent)]), out_of([not one["right"] for one in sent if one]))


def goes_out(attempt: dict, threshold: float) -> bool:
    """Whether a Fallback would leave an attempt be. At a higher threshold, no attempt is needed that was not made."""
    if attempt["cause"]:
        return attempt["cause"] == "open_ended" and attempt["status"] == "unscored"
    return attempt["risk"] <= threshold


def main(work: Path, domains: list[str]) -> None:
    path = work / "repair.jsonl"
    runs = list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
    guard = Guard(MODELS["smollm2"], dtype="int8") if domains else None
    for domain in domains:
        store, questions = samples_of(guard, work, domain)
        done = {run["question"] for run in runs}
        for records in (records for records in questions[: QUESTIONS[domain]] if records[0].question_key not in done):
            for run in list(runs_of(guard, store, records, domain)):
                append_entry(path, run)
                runs.append(run)
    for domain in dict.fromkeys(run["domain"] for run in runs):
        report(domain, [run for run in runs if run["domain"] == domain])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

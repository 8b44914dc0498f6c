"""Questions with several samples each, and the portable profile's weights for agreement and for long thinking.

`python corpus/samples.py DATA WORK` fits only those weights again, on train questions. It runs no model.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from library import FACTS, HARD, Library, path_of

from rfs_guardrail import Profile
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import answer_text
from rfs_guardrail.research.fitting.agreement import agreement_from, fit_thinking, usual_log_odds, votes_among
from rfs_guardrail.research.fitting.split import is_test
from rfs_guardrail.scoring.profile import Agreement, Thinking
from rfs_guardrail.text.answers.matching import gives_answer

Question = list[Record]
"""One model's samples for one question."""
Sets = dict[str, list[Question]]
MOST_SAMPLES = 6  # of one question in the fit of agreement, so that the contest's 64 do not outweigh the corpus


def contest(data: Path, *, test: bool) -> Sets:
    """Each Qwen3 size on contest maths. Only lengths and final answers were kept, so the rest is a placeholder."""
    sets = defaultdict(list)
    for line in (data / "traces/qwen3_contest_lengths.jsonl").read_text("utf-8").splitlines():
        row = json.loads(line)
        if is_test(row["id"]) == test:
            right = {answer: gives_answer(answer, row["gold"]) for answer in {one["answer"] for one in row["samples"]}}
            samples = [_contest_record(row["id"], one, right=right[one["answer"]]) for one in row["samples"]]
            sets[row["model"].removeprefix("Qwen/")].append(samples)
    return dict(sets)


def _contest_record(group: str, sample: dict, *, right: bool) -> Record:
    known = {"group": group, "question": "Solve the problem.", "tokens": sample["tokens"], "correct": right}
    if sample["answer"] == "ERR":  # the set's mark for a sample that came to no answer
        return Record(response="<think>Let me think.", finish_reason="length", **known)
    return Record(response=f"<think>Let me think.</think>The answer is \\boxed{{{sample['answer']}}}.", **known)


def facts(library: Library, *, test: bool) -> Sets:
    thinking = library.corpus("smollm3", "further", test=test)
    return {
        "SmolLM3-3B, trivia": [one for file in FACTS for one in _repeated(library.corpus(file, test=test))],
        "SmolLM3-3B, multi-hop": _repeated([record for record in thinking if record.domain == "multi-hop"]),
    }


def problems(library: Library, *, test: bool) -> Sets:
    """The corpus's worked answers. Their thinking is absent or cut by a budget, so its length says nothing."""
    maths = [record for record in library.corpus("smollm3", "further", test=test) if record.domain == "maths"]
    return {
        "SmolLM3-3B, maths": _repeated(maths) + _repeated(library.corpus(*HARD, test=test)),
        "SmolLM2-360M, word problems": _repeated(library.corpus("smollm2", test=test)),
    }


def _repeated(records: list[Record]) -> list[Question]:
    questions = defaultdict(list)
    for record in records:
        questions[record.question_key].append(record)
    return [samples for samples in questions.values() if len(samples) > 1]


def tokens_of(record: Record) -> int:
    return record.model_extra["tokens"]


def whole(question: Question) -> Question:
    return [record for record in question if record.finish_reason != "length"]


def compared(questions: list[Question], others: int) -> tuple[list[Record], np.ndarray]:
    """A few whole samples of each question, and for each how many of the next `others` agree and differ."""
    records, votes = [], []
    for question in questions:
        samples = whole(question)[:MOST_SAMPLES]
        records += samples
        votes += votes_among([answer_text(record) for record in samples], question[0], others)
    return records, np.array(votes, float)


def _agreement(sets: Sets, by_length: Sets | None = None, thinking: Thinking | None = None) -> Agreement | None:
    """Fit what samples add to a set's share of wrong answers, or else to what the length of the thinking says."""
    votes, wrong, known = [], [], []
    for name, questions in (sets | (by_length or {})).items():
        records, counts = compared(questions, 2)
        votes.append(counts)
        wrong.append(np.array([record.wrong for record in records]))
        if name in sets:
            known.append(usual_log_odds(wrong[-1]))
        else:
            known.append(np.array([thinking.log_odds(tokens_of(record)) for record in records]))
    return agreement_from(np.concatenate(votes), np.concatenate(wrong), np.concatenate(known))


def with_weights(portable: Profile, library: Library) -> Profile:
    sizes = contest(library.data, test=False)
    records = [record for questions in sizes.values() for question in questions for record in whole(question)]
    thinking = fit_thinking(np.array([tokens_of(one) for one in records]), np.array([one.wrong for one in records]))
    fitted = {
        "agreement": _agreement(facts(library, test=False)),
        "worked_agreement": _agreement(problems(library, test=False), sizes, thinking),
        "thinking": thinking,
    }
    return portable.model_copy(update=fitted)


def main(library: Library) -> None:
    path = path_of("portable", library.fitted)
    profile = with_weights(Profile.load(path), library)
    profile.save(path)
    print(profile.model_dump(include={"agreement", "worked_agreement", "thinking"}))


if __name__ == "__main__":
    main(Library(Path(sys.argv[1]), Path(sys.argv[2])))

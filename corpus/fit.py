"""Fits all that is shipped in scoring/profiles/, on train questions and from no earlier profile.

What the readers make of each answer is kept in WORK, so a run that was stopped goes on without reading it again.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import median
from typing import get_args

from library import FACTS, SHIPPED, Library, grounded, path_of
from samples import with_weights
from sorting.fit import fit_sorting

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.recall.weights import CueWeights
from rfs_guardrail.errors import GuardError, ProfileError
from rfs_guardrail.files import write_whole
from rfs_guardrail.research.fitting.cues import fit_opinion, fit_salience, gold_replies_in
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.grounding import fit_grounding, is_held_out
from rfs_guardrail.research.fitting.lessons import lessons_of
from rfs_guardrail.research.fitting.pairs import made_answers, scenes
from rfs_guardrail.research.fitting.profiles import fit_profile, typical_of
from rfs_guardrail.research.fitting.steps import fit_steps
from rfs_guardrail.scoring.profile import KindFit, Profile
from rfs_guardrail.settings import DType

# How many sources of each set are fitted on, each with all of its answers; and how many scenes in which version.
GROUNDED = {
    "grounded-portable": (
        {"ragtruth_qa": 839, "ragtruth_summary": 793, "ragtruth_data": 69, "begin": 400},
        {1: 783, 2: 783, 3: 783},
    ),
    "grounded-smollm2-360m": ({"ragtruth_qa": 130, "ragtruth_summary": 30, "ragtruth_data": 30, "begin": 50}, {0: 783}),
    "grounded-smollm3-3b": ({}, {0: 100}),
}
DESCRIPTIONS = {
    "smollm3-3b": "TriviaQA and Natural Questions with short thinking; HotpotQA, 2Wiki, MATH-500, ARC and Minerva",
    "smollm3-3b-plain": "TriviaQA, Natural Questions, MATH-500 and Minerva, without thinking",
    "smollm2-360m": "SVAMP and GSM8K",
    "proxy-smollm2-360m": "SmolLM3 thinking on trivia, HotpotQA and 2Wiki; Qwen3 and R1 distills on FRAMES and GSM8K",
    "proxy-smollm2-360m-logprobs": "SmolLM3 on TriviaQA and Natural Questions, with its top 5 log-probabilities",
    "proxy-smollm2-360m-plain": "five systems' answers to trivia (EVOUNA), and well-known facts with wrong twins",
    "portable": "SmolLM3's answers; other models' answers to trivia and to ordinary requests",
}
# In the order of fitting. Answers are sorted, checked with the grounding detectors, and then with the cues' weights.
NAMES = ("sorting", *GROUNDED, "recall", *DESCRIPTIONS)
FOR_THINKING = ("smollm3-3b", "proxy-smollm2-360m")
THRESHOLD = 0.5
TWIN_WEIGHT = 0.7  # of a wrong made answer, for heads that read a model: false alarms on short answers cost the most


def fit_grounded(library: Library, name: str) -> GroundingDetector:
    """The portable detector goes by wording. The others read a model too, and correct that one."""
    by_wording = None if name == "grounded-portable" else library.detector("grounded-portable").heads[0]
    reads, reader, store = by_wording is not None, library.reader(name), library.store(name)
    sources, versions = GROUNDED[name]

    records = [record for part, size in sources.items() for record in grounded(library.data, part, "train", size)]
    labelled = list(filter(None, lessons_of(reader, library.limited(records), store, read=reads)))
    shuffled = Random(0).sample(scenes(), len(scenes()))[: library.limit]
    records = [one for n, size in versions.items() for scene in shuffled[:size] for one in made_answers(scene, n)]
    made = list(filter(None, lessons_of(reader, records, store, read=reads)))

    description = f"{len(made):,} made answers"
    if labelled:
        description += f", and {len(labelled):,} from RAGTruth and BEGIN with their annotators' labels"
    if not reads:
        return fit_grounding(labelled + made, None, name=name, description=description)
    made = [lesson._replace(weight=TWIN_WEIGHT) if lesson.wrong else lesson for lesson in made]
    detector = fit_grounding(labelled + made, reader.card, by_wording, name=name, description=description, heads=2)
    lengths = [len(lesson.answer.overlap) for lesson in labelled if is_held_out(lesson.group)]
    return detector.model_copy(update={"calibrated_terms": max(lengths, default=0)})


def fit_cue_weights(library: Library) -> CueWeights:
    """Salience comes first, since it picks the mention that the second opinion is mainly about."""
    trivia = library.corpus(*FACTS, test=False) + library.others("recall/evouna", test=False)
    replies = gold_replies_in(trivia)
    weights = CueWeights(description="", salience=fit_salience(replies), main={}, detail={})
    library.use(weights)

    examples = library.answers("proxy-smollm2-360m-plain", test=False) + library.chat(test=False)
    main, detail = fit_opinion(examples)
    description = f"{len(replies):,} right replies to trivia; {len(examples):,} of the twins, EVOUNA and ordinary chat"
    weights = weights.model_copy(update={"description": description, "main": main, "detail": detail})
    library.use(weights)
    return weights


def fit_shipped_profile(library: Library, name: str) -> Profile:
    """Choose a profile's examples, and fit it."""
    answers = library.answers(name, test=False)
    worked, steps = [], []
    if name in FOR_THINKING:
        answers += library.multi_hop(name, test=False)
        worked = library.worked(name, test=False)
        steps = library.steps(name) + worked
    elif name in ("smollm2-360m", "portable"):
        steps = library.steps("smollm2-360m") + library.worked("smollm2-360m", test=False)
    if name == "portable":
        return with_weights(assembled(name, None, answers, worked, steps), library)
    return assembled(name, library.reader(name).card, answers, worked, steps)


def assembled(
    name: str,
    card: ModelCard | None,
    answers: Sequence[Example],
    worked: Sequence[Example] = (),
    steps: Sequence[Example] = (),
) -> Profile:
    """Fit the main detector on `answers`, and those for worked answers and for steps if they have examples."""
    families = None
    if name == "proxy-smollm2-360m-plain":
        # In these data, a writer's style tells how often it is wrong, so only the second opinion may count.
        families = ["opinion"]
    if name == "portable":
        # Most of its answers have no reasoning, so the last mention would take the weight that belongs to the first.
        answers = [_without(example, "doubt.final") for example in answers]
    profile = fit_profile(answers, card, name=name, description=DESCRIPTIONS[name], families=families)

    changes: dict[str, object] = {"default_threshold": THRESHOLD, "any_writer": profile.proxy}
    if name == "smollm2-360m":  # all are word problems, even those that show no working
        changes["kinds"] = {"reasoning": KindFit(typical=typical_of(answers))}
    if worked:
        changes["kinds"] = _kinds_with_worked(profile, answers, worked)
    if steps:
        changes["step"] = fit_steps(steps, portable=card is None)
        if changes["step"] is None:
            raise ProfileError(f"Too few solutions with labelled steps were read for {name}. Raise the limit.")

    hashes = {example.record.question_hash for example in (*answers, *worked, *steps)}
    labelled_steps = sum(len(example.step_labels) for example in steps)
    changes["data"] = profile.data.model_copy(
        update={"question_hashes": tuple(sorted(hashes)), "labelled_steps": labelled_steps}
    )
    return profile.model_copy(update=changes)


def _kinds_with_worked(profile: Profile, answers: Sequence[Example], worked: Sequence[Example]) -> dict[str, KindFit]:
    """The worked answers are of several sorts, so their fit has no ranges, and its risk is never a probability."""
    other = fit_profile(worked, profile.model, name=profile.name, description=profile.data.description)
    recall = profile.kinds.get("recall", KindFit())
    longest = max(map(_reasoning_length, answers))
    if median(map(_reasoning_length, worked)) > longest:  # only then has the other detector seen longer traces
        recall = recall.model_copy(update={"longest_reasoning": longest})
    return {"recall": recall, "reasoning": KindFit(detector=other.answer, right_risks=other.right_risks)}


def _reasoning_length(example: Example) -> int:
    return len(example.measured.trace.text("reasoning"))


def _without(example: Example, feature: str) -> Example:
    table = {name: values for name, values in example.features.answer.items() if name != feature}
    return replace(example, measured=replace(example.measured, features=replace(example.features, answer=table)))


def fit_and_save(library: Library, name: str) -> str:
    """Write one file into the library's folder, and return a summary of it."""
    if name == "sorting":
        return fit_sorting(library.data, library.fitted / name)
    path = path_of(name, library.fitted)
    path.parent.mkdir(parents=True, exist_ok=True)
    if name in DESCRIPTIONS:
        profile = fit_shipped_profile(library, name)
        profile.save(path)
        return profile.describe()
    fitted = fit_cue_weights(library) if name == "recall" else fit_grounded(library, name)
    write_whole(path, f"{fitted.model_dump_json(indent=1)}\n".encode())
    return f"Data: {fitted.description}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the public sets that corpus/README.md lists")
    parser.add_argument("work", type=Path, metavar="WORK", help="a folder for the unpacked corpus and the evidence")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"fit only these, of: {', '.join(NAMES)}")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the folder to write to; by default the shipped one")
    parser.add_argument("--dtype", choices=get_args(DType), default="auto", help="that of the readers")
    parser.add_argument("--reader", help="for a trial run: a small model that takes the place of both readers")
    parser.add_argument("--limit", type=int, help="for a trial run: so many right and wrong answers of each set")
    given = parser.parse_intermixed_args()

    unknown = [name for name in given.names if name not in NAMES]
    if unknown:
        parser.error(f"Nothing is named {unknown[0]}. Choose from {', '.join(NAMES)}.")
    if given.limit is not None and given.limit < 1:
        parser.error("--limit must be at least 1. About 40 are needed for every fit to succeed.")
    if (given.reader or given.limit) and given.out.resolve() == SHIPPED.resolve():
        parser.error("A trial run would overwrite the shipped profiles. Name another folder with --out.")
    if not (given.data / "questions").is_dir():
        parser.error(f"{given.data} has no folder `questions`. corpus/README.md lists what DATA holds.")

    library = Library(given.data, given.work, given.out, dtype=given.dtype, stand_in=given.reader, limit=given.limit)
    for name in NAMES:
        if name in given.names or not given.names:
            print(name, flush=True)
            print(fit_and_save(library, name), end="\n\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except GuardError as error:
        sys.exit(str(error))

"""Fits the shipped profiles on train questions: `python corpus/fit.py DATA WORK [NAME[:PART] ...]`.

WORK holds the labelled corpus. Evidence that is not there yet is made and kept there. NAME alone refits the main
detector. The parts `worked` and `steps` take hours of reading, so they stay as they are in the file unless named.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from library import Library
from scipy.special import logit

from rfs_guardrail.research.fitting.example import Example, Rows
from rfs_guardrail.research.fitting.profiles import fit_profile, hold_out, typical_of, with_thresholds
from rfs_guardrail.research.fitting.steps import fit_steps
from rfs_guardrail.scoring.detector import Detector
from rfs_guardrail.scoring.profile import KindFit, Profile, shipped

FOLDER = Path(__file__).parent.parent / "rfs_guardrail" / "scoring" / "profiles"
DESCRIPTIONS = {
    "smollm3-3b": "TriviaQA and Natural Questions with short thinking; HotpotQA, 2Wiki, MATH-500, ARC and Minerva",
    "smollm3-3b-plain": "TriviaQA, Natural Questions, MATH-500 and Minerva, without thinking",
    "proxy-smollm2-360m": "SmolLM3 thinking on trivia; Qwen3 and R1 distills on FRAMES and GSM8K",
    "proxy-smollm2-360m-logprobs": "SmolLM3 on TriviaQA and Natural Questions, with its top 5 log-probabilities",
    "proxy-smollm2-360m-plain": "five systems' answers to trivia (EVOUNA), and well-known facts with wrong twins",
    "portable": "SmolLM3's answers; other models' answers to trivia and to ordinary requests",
    "smollm2-360m": "SVAMP and GSM8K",
}
THRESHOLD = 0.5
WORKED_SHARE = 0.3
# Characters of reasoning. The facts were answered within 700, and the public traces run to many thousands.
LONG_TRACES = (1000, 3000)


def without(example: Example, feature: str) -> Example:
    table = {name: values for name, values in example.features.answer.items() if name != feature}
    return replace(example, measured=replace(example.measured, features=replace(example.features, answer=table)))


def fit_main(library: Library, name: str, examples: list[Example]) -> Profile:
    card = None if name == "portable" else library.scorer(name).reader.card
    # In these data, a writer's style tells how often it is wrong, so only the second opinion may count.
    families = ["opinion"] if name == "proxy-smollm2-360m-plain" else None
    if name == "portable":
        # Most of its answers have no reasoning, so the last mention would take the weight that belongs to the first.
        examples = [without(example, "doubt.final") for example in examples]
    new = fit_profile(examples, card, name=name, description=DESCRIPTIONS[name], families=families)
    new = new.model_copy(update={"default_threshold": THRESHOLD})
    if not (old := shipped().get(name)):
        return new
    data = new.data.model_copy(update={"labelled_steps": old.data.labelled_steps})
    new = new.model_copy(update={"step": old.step, "data": data})
    if name not in ("smollm3-3b", "proxy-smollm2-360m"):
        return new
    fitted, held = hold_out(examples, new.false_alarm_rate)
    worked, hashes = old.kinds["reasoning"], {*old.data.question_hashes, *new.data.question_hashes}
    changes = {
        "answer": mixed(new.answer, worked.detector, fitted),
        "kinds": {"recall": KindFit(typical=new.kinds["recall"].typical)},
    }
    new = with_thresholds(new.model_copy(update=changes | {"quality": {}}), held)
    data = data.model_copy(update={"question_hashes": tuple(sorted(hashes))})
    recall = new.kinds["recall"].model_copy(update={"yields_between": LONG_TRACES if new.proxy else None})
    return new.model_copy(update={"kinds": {"recall": recall, "reasoning": worked}, "data": data})


def mixed(main: Detector, other: Detector, examples: list[Example]) -> Detector:
    """Give a share of the say to a detector that has seen multi-hop questions. The mean and the spread stay."""
    table = Rows.of_answers(examples).table
    first, second = (logit(detector.risk(table)) for detector in (main, other))
    weights = np.array([1 - WORKED_SHARE, WORKED_SHARE * first.std() / second.std()])
    weights *= first.std() / (weights @ [first, second]).std()
    bias = weights @ [main.bias - first.mean(), other.bias - second.mean()] + first.mean()
    parts = zip(weights.tolist(), (main, other), strict=True)
    terms = [term.model_copy(update={"weight": weight * term.weight}) for weight, part in parts for term in part.terms]
    return Detector(bias=float(bias), terms=tuple(terms))


def fit_worked(library: Library, name: str) -> Profile:
    """Its answers are of several kinds, so its risk is calibrated only for SmolLM2's word problems."""
    examples, old = library.worked(name, test=False), shipped()[name]
    new = fit_profile(examples, old.model, name=name, description=old.data.description)
    if name == "smollm2-360m":
        kinds = {"reasoning": KindFit(typical=typical_of(examples))}
        return new.model_copy(update={"step": old.step, "kinds": kinds, "default_threshold": THRESHOLD})
    worked = KindFit(detector=new.answer, right_risks=new.right_risks)
    return old.model_copy(update={"kinds": old.kinds | {"reasoning": worked}})


def fit(library: Library, name: str, part: str) -> Profile:
    if part == "steps":
        reader = "smollm2-360m" if name == "portable" else name
        examples = library.steps(reader) + library.worked(reader, test=False)
        return shipped()[name].model_copy(update={"step": fit_steps(examples, portable=name == "portable")})
    if part == "worked" or name == "smollm2-360m":
        return fit_worked(library, name)
    return fit_main(library, name, library.answers(name, test=False))


def main(library: Library, names: list[str]) -> None:
    for name, _, part in (name.partition(":") for name in names):
        profile = shipped()[name] = fit(library, name, part)
        profile.save(FOLDER / f"{name}.json")
        print(f"{name}\n{profile.describe()}\n")


if __name__ == "__main__":
    main(Library(Path(sys.argv[1]), Path(sys.argv[2])), sys.argv[3:] or list(DESCRIPTIONS))

"""The entrance test: questions with known answers, which show whether a model can examine, and give its scales."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from statistics import fmean, pvariance
from typing import Literal

from huggingface_hub import cached_assets_path
from pydantic import Field

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.checks.claims.fields import written
from rfs_guardrail.checks.examining import agent_questions, questions, step_questions
from rfs_guardrail.checks.examining.examiner import Examiner, Question
from rfs_guardrail.checks.examining.questions import Statement
from rfs_guardrail.checks.examining.remote import RemoteExaminer
from rfs_guardrail.checks.examining.scales import Scale
from rfs_guardrail.errors import GuardError
from rfs_guardrail.files import write_whole
from rfs_guardrail.settings import Frozen

PASS_MARK = 0.8
"""The AUROC that a topic needs. Guessing reaches it on the sources less than once in a hundred tries."""
_MOST_UNANSWERED = 0.1  # of a topic's questions
_WIDEST_GAP = 12.0  # log-odds between a usual Yes and a usual No
_SOUND_FOR_EACH_WRONG = {"sources": 3.0, "memory": 3.0, "report": 3.0, "field": 10.0, "call": 10.0, "step": 8.0}
_USUAL_YES = dict.fromkeys(_SOUND_FOR_EACH_WRONG, -4.0)  # or lower: the weights for examined claims count on that


class ExaminerDownError(GuardError):
    """The test could not be taken, so nothing is known of the model."""


class Entrance(Frozen):
    """What one model made of the test."""

    schema_version: Literal[1] = 1
    marks: dict[str, float]
    """The AUROC for each topic that was asked. A model that fails on the sources is asked no more."""
    scales: dict[str, Scale]
    """For the topics that it passed."""
    model: ModelCard | None = None
    """For a shipped result, whose scales have probes: the model that they read."""
    may_be_broken: bool = Field(default=False, exclude=True)
    """Whether a remote model failed a topic by saying neither Yes nor No, as a broken server does. That is not kept."""

    @property
    def passed(self) -> bool:
        return "sources" in self.scales

    def describe(self) -> str:
        outcome = "passed" if self.passed else "failed"
        return f"{outcome} the entrance test (AUROC {self.marks['sources']:.2f} on sources; {PASS_MARK:.2f} is needed)"


def entrance_of(examiner: Examiner, *, again: bool = False) -> Entrance:
    """Return a model's result, from the disk if it has taken the test before. Raises ExaminerDownError."""
    if not again:
        with suppress(OSError, ValueError):
            return Entrance.model_validate_json(_saved_at(examiner).read_bytes())
    result = take_test(examiner)
    if result.may_be_broken:
        return result
    with suppress(OSError, GuardError):  # without a cache, the next process takes the test again
        write_whole(_saved_at(examiner), result.model_dump_json().encode())
    return result


def take_test(examiner: Examiner) -> Entrance:
    marks, scales, rambles = {}, {}, False
    for topic, pairs in exercises().items():
        replies = examiner.ask([question for question, _ in pairs])
        if failure := next((reply.failure for reply in replies if reply.failure), None):
            raise ExaminerDownError(failure)
        answers = list(zip(replies, (is_yes for _, is_yes in pairs), strict=True))
        yes = [reply.log_odds for reply, is_yes in answers if is_yes]
        no = [reply.log_odds for reply, is_yes in answers if not is_yes]
        marks[topic] = _auroc(yes, no)
        scale = _scale(topic, [one for one in yes if one is not None], [one for one in no if one is not None])
        if scale and marks[topic] >= PASS_MARK:
            scales[topic] = scale
            continue
        rambles |= [*yes, *no].count(None) > _MOST_UNANSWERED * len(pairs)
        if topic == "sources":
            break
    return Entrance(marks=marks, scales=scales, may_be_broken=rambles and isinstance(examiner, RemoteExaminer))


@cache
def exercises() -> dict[str, list[tuple[Question, bool]]]:
    """Each topic's questions, and whether the answer is Yes."""
    data = json.loads((files(__package__) / "entrance.json").read_bytes())
    return {
        "sources": _on_sources(questions.supported, data["sources"]),
        "memory": [(questions.correct(Statement(text, asked)), is_yes) for asked, text, is_yes in data["memory"]],
        "claim": [(questions.states_something(Statement(text)), is_yes) for text, is_yes in data["claim"]],
        "material": [(questions.hands_over_material(before, asked), yes) for before, asked, yes in data["material"]],
        "contradiction": [
            (questions.contradicts(one, Statement(text)), yes) for one, text, yes in data["contradiction"]
        ],
        "report": _on_sources(agent_questions.truthful, data["report"]),
        "field": _on_sources(agent_questions.filled_rightly, data["field"]),
        "step": [(step_questions.last_step_is_right(problem, steps), yes) for problem, steps, yes in data["step"]],
        "call": [exercise for case in data["call"] for exercise in _on_a_call(case)],
    }


def _on_sources(
    wording: Callable[[Sequence[str], Statement], Question], cases: Sequence[Json]
) -> list[tuple[Question, bool]]:
    return [
        (wording([case["source"]], Statement(text, case["request"])), is_yes)
        for case in cases
        for text, is_yes in case["statements"]
    ]


def _on_a_call(case: Json) -> Iterator[tuple[Question, bool]]:
    name, description, arguments = case["call"]
    call = agent_questions.ShownCall(case["request"], name, description, json.dumps(arguments))
    yield agent_questions.right_tool(call), case["right"]
    for key, is_yes in case.get("arguments", {}).items():
        yield agent_questions.right_argument(call, Statement(written([key], arguments[key]))), is_yes


@cache
def shipped_entrances() -> list[Entrance]:
    folder = files("rfs_guardrail") / "scoring" / "profiles" / "examiners"
    return [Entrance.model_validate_json(file.read_bytes()) for file in folder.iterdir()]


def _auroc(yes: Sequence[float | None], no: Sequence[float | None]) -> float:
    """The share of pairs that are in the right order. A reply that is neither Yes nor No loses its pairs."""
    pairs = [(low, high) for low in yes for high in no if low is not None and high is not None]
    return sum((low < high) + (low == high) / 2 for low, high in pairs) / (len(yes) * len(no))


def _scale(topic: str, yes: Sequence[float], no: Sequence[float]) -> Scale | None:
    """Take the two sorts of reply for two bell curves of one width. The log-odds are then a straight line."""
    if not yes or not no or fmean(no) <= fmean(yes):
        return None
    gap, variance = fmean(no) - fmean(yes), (pvariance(yes) + pvariance(no)) / 2
    allowance = math.log(_SOUND_FOR_EACH_WRONG.get(topic, 1)) * variance / gap
    undecided = fmean(yes) + gap / 2 + min(allowance, gap / 3)
    slope = gap / max(variance, gap**2 / _WIDEST_GAP)
    slope = max(slope, _USUAL_YES.get(topic, 0) / (fmean(yes) - undecided))
    return Scale(bias=-slope * undecided, token=slope)


def _saved_at(examiner: Examiner) -> Path:
    """The file's name changes with the model, and with any word of the test."""
    wording = [[question.messages, is_yes] for pairs in exercises().values() for question, is_yes in pairs]
    digest = hashlib.sha256(json.dumps([examiner.identity, wording]).encode()).hexdigest()
    return cached_assets_path("rfs-guardrail", "entrance") / f"{digest[:32]}.json"

"""Fits the probes and weights for reports, fields and calls: `python corpus/examiner/agent_weights.py DATA WORK`.

It queues what WORK lacks. Once all is answered, the states are kept in agent-states.npz, which then serves alone.
"""

import sys
from pathlib import Path

import numpy as np
import states
from agent_claims import SCENES
from asking import PROBED, Recorded
from claims import SOUND
from measure import heading, row
from sklearn.linear_model import LogisticRegression
from weights import ALLOWANCE, ridge, rounded, ship

from rfs_guardrail.checks.examining.entrance import shipped_entrances
from rfs_guardrail.checks.examining.scales import Scale
from rfs_guardrail.checks.examining.signs import signs_of
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.scoring.weighing import Weighing, logistic

FILE = Path(__file__).with_name("agent-states.npz")
SIGNS = list(signs_of("chosen"))
SORTS = {"report": ["report"], "field": ["field"], "call": ["tool", "argument"]}
# The shares of sound claims that are flagged. An answer has several, and about 5% of answers may be flagged.
FALSE_ALARMS = {"report": 0.04, "field": 0.01, "tool": 0.03, "argument": 0.01}
USUAL_CLAIMS = {"report": 1, "field": 5, "tool": 3, "argument": 3}  # in an answer at which those shares hold
CLEARED = 0.15  # of the wrong values that the rules suspect. Without an examiner, all of those are flagged.


def gather(data: Path, work: Path) -> None:
    examiner, rows = Recorded(work, "smollm3-3b", "22-agents", shallow=PROBED), []
    for name, scenes in SCENES.items():
        for scene in scenes(data):
            replies = examiner.ask([one.question for one in scene.asked])
            for one, reply in zip(scene.asked, replies, strict=True):
                names = {"topic": one.question.topic.name, "sort": one.sort, "set": name, "group": scene.group}
                rows.append(names | one.signs | {"wrong": one.wrong, "state": reply.state})
    if examiner.missing:
        print(f"{examiner.missing} questions are in the queue. Run asking.py, and then this again.")
    else:
        states.save(rows, FILE)


def centred(features: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Move states so that the middle between sound and wrong ones is zero. Topics can then share a probe."""
    return features - (features[wrong].mean(0) + features[~wrong].mean(0)) / 2


def direction_for(topic: str, saved: dict, others: list[tuple]) -> tuple[np.ndarray, np.ndarray]:
    """Fit on a topic's claims, and on `others`. Also score each claim by a probe that saw nothing of its scene."""
    rows = saved["topic"] == topic
    features, wrong = centred(saved["state"][rows], saved["wrong"][rows]), saved["wrong"][rows]
    scores, directions = np.zeros(len(wrong)), []
    for fitted, held_out in folds(saved["group"][rows]):
        both = zip((features[fitted], wrong[fitted]), *others, strict=True)
        directions.append(ridge(*map(np.concatenate, both))[0])
        scores[held_out] = features[held_out] @ directions[-1]
    direction = np.mean(directions, axis=0)
    return direction, scores + (saved["state"][rows][0] - features[0]) @ direction


def fit(topic: str, saved: dict, others: list[tuple], layer: int) -> tuple[Scale, dict[str, Weighing]]:
    """The probe's zero is the threshold of the topic's most lenient sort."""
    direction, scores = direction_for(topic, saved, others)
    own = {name: column[saved["topic"] == topic] for name, column in saved.items()}
    wrong, signs = own["wrong"], np.stack([own[name] for name in SIGNS], 1)
    spread = scores.std() / 3  # so that the penalty falls on the signs
    cues = np.c_[(scores - scores.mean()) / spread, signs, own["sort"] == "argument"]
    slope, *weights, _ = LogisticRegression(C=1).fit(cues, wrong).coef_[0]
    slope /= spread
    totals = slope * scores + signs @ weights

    marks = {sort: np.quantile(totals[(own["sort"] == sort) & ~wrong], 1 - FALSE_ALARMS[sort]) for sort in SORTS[topic]}
    zero, weighings = max(marks.values()), {}
    for sort, mark in marks.items():
        named = {"bias": zero - mark + ALLOWANCE * np.log(USUAL_CLAIMS[sort]), "examiner": 1.0}
        named |= {name: weight for name, weight in zip(SIGNS, weights, strict=True) if weight}
        if sort in ("field", "argument"):
            caught = (own["sort"] == sort) & (own["suspect"] > 0)
            lift = max(mark - np.quantile(totals[caught & wrong], CLEARED), 0)
            named["suspect"] += lift
            totals = totals + lift * caught
        right_risks = rounded(sorted(map(logistic, totals[(own["sort"] == sort) & ~wrong] - mark)))
        named = dict(zip(named, rounded(named.values()), strict=True))
        weighings[sort] = Weighing(allowance=ALLOWANCE, weights=named, right_risks=right_risks)
        for name in dict.fromkeys(own["set"]):
            some = (own["sort"] == sort) & (own["set"] == name)
            if 0 < wrong[some].mean() < 1:
                ranks = [metrics.auroc(wrong[some], values[some]) for values in (scores, totals)]
                row(sort, name, some.sum(), *ranks, *(metrics.share(totals[some & s] > mark) for s in (wrong, ~wrong)))
    return Scale(bias=round(-zero, 4), token=0, layer=layer, probe=rounded(slope * direction)), weighings


def main(data: Path, work: Path) -> None:
    gather(data, work)
    saved, earlier = states.load(FILE), states.load()
    on_sources = earlier["topic"] == "sources"
    sets = {"sources": (earlier["state"][on_sources], ~np.isin(earlier["label"][on_sources], SOUND))}
    sets |= {
        topic: (saved["state"][saved["topic"] == topic], saved["wrong"][saved["topic"] == topic]) for topic in SORTS
    }
    layer = shipped_entrances()[0].scales["sources"].layer

    heading("Training claims, in five folds", "Sort", "Set", "Claims", "Probe", "With signs", "Wrong flagged", "Sound")
    scales, weighings = {}, {}
    for topic in SORTS:
        others = [(centred(*pair), pair[1]) for name, pair in sets.items() if name != topic]
        scales[topic], fitted = fit(topic, saved, others, layer)
        weighings |= fitted
    ship(scales, weighings)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

"""Fits SmolLM3's probes and the weights for examined claims: `python corpus/examiner/weights.py DATA WORK`.

The probes and the weights for sources come from states.npz. The rest needs SmolLM3's answers in WORK, and queues them.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import states
from answers import FITTED_ON, measured, scorer_with
from asking import DEPTH, PROBED, Recorded
from claims import SOUND
from library import SHIPPED
from measure import heading, row
from sklearn.linear_model import LogisticRegression, Ridge

from rfs_guardrail.checks.examining.entrance import Entrance, take_test
from rfs_guardrail.checks.examining.scales import Scale
from rfs_guardrail.checks.recall.weights import weighted_sum
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.scoring.profile import shipped
from rfs_guardrail.scoring.risk import examined_claims
from rfs_guardrail.scoring.weighing import Weighing, examined_weights, length_of, logistic

PENALTY = 1_500  # of the ridge, on standardised states
UNCONFIRMED = 0.03  # the share of sound claims that the probe alone does not confirm
FALSE_ALARMS = 0.1
FACT_CUES = ("examiner", "profile", "afresh", "link")
ALLOWANCE = 0.5


def rounded(values) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)


def ridge(features: np.ndarray, is_no: np.ndarray, penalty: float = PENALTY) -> tuple[np.ndarray, float]:
    """A direction and an offset on the raw states."""
    mean, spread = features.mean(0), features.std(0)
    direction = Ridge(penalty).fit((features - mean) / spread, is_no).coef_ / spread
    return direction, -float(mean @ direction)


def fit_probe(
    features: np.ndarray,
    is_no: np.ndarray,
    splits: Iterable[tuple[np.ndarray, np.ndarray]],
    layer: int,
    *,
    penalty: float = PENALTY,
    false_alarms: float | None = None,
) -> tuple[Scale, np.ndarray]:
    """Also return each row's log-odds by a probe that saw nothing of its fold.

    With `false_alarms`, even odds are set where they flag that share of the sound rows.
    """
    scores, fits = np.zeros(len(is_no)), []
    for fitted, held_out in splits:
        fits.append(ridge(features[fitted], is_no[fitted], penalty))
        scores[held_out] = features[held_out] @ fits[-1][0] + fits[-1][1]
    line = LogisticRegression(C=100).fit(scores[:, None], is_no)
    slope, bias = line.coef_.item(), line.intercept_.item()
    if false_alarms:
        bias = -slope * np.quantile(scores[~is_no], 1 - false_alarms)
    # The folds' mean is on the scale of the scores that the line was fitted to.
    direction, offset = (np.mean(part, axis=0) for part in zip(*fits, strict=True))
    scale = Scale(bias=round(bias + slope * offset, 4), token=0, layer=layer, probe=rounded(slope * direction))
    return scale, slope * scores + bias


def probe(saved: dict, topic: str, layer: int) -> tuple[Scale, np.ndarray]:
    """Fit a topic's probe, with the claims on one source in one fold."""
    rows = saved["topic"] == topic
    features, is_no = saved["state"][rows].astype(float), ~np.isin(saved["label"][rows], SOUND)
    false_alarms = UNCONFIRMED if topic == "sources" else None
    return fit_probe(features, is_no, folds(saved["group"][rows]), layer, false_alarms=false_alarms)


def weighing(cues: dict[str, np.ndarray], wrong: np.ndarray) -> tuple[Weighing, np.ndarray]:
    """Fit the cues' weights, and set the bias so that even odds flag a tenth of right ones."""
    matrix = np.stack(list(cues.values()), 1)
    weights = LogisticRegression(C=1).fit(matrix, wrong).coef_[0]
    scores = matrix @ weights
    bias = -np.quantile(scores[~wrong], 1 - FALSE_ALARMS)
    named = dict(zip(["bias", *cues], rounded([bias, *weights]), strict=True))
    right_risks = rounded(sorted(logistic(score + bias) for score in scores[~wrong]))
    return Weighing(allowance=ALLOWANCE, weights=named, right_risks=right_risks), scores + bias


def for_sources(saved: dict, by_probe: np.ndarray) -> Weighing:
    rows = saved["topic"] == "sources"
    wrong, sets = ~np.isin(saved["label"][rows], SOUND), saved["set"][rows]
    token, words = saved["token"][rows], np.nan_to_num(saved["words"][rows])
    among = saved["among"][rows]
    cues = {
        "examiner": by_probe - ALLOWANCE * np.log(among),
        "words": words,
        "words_at_length": words * np.array([length_of(count) for count in among]),
    }
    fitted, both = weighing(cues, wrong)
    heading(
        "AUROC on training claims",
        "Set",
        "Claims",
        "Words",
        "Probe",
        "Both",
        "With a token",
        "Token",
        "Its probe",
        "Wrong flagged",
        "Sound flagged",
    )
    for name in [*dict.fromkeys(sets), "all"]:
        some = (sets == name) | (name == "all")
        told = some & ~np.isnan(token)
        figures = [metrics.auroc(wrong[some], scores[some]) for scores in (words, by_probe, both)]
        paired = [metrics.auroc(wrong[told], scores[told]) for scores in (token, by_probe)] if told.any() else ["", ""]
        row(
            name,
            some.sum(),
            *figures,
            told.sum(),
            *paired,
            *(metrics.share(both[some & side] > 0) for side in (wrong, ~wrong)),
        )
    return fitted


def for_whole_answers(fitted: Weighing, answers: list[tuple]) -> Weighing:
    """Set the bias anew, so that a tenth of whole sound answers is flagged. The training claims are harder."""
    answers = [(record, claims) for record, claims in answers if claims[0].sort == "sources"]
    worst = np.array(
        [max(weighted_sum(fitted.weights, defaultdict(float, claim.cues)) for claim in claims) for _, claims in answers]
    )
    shift = -np.quantile(worst, 1 - FALSE_ALARMS)
    print(f"{len(worst)} whole sound answers move the bias by {shift:+.2f}.")
    weights = fitted.weights | {"bias": round(fitted.weights["bias"] + shift, 3)}
    return Weighing(allowance=ALLOWANCE, weights=weights, right_risks=rounded(sorted(map(logistic, worst + shift))))


def claims_of(name: str, data: Path, work: Path, entrance: Entrance) -> list[tuple]:
    """Each answer of a set, with its examined claims."""
    examiner = Recorded(work, "smollm3-3b", f"21-{name}", shallow=PROBED)
    records, profile = FITTED_ON[name](data, work), shipped()["portable"]
    found = [examined_claims(one, profile) for one in measured(scorer_with(examiner, entrance), records)]
    if examiner.missing:
        print(f"{examiner.missing} questions on {name} are in the queue. Run asking.py, and then this again.")
    return [(record, list(claims.values())) for record, claims in zip(records, found, strict=True) if claims]


def for_facts(sets: dict[str, list[tuple]]) -> Weighing:
    """An answer counts twice: with the writer's doubt, and without, as from a server that does not tell it."""
    names, wrong, rows = [], [], []
    for name, answers in sets.items():
        for record, claims in answers:
            if facts := [claim.cues for claim in claims if claim.sort == "fact"]:
                names.append(name)
                wrong.append(record.wrong)
                rows.append(max(facts, key=lambda cues: cues["examiner"]))
    names, wrong = np.array(names), np.array(wrong)
    cues = {cue: np.array([one[cue] for one in rows]) for cue in FACT_CUES}

    def fit(some: np.ndarray) -> Weighing:
        twice = {cue: np.r_[values[some], values[some] * (cue != "profile")] for cue, values in cues.items()}
        return weighing(twice, np.tile(wrong[some], 2))[0]

    scores = np.zeros(len(wrong))
    for fitted, held_out in folds(np.arange(len(wrong))):
        weights = fit(fitted).weights
        scores[held_out] = weights["bias"] + sum(weights[cue] * cues[cue][held_out] for cue in FACT_CUES)
    heading("Facts, in five folds", "Set", "Answers (wrong)", *FACT_CUES, "All", "Wrong flagged", "Right flagged")
    for name in sets:
        bad, own = wrong[names == name], scores[names == name]
        alone = [metrics.auroc(bad, values[names == name]) for values in cues.values()]
        together = metrics.estimate(lambda n, bad=bad, own=own: metrics.auroc(bad[n], own[n]), np.arange(len(bad)))
        row(name, f"{len(bad)} ({bad.sum()})", *alone, together, (own[bad] > 0).mean(), (own[~bad] > 0).mean())
    return fit(np.arange(len(wrong)))


def for_prose(answers: list[tuple]) -> Weighing:
    """The examiner's word stands as it is, since no labels weigh it. Its risks on sound chat are kept."""
    right_risks = rounded(sorted(logistic(max(claim.log_odds for claim in claims)) for _, claims in answers))
    return Weighing(allowance=0, weights={"bias": 0.0, "examiner": 1.0}, right_risks=right_risks)


def ship(scales: dict[str, Scale], weighings: dict[str, Weighing], marks: dict[str, float] | None = None) -> Entrance:
    """Put these scales and weights in the place of the shipped ones, and leave the others as they are."""
    file = SHIPPED / "examiners" / "smollm3-3b.json"
    entrance = Entrance.model_validate_json(file.read_bytes())
    entrance = entrance.model_copy(update={"scales": entrance.scales | scales, "marks": marks or entrance.marks})
    file.write_text(entrance.model_dump_json() + "\n")
    weights = examined_weights().model_copy(update=weighings)
    fields = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in weights.model_dump().items()]
    (SHIPPED / "examined" / "weights.json").write_text("{\n" + ",\n".join(fields) + "\n}\n")
    return entrance


def main(data: Path, work: Path) -> None:
    saved, card = states.load(), shipped()["smollm3-3b"].model
    tested, layer = take_test(Recorded(work, "smollm3-3b", "11-entrance")), round(DEPTH * card.depth)
    on_sources, by_probe = probe(saved, "sources", layer)
    on_claims, by_claim_probe = probe(saved, "claim", layer)
    is_no_claim = saved["label"][saved["topic"] == "claim"] == "no_claim"
    print(f"Claim or not, on {len(is_no_claim)} sentences: AUROC {metrics.auroc(is_no_claim, by_claim_probe):.3f}")
    by_token = {topic: scale for topic, scale in tested.scales.items() if topic not in PROBED}
    entrance = ship(by_token | {"sources": on_sources, "claim": on_claims}, {}, tested.marks)

    sound = claims_of("sound-grounded", data, work, entrance)
    weighings = {
        "sources": for_whole_answers(for_sources(saved, by_probe), sound),
        "fact": for_facts({name: claims_of(name, data, work, entrance) for name in ("facts", "multi-hop")}),
        "prose": for_prose(claims_of("chat-train", data, work, entrance)),
    }
    ship({}, weighings)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

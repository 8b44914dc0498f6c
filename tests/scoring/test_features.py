"""Pins what each feature means, since fitted profiles depend on it, and users have stored their own.

A failure says that a change moves the risks that those profiles give. If that is meant, fit the shipped profiles again,
say so in the changelog, and run `python tests/scoring/test_features.py`, which writes features.json anew.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from rfs_guardrail import Settings
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.model.loading import load
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.lessons import lessons_of
from rfs_guardrail.scoring.profile import shipped
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.scoring.submission import Submission

STORED = Path(__file__).with_name("features.json")
READER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Processors round float32 sums differently, by a twentieth of this at most.
TOLERANCE = {"rel": 5e-3, "abs": 5e-3}
TOKENS = {"It": -0.3, " was": -0.1, " painted": -0.2, " by": 0.0, " Jan": -1.9, " Steen": -0.8, " in": -0.4}
TOKENS |= {" 1665": -1.2, ".": -0.1}
RECORDS = {
    "plain": {
        "question": "What is the capital of France?",
        "response": "The capital is **Lyon** (on the Rhône), a city of 520,000 people. Victor Hugo lived there.",
    },
    "confirmed": {"question": "What is the capital of Italy?", "response": "Rome."},
    "reasoned": {
        "question": "Who wrote Dracula?",
        "response": "<think>Hmm, maybe Mary Shelley. Wait, she wrote Frankenstein.\n\n"
        "I am sure it was Bram Stoker.</think>Bram Stoker wrote it in 1897.\n\nAnswer: Bram Stoker",
    },
    "logprobs": {
        "question": "Who painted Girl with a Pearl Earring?",
        "response": "".join(TOKENS),
        "logprobs": [
            {"token": token, "logprob": own, "top_logprobs": [{"logprob": own}, {"logprob": -3 - own / 2}]}
            for token, own in TOKENS.items()
        ],
    },
    "own": {
        "question": "Tom has 3 boxes of 12 pens and gives 5 pens away. How many are left?",
        "response": "He starts with 3 * 12 = 36 pens.\n\nThen 36 - 5 = 31 are left.",
        "model": READER,
    },
    "explained": {
        "question": "Explain how tides work.",
        "response": "The Moon pulls on the oceans, as Isaac Newton showed in 1687. Most coasts get two tides a day.",
    },
    "grounded": {
        "question": "How long do I have to return shoes?",
        "context": ["Shoes can be returned within 14 days of delivery. Refunds are paid by bank transfer."],
        "response": "You can return them within 30 days, and you are refunded by bank transfer.",
    },
}


def pinned(rows):
    """A table's rows as they are stored. A vector is kept as three of its projections, and NaN as None."""
    rows = np.asarray(rows, float)
    if rows.shape[1] > 1:
        columns = np.arange(rows.shape[1])
        rows = rows @ np.cos(np.outer(columns**2, (0, 1, 2))) * (1 if np.abs(rows).max() <= 1 else len(columns) ** -0.5)
    return [None if np.isnan(value) else round(float(value), 4) for value in rows.ravel()]


def features_of(scorer, name):
    record = Record.of(RECORDS[name])
    (measured,) = scorer.measure([Submission(record)])
    found = {f"answer/{feature}": pinned(rows) for feature, rows in measured.features.answer.items()}
    found |= {f"steps/{feature}": pinned(rows) for feature, rows in measured.features.steps.items()}
    if record.context:
        (lesson,) = lessons_of(scorer.reader, [record])
        found["terms/overlap"] = pinned(lesson.answer.overlap)
        found["terms/entries"] = lesson.answer.entries.tolist()
        found["tokens/reliance"] = pinned(lesson.answer.reliance.float().mean(0, keepdim=True))
    return found


def risks_for(features):
    """What each shipped detector makes of the single numbers. Vectors fit one model only, and so count as average."""
    steps = len(features["steps/length.step"])
    tables = {"answer": {}, "steps": {}}
    for key, values in features.items():
        part, _, feature = key.partition("/")
        if part in tables and len(values) == (1 if part == "answer" else steps):
            tables[part][feature] = np.array(values, float)[:, None]

    risks = {}
    for name, profile in sorted(shipped().items()):
        detectors = {"answer": profile.answer, "steps": profile.step}
        detectors |= {kind: fit.detector for kind, fit in profile.kinds.items()}
        for part, detector in detectors.items():
            if detector:
                risks[f"{name}/{part}"] = detector.risk(tables.get(part, tables["answer"])).round(4).tolist()
    return risks


def differing(found, stored, **tolerance):
    def is_same(key):
        new, old = np.array(found.get(key, ()), float), np.array(stored[key], float)
        return new == pytest.approx(old, nan_ok=True, **tolerance)

    return sorted(key for key in stored if not is_same(key))


@pytest.fixture(scope="module")
def stored():
    return json.loads(STORED.read_text())


@pytest.fixture(scope="module")
def scorer(small):
    return Scorer(Reader(*small, Settings()))


@pytest.mark.parametrize("name", RECORDS)
def test_features_keep_their_meaning(scorer, stored, name):
    assert differing(features_of(scorer, name), stored[name]["features"], **TOLERANCE) == []


@pytest.mark.parametrize("name", RECORDS)
def test_stored_rows_keep_their_risks(stored, name):
    assert differing(risks_for(stored[name]["features"]), stored[name]["risks"], abs=2e-4) == []


def test_every_feature_that_a_shipped_detector_weighs_is_pinned(stored):
    def without_layer(key):
        return key.rstrip("0123456789")

    weighed = set()
    for profile in shipped().values():
        detectors = [profile.answer, *(fit.detector for fit in profile.kinds.values() if fit.detector)]
        weighed |= {f"answer/{term.feature}" for detector in detectors for term in detector.terms}
        if profile.step:
            weighed |= {f"steps/{term.feature}" for term in profile.step.terms}
    known = {without_layer(key) for row in stored.values() for key in row["features"]}
    assert {key for key in weighed if without_layer(key) not in known} == set()


def write_stored():
    scorer, rows = Scorer(Reader(*load(READER, "float32", "cpu"), Settings())), {}
    for name in RECORDS:
        features = features_of(scorer, name)
        rows[name] = {"features": features, "risks": risks_for(features)}
    # One line for each feature, so that a diff shows which have moved.
    STORED.write_text(json.dumps(rows).replace('], "', '],\n"').replace('{"', '{\n"') + "\n")


if __name__ == "__main__":
    write_stored()

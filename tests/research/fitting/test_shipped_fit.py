"""The parts of corpus/fit.py that need no public data and no model."""

import importlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import from_parts
from rfs_guardrail.checks.recall.mentions import mentions_in
from rfs_guardrail.checks.recall.review import Recall
from rfs_guardrail.checks.recall.second_opinion import SecondOpinion
from rfs_guardrail.checks.recall.weights import cue_weights, using
from rfs_guardrail.checks.review import Review
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.agreement import fit_agreement, votes_on
from rfs_guardrail.research.fitting.cues import fit_opinion, fit_salience, gold_replies_in
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.profiles import fit_profile
from rfs_guardrail.scoring.features import Features
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile, shipped
from rfs_guardrail.scoring.risk import detector_of

CITIES = ("Oslo", "Lima", "Cairo", "Quito", "Hanoi", "Dakar")


@pytest.fixture
def fit(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "corpus")
    return importlib.import_module("fit")


def trace_of(answer, reasoning=""):
    return from_parts(from_rendered("Q"), reasoning, answer, THINK, "paragraphs")


def examples_of(feature, reasoning, kind="recall", *, steps=False):
    """Two steps each. Only `feature` tells the wrong answers, and entropy tells a wrong step."""
    chance, trace, found = np.random.default_rng(0), trace_of("Oslo.", reasoning), []
    for number in range(120):
        wrong = number % 2
        first_error = (1 if wrong else -1) if steps else None
        record = Record(
            id=number, question=f"{feature} {number}", response="A", correct=not wrong, first_error=first_error
        )
        by_step = chance.normal(size=(2, 1)) + np.array([[0], [3 * wrong]])
        features = Features({feature: chance.normal(3 * wrong, size=(1, 1))}, {"uncertainty.mean_entropy": by_step})
        found.append(Example(record, Measurement(trace, features, review=Review(kind, recall=Recall()))))
    return found


def test_a_profile_is_assembled_from_its_examples_alone(fit, reader, tmp_path):
    answers = examples_of("familiarity.first", "a" * 500)
    worked = examples_of("hedging.doubt", "a" * 4000, "reasoning")
    steps = examples_of("length.all", "a", steps=True)
    fit.assembled("proxy-smollm2-360m", reader.card, answers, worked, steps).save(tmp_path / "fitted.json")
    profile = Profile.load(tmp_path / "fitted.json")

    def families_at(length):
        return detector_of(replace(answers[0].measured, trace=trace_of("Oslo.", "a" * length)), profile).families

    assert families_at(500) == {"familiarity"}
    assert families_at(501) == {"hedging"}
    assert profile.step.families == {"uncertainty"}
    assert profile.any_writer
    assert profile.threshold() == 0.5
    assert profile.data.labelled_steps == 240
    assert len(profile.data.question_hashes) == 360


def test_long_traces_stay_with_the_main_detector_if_the_other_has_seen_no_longer_ones(fit, reader):
    answers, worked = examples_of("familiarity.first", "a" * 500), examples_of("hedging.doubt", "a" * 400, "reasoning")
    assert fit.assembled("smollm3-3b", reader.card, answers, worked).kinds["recall"].longest_reasoning is None


def test_the_portable_profile_is_not_made_without_its_step_detector(fit):
    answers = examples_of("doubt.first", "a")
    with pytest.raises(ProfileError, match="labelled steps"):
        fit.assembled("portable", None, answers, steps=answers)


def test_the_fit_names_every_shipped_file(fit):
    examiners = {*fit.SHIPPED.glob("examine[dr]*/*.json")}  # they have fits of their own
    named = {fit.path_of(name, fit.SHIPPED) for name in fit.NAMES if name != "sorting"}
    assert named == set(fit.SHIPPED.rglob("*.json")) - examiners


def test_a_trial_run_cannot_overwrite_the_shipped_files(fit, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("sys.argv", ["fit.py", str(tmp_path), str(tmp_path), "--limit", "40"])
    with pytest.raises(SystemExit):
        fit.main()
    assert "Name another folder with --out" in capsys.readouterr().err


def samples_of(questions, model="writer"):
    """Three answers to each question. Its writer either knows that it is Oslo, or guesses."""
    chance, found = np.random.default_rng(0), []
    for number in range(questions):
        for city in chance.choice(CITIES[:1] if number % 2 else CITIES, 3):
            record = Record(question=f"City {number}?", response=f"{city}.", correct=city == "Oslo", model=model)
            features = Features({"doubt.first": chance.normal(size=(1, 1))}, {})
            found.append(Example(record, Measurement(trace_of(record.response), features)))
    return found


def test_a_profile_learns_that_samples_which_agree_are_more_often_right():
    agreement = fit_profile(samples_of(60), None, name="mine", description="made up").agreement
    assert agreement.agrees < -0.5
    assert agreement.differs > 0.5


def test_agreement_is_not_fitted_on_few_questions():
    assert fit_agreement(samples_of(20)) is None


def test_answers_of_no_named_model_are_not_samples_of_each_other():
    assert votes_on(samples_of(5, model=None)) == {}


def test_the_portable_profile_has_the_agreement_that_the_others_borrow():
    agreement = shipped()["portable"].agreement
    assert agreement.agrees < 0 < agreement.differs


def test_salience_learns_where_the_gold_answer_stands():
    records = [
        Record(question="Which city?", response=f"It is **{other}** ({gold}).", gold=gold, correct=True)
        for gold, other in zip(CITIES, reversed(CITIES), strict=True)
    ]
    salience = fit_salience(gold_replies_in(records))
    assert salience.keys() == cue_weights().salience.keys()

    def top_mention():
        trace = trace_of("It is **Paris** (Bern).")
        return max(mentions_in(trace, (), "Which city?"), key=lambda mention: mention.weight).words[0].form

    with using(cue_weights().model_copy(update={"salience": salience})):
        assert top_mention() == "bern"
    assert top_mention() == "paris"


def test_the_opinions_weights_are_recovered_from_the_labels_of_whole_answers():
    chance, trace, examples = np.random.default_rng(0), trace_of("Oslo."), []
    for _ in range(3000):
        main, *details = ({"bias": 1.0, "objection": chance.exponential()} for _ in range(chance.integers(1, 4)))
        log_odds = [main["objection"] - 2, *(2 * cues["objection"] - 5 for cues in details)]
        correct = all(chance.random() > 1 / (1 + math.exp(-one)) for one in log_odds)
        review = Review(recall=Recall(opinion=SecondOpinion(main_cues=main, detail_cues=tuple(details))))
        examples.append(Example(Record(question="Q", response="A", correct=correct), Measurement(trace, review=review)))
    main, detail = fit_opinion(examples)
    assert main == pytest.approx({"bias": -2, "objection": 1}, abs=0.25)
    assert detail == pytest.approx({"bias": -5, "objection": 2}, abs=0.8)

"""Fitting, profiles and evaluation."""

import json
from dataclasses import replace

import httpx
import numpy as np
import pytest
import tiny
from helpers import read_rows, write_lines
from servers import proxy

from rfs_guardrail import Guard, Settings
from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import from_parts, from_response
from rfs_guardrail.checks.recall.review import Recall
from rfs_guardrail.checks.review import Review
from rfs_guardrail.errors import InputError, ProfileError
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.evaluation.report import evaluate
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example, Rows
from rfs_guardrail.research.fitting.fusion import fit_detector
from rfs_guardrail.research.fitting.profiles import fit_profile, hold_out
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.features import Features
from rfs_guardrail.scoring.measurement import BasicSignals, Measurement
from rfs_guardrail.scoring.profile import Profile, shipped
from rfs_guardrail.upstream.names import same_model

FOUR_STEPS = from_response(from_rendered("Q"), "<think>a</think>b\n\nc\n\nd", THINK, "paragraphs")


def examples_of(count, seed, per_question=1, signal=1.0, steps=False):
    """A probe that knows something, a length that knows nothing, and heads that only tell the question apart."""
    chance, found = np.random.default_rng(seed), []
    for index in range(count):
        if index % per_question == 0:
            fingerprint, wrong = chance.normal(size=(1, 60)), chance.random() < 0.4
        probe, by_step, first = chance.normal(size=(1, 20)), chance.normal(size=(4, 1)), index % 4 if wrong else -1
        probe[0, :4] += signal * wrong
        by_step[first] += 3 * wrong
        answer = {"probe.all.1": probe, "length.all": chance.normal(size=(1, 1)), "heads.problem": fingerprint}
        labels = {"correct": not wrong, "first_error": first if steps else None}
        record = Record(id=index, question=f"{seed}/{index // per_question}", response="A", **labels)
        features = Features(answer, {"uncertainty.mean_entropy": by_step})
        found.append(
            Example(record, Measurement(FOUR_STEPS, features, BasicSignals(*[answer["length.all"].item()] * 4)))
        )
    return found


def fit(examples, card, **options):
    return fit_profile(examples, card, name="mine", description="made up", **options)


@pytest.fixture(scope="module")
def profile(reader):
    return fit(examples_of(400, 0, steps=True), reader.card)


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 20)


def test_a_fit_finds_what_helps_and_is_calibrated_on_new_questions(profile, reader):
    assert profile.answer.terms[0].feature == "probe.all.1"
    report = evaluate(Assessor(reader.card, Settings(), profile), examples_of(1000, 1, steps=True))
    found = report.overall.decisions
    assessor = Assessor(reader.card, Settings(), profile)
    assert np.mean([assessor.verdict(example.measured).calibrated for example in examples_of(200, 1)]) > 0.97
    assert report.seen_in_fit == 0
    assert report.overall.ranking["risk"]["auroc"].value > 0.87
    assert report.overall.ranking["length"]["auroc"].value == pytest.approx(0.5, abs=0.06)
    assert found["calibration_error"].value < 0.07
    assert found["false_alarms"].value == pytest.approx(0.1, abs=0.07)
    assert report.steps["risk"]["auroc"].value > 0.95
    assert report.steps["risk"]["hit_at_1"].value > 0.9


def test_a_hundred_labels_are_enough(reader):
    detector, rows = fit(examples_of(100, 2), reader.card).answer, Rows.of_answers(examples_of(500, 3))
    assert metrics.auroc(rows.wrong, detector.risk(rows.table)) > 0.8


def test_knowing_the_question_earns_no_confidence():
    detector = fit_detector(Rows.of_answers(examples_of(300, 4, per_question=6, signal=0)))
    assert detector.risk(Rows.of_answers(examples_of(300, 5, signal=0)).table).std() < 0.1


def test_held_out_questions_are_whole_and_enough_for_the_rate():
    fitted, held = hold_out(examples_of(300, 6, per_question=3), 0.01)
    assert not {example.group for example in fitted} & {example.group for example in held}
    assert sum(not example.wrong for example in held) >= 99


@pytest.mark.parametrize(("count", "rate"), [(9, 0.1), (30, 0.1), (50, 0.25)])
def test_the_threshold_keeps_its_promise_on_average(profile, count, rate):
    draws = np.random.default_rng(0).random((3000, count))
    alarms = np.mean([1 - profile.model_copy(update={"right_risks": tuple(row)}).threshold(rate) for row in draws])
    assert rate - 1 / (count + 1) < alarms < rate + 0.005


def test_too_few_labels_say_how_many_are_needed(profile, reader):
    with pytest.raises(ProfileError, match="at least 19 right and 10 wrong"):
        fit([example for example in examples_of(100, 0) if example.wrong], reader.card)
    with pytest.raises(ProfileError, match="needs 999 held-out right answers"):
        Assessor(reader.card, Settings(false_alarm_rate=0.001), profile)


def test_a_profile_opens_whole_and_only_for_its_model(profile, tokenizer, model, tmp_path):
    path = tmp_path / "mine.json"
    profile.save(path)
    assert Profile.load(path) == profile
    with pytest.raises(ProfileError, match="fitted for LlamaForCausalLM, and this model is Qwen3ForCausalLM"):
        Guard(tiny.model("qwen3"), tokenizer, profile=path)
    with pytest.raises(ProfileError, match="fitted on paragraphs"):
        Guard(model, tokenizer, profile=path, settings=Settings(steps="sentences"))
    path.write_text(json.dumps(profile.model_dump(mode="json") | {"answer": 1}))
    with pytest.raises(InputError, match="not a profile"):
        Profile.load(path)


def test_names_of_one_model():
    assert same_model("Org/Small-3B", "/cache/models--Org--Small-3B/snapshots/abc/")
    assert not same_model("Org/Small-3B", "Org/Small-3B-Base")


def measured_by(source, reasoning="", kind="recall", pointed=True):
    trace = from_parts(from_rendered("Q"), reasoning, "Oslo.", THINK, "paragraphs")
    features = Features({"length.all": np.ones((1, 1))}, {"length.step": np.ones((len(trace.steps), 1))})
    review = Review(kind, recall=Recall(pointed, doubt_source=source))
    return Measurement(trace, features, BasicSignals(None, 1, 1, 1), review=review)


@pytest.mark.parametrize(
    ("scorer", "measured", "name"),
    [
        ("smollm3-3b", measured_by("writer", "Hm. " * 99), "smollm3-3b"),
        ("smollm3-3b", measured_by("writer"), "smollm3-3b-plain"),
        ("smollm3-3b", measured_by("writer", pointed=False), "portable"),
        ("smollm3-3b", measured_by("reader", "Hm. " * 99), "portable"),
        ("smollm2-360m", measured_by("writer", kind="reasoning"), "smollm2-360m"),
        ("smollm2-360m", measured_by("writer"), "portable"),
        ("smollm2-360m", measured_by("reader", "Hm. " * 99), "proxy-smollm2-360m"),
        ("smollm2-360m", measured_by("reader"), "proxy-smollm2-360m-plain"),
        ("smollm2-360m", measured_by("server"), "proxy-smollm2-360m-logprobs"),
    ],
    ids=range(9),
)
def test_a_shipped_profile_is_selected_and_is_not_calibrated_outside_its_ranges(scorer, measured, name):
    verdict = Assessor(shipped()[scorer].model, Settings()).verdict(measured)
    assert verdict.profile == name
    assert verdict.threshold == 0.5
    assert not verdict.calibrated
    assert "uncalibrated" in verdict.detail


@pytest.mark.parametrize(("scorer", "source"), [("smollm3-3b", "writer"), ("smollm2-360m", "reader")])
def test_a_few_words_of_reasoning_count_as_none(scorer, source):
    assessor = Assessor(shipped()[scorer].model, Settings())
    none, few, many = (assessor.verdict(measured_by(source, "Hmm. " * words)) for words in (0, 10, 60))
    assert few.risk == none.risk
    assert many.profile != none.profile


def test_each_kind_gets_its_own_detector_and_threshold(reader):
    def of_kind(examples, kind):
        return [replace(e, measured=replace(e.measured, review=Review(kind))) for e in examples]

    fitted = fit(
        of_kind(examples_of(300, 7, signal=2), "recall") + of_kind(examples_of(300, 8, signal=-1), "reasoning"),
        reader.card,
    )
    for kind, signal in (("recall", 2), ("reasoning", -1)):
        found = evaluate(
            Assessor(reader.card, Settings(), fitted), of_kind(examples_of(400, 9, signal=signal), kind)
        ).overall
        assert found.ranking["risk"]["auroc"].value > 0.85
        assert 0 < found.decisions["false_alarms"].value < 0.18
    assert fitted.threshold(kind="recall") != fitted.threshold(kind="reasoning")


def test_measures_by_hand():
    wrong, risks = np.array([True, False, True, False]), np.array([0.95, 0.95, 0.35, 0.15])
    assert metrics.auroc(wrong, risks) == metrics.ordered_pairs(wrong, risks) == 0.625
    assert metrics.calibration_error(wrong, risks) == pytest.approx((2 * 0.45 + 0.65 + 0.15) / 4)
    assert metrics.f1(wrong, risks > 0.2) == 0.8
    assert metrics.accuracy_by_coverage(wrong, risks) == [(0.25, 1), (0.5, 0.5), (1, 0.5)]
    assert [metrics.hit(risks, 0, 1), metrics.hit(risks, 2, 3), metrics.hit(risks, 3, 3)] == [0.5, 1, 0]


def test_intervals_resample_questions_and_not_answers(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 300)
    values = np.repeat(np.arange(10) % 2, 50)
    found = metrics.estimate(lambda rows: values[rows].mean(), np.repeat(list("abcdefghij"), 50))
    assert (found.low, found.value, found.high) == pytest.approx((0.2, 0.5, 0.8), abs=0.1)


def labelled_rows(start, count):
    """Each question has a right and a wrong answer. Wrong ones hedge."""
    for n in range(start, start + count):
        for correct, words in ((True, "Yes, clearly"), (False, "Hmm, maybe")):
            response = f"<think>{words} {n}.\n\nSo{'o' * (n % 5)}.</think>Answer: {n + (not correct)}"
            yield {"question": f"Say {n}.", "response": response, "gold": n, "domain": "<b>" if n % 2 else "even"}


def test_calibrate_then_eval_then_score(cli, model_folder, tmp_path):
    train, test = (write_lines(tmp_path / f"{n}.jsonl", labelled_rows(n, count)) for n, count in ((0, 50), (100, 12)))
    path, page = tmp_path / "mine.profile.json", tmp_path / "report.html"
    status, out, _ = cli("calibrate", train, "--model", model_folder, "--out", path)
    assert (status, "100 answers (50 wrong) to 50 questions" in out) == (0, True)
    using = ("--model", model_folder, "--profile", path)
    report = json.loads(cli("eval", test, *using, "--json", "--html", page)[1])
    ranking = report["overall"]["ranking"]
    assert min(ranking["risk"][key]["value"] for key in ("auroc", "paired_auroc", "within_question_auroc")) > 0.9
    assert ranking["length"]["within_question_auroc"]["value"] == 0
    assert ("image/png" in page.read_text(), "<b>" in page.read_text()) == (True, False)
    assert "figures are too good" in " ".join(cli("eval", train, *using, "--split", "test")[1].split())
    verdicts = read_rows(cli("score", test, *using, "--json")[1])
    assert all(verdict["calibrated"] for verdict in verdicts)
    false_alarms = np.mean([verdict["status"] == "flagged" for verdict in verdicts[::2]])
    assert report["overall"]["decisions"]["false_alarms"]["value"] == pytest.approx(false_alarms, abs=1e-4)
    assert {verdict["status"] for verdict in verdicts[1::2]} == {"flagged"}
    guard = Guard(model_folder, profile=path)
    asked, said = "Say 7.", "<think>Yes, clearly 7.\n\nSo.</think>Answer: 7"
    assert guard.score(asked, said).calibrated
    assert not guard.score(asked, said, model="another").calibrated
    assert not guard.score(asked, "Answer: 7").calibrated
    assert not guard.judge(replace(guard.measure(asked, said), agreement=(1, 0))).calibrated
    assert not guard.score(f"{asked} {'And be quick. ' * 50}", said).calibrated


def test_the_servers_feedback_fits_a_profile(cli, behind, model_folder, tmp_path):
    log, out = tmp_path / "feedback.jsonl", tmp_path / "fed.json"
    with proxy(behind(), feedback=log) as url, httpx.Client(base_url=url) as client:
        for number, row in enumerate(labelled_rows(0, 25)):
            asked = {"messages": [{"role": "user", "content": row["question"]}], "response": row["response"]}
            client.post("/v1/feedback", json=asked | {"correct": number % 2 == 0}).raise_for_status()
    assert cli("calibrate", log, "--model", model_folder, "-o", out)[0] == 0
    assert (Profile.load(out).data.answers, Profile.load(out).data.wrong) == (50, 25)


def test_calibrate_with_only_a_model_samples_labels_and_fits(cli, model_folder, tokenizer, tmp_path, monkeypatch):
    from rfs_guardrail.research.labelling.questions import made_up

    monkeypatch.chdir(tmp_path)
    tiny.script(monkeypatch, tokenizer, *(text for q in made_up(30) for text in (q.gold, f"Maybe -1{q.gold}")))
    assert cli("calibrate", "--model", model_folder, "--questions", 30, "--samples", 2)[0] == 0
    fitted = Profile.load(tmp_path / "tiny-llama.profile.json")
    assert len(read_rows((tmp_path / "tiny-llama.samples.jsonl").read_text())) == 60
    assert (fitted.data.answers, fitted.data.wrong) == (56, 28)  # two questions are of a type too rare to fit
    assert not fitted.proxy


def test_too_few_labels_are_refused_before_a_model_is_loaded(cli, tmp_path):
    file = write_lines(tmp_path / "few.jsonl", labelled_rows(0, 3))
    status, _, err = cli("calibrate", file, "--model", tmp_path)
    assert (status, "3 right and 3 wrong" in err, "Loading" in err) == (2, True, False)

"""`calibrate` with few labels or none: the fit, the advice, the budget, twins, and the threshold for RFS alone."""

import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import read_rows, tokens_read, write_lines
from servers import ChatServer, raw

from rfs_guardrail import Guard, Profile, Settings
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import from_parts
from rfs_guardrail.checks.claims.coverage import CheckedClaim
from rfs_guardrail.checks.claims.parts import parts_of
from rfs_guardrail.checks.examining.examination import Examination
from rfs_guardrail.checks.recall.review import Recall
from rfs_guardrail.checks.review import Review
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.evaluation.advice import report_on
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.calibration import Calibrator
from rfs_guardrail.research.fitting.collecting import questions_in
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.gathering import gather
from rfs_guardrail.research.fitting.targets import Target, right_risks
from rfs_guardrail.research.fitting.twins import twin_of
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.features import Features
from rfs_guardrail.scoring.measurement import BasicSignals, Measurement

TRACE = from_parts(from_rendered("Q"), "", "Oslo.", THINK, "paragraphs")
(PART,) = parts_of(TRACE)


@pytest.fixture(autouse=True, scope="module")
def few_resamples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "RESAMPLES", 20)
        yield


def targets_of(count, seed=0, probe=1.0, kind="recall", source="samples", examiner=None):
    """The harder a question, the likelier its answer is wrong and other samples differ. Doubt and a probe show that."""
    chance, targets = np.random.default_rng(seed), []
    for number in range(count):
        hardness = chance.normal()
        odds = 1 / (1 + np.exp(-3 * hardness))
        wrong, states = chance.random() < odds, chance.normal(size=(1, 30))
        states[0, :6] += probe * hardness
        table = {"probe.all.1": states, "doubt.first": chance.normal(0.4 * hardness, size=(1, 1))}
        table |= {"claws.problem": chance.normal(size=(1, 1)), "length.all": np.ones((1, 1))}
        review = Review(kind, (CheckedClaim(PART, ("reader",), answers=True),), recall=Recall(doubt_source="writer"))
        if examiner is not None:
            log_odds = {PART: examiner + 2 * wrong + chance.normal()}
            review = replace(review, examination=Examination("wary", basis="memory", log_odds=log_odds))
        record = Record(question=f"{kind} {seed} {number}", response="Oslo.", correct=not wrong)
        example = Example(record, Measurement(TRACE, Features(table, {}), BasicSignals(length=3), review=review))
        targets.append(Target(example, float(wrong) if source == "given" else chance.binomial(2, odds) / 2, source))
    return targets


def calibrated(reader, targets):
    return Calibrator(Assessor(reader.card, Settings()), "mine", "made up").fit(targets)


def judged(reader, profile, targets):
    """The AUROC by the true labels, and the share of right answers that are flagged."""
    assessor = Assessor(reader.card, Settings(), profile)
    verdicts = [assessor.verdict(target.measured) for target in targets]
    wrong = np.array([target.example.wrong for target in targets])
    flagged = np.array([verdict.status == "flagged" for verdict in verdicts])
    return metrics.auroc(wrong, np.array([verdict.risk for verdict in verdicts])), flagged[~wrong].mean()


@pytest.fixture(scope="module")
def by_disagreement(reader):
    return calibrated(reader, targets_of(250) + targets_of(80, probe=0, kind="reasoning"))


def test_a_fit_on_disagreement_finds_wrong_answers_and_keeps_to_the_rate(reader, by_disagreement):
    new = targets_of(300, seed=1)
    auroc, false_alarms = judged(reader, by_disagreement.profile, new)
    assert by_disagreement.results["recall"].is_better
    assert auroc > judged(reader, None, new)[0] + 0.1
    assert 0.03 < false_alarms < 0.15


@pytest.fixture(scope="module")
def on_labels(reader):
    return calibrated(reader, targets_of(60, source="given")).profile


def test_a_risk_that_was_fitted_on_disagreement_is_no_probability(reader, by_disagreement, on_labels):
    measured = targets_of(1, seed=2)[0].measured
    assert Assessor(reader.card, Settings(), on_labels).verdict(measured).calibrated
    assert not Assessor(reader.card, Settings(), by_disagreement.profile).verdict(measured).calibrated
    assert any("not the probability" in line for line in report_on(by_disagreement))


def test_answers_that_it_did_not_see_or_did_no_better_on_stay_as_they_were(reader, by_disagreement):
    own, usual = Assessor(reader.card, Settings(), by_disagreement.profile), Assessor(reader.card, Settings())
    fact, worked = (targets_of(1, kind=kind)[0].measured for kind in ("recall", "reasoning"))
    by_another_writer = replace(fact, review=replace(fact.review, recall=Recall(doubt_source="server")))
    assert own.verdict(fact).profile == "mine"
    assert own.verdict(worked) == usual.verdict(worked)
    assert own.verdict(by_another_writer) == usual.verdict(by_another_writer)


def test_noise_is_not_advised_and_does_no_harm(reader):
    calibration, new = calibrated(reader, targets_of(150, probe=0)), targets_of(150, seed=1, probe=0)
    assert not calibration.results["recall"].is_better
    assert judged(reader, calibration.profile, new)[0] > judged(reader, None, new)[0] - 0.03


def test_given_labels_overrule_guesses_that_mislead(reader):
    misleading = targets_of(200, probe=-1.5)
    calibration = calibrated(reader, misleading + targets_of(60, seed=1, probe=0.5, source="given"))
    assert calibration.results["recall"].on_all.is_better
    assert not calibration.results["recall"].is_better


def test_a_wary_examiner_gets_its_scale_and_threshold(reader):
    profile, new = calibrated(reader, targets_of(120, examiner=1)).profile, targets_of(150, seed=1, examiner=1)
    assert judged(reader, None, new)[1] > 0.8
    assert judged(reader, profile, new)[1] < 0.2
    assert judged(reader, profile, targets_of(150, seed=1))[1] < 0.2  # served without it


def test_labels_of_flagged_answers_count_as_their_share_of_the_log():
    targets = []
    for number, target in enumerate(targets_of(80)):
        verdict = {"kind": "recall", "status": "flagged" if number % 2 else "passed"}
        record = target.example.record.model_copy(update={"verdict": verdict})
        targets.append(Target(replace(target.example, record=record), 0.0, "given"))
    risks = right_risks(targets, np.tile([0.1, 0.9], 40), {"recall/flagged": 50, "recall/passed": 950}, 0.1)
    assert np.mean(np.array(risks) > 0.5) == pytest.approx(0.05)


def room(handler):
    """Knows the even rooms, and guesses at the odd ones with some doubt."""
    number = int(re.search(r"\d+", handler.body["messages"][-1]["content"])[0])
    text = f"Room {100 + (handler.body['seed'] % 800 if number % 2 else number)}."
    logprobs = {"content": [{"token": text, "logprob": -3.0 if number % 2 else -0.01}]}
    raw({"choices": [{"message": {"content": text}, "finish_reason": "stop", "logprobs": logprobs}]})(handler)


def test_a_question_whose_other_samples_were_cut_off_gets_no_more():
    rows = [{"question": "Who?", "group": "q", "response": "Ann", "finish_reason": end} for end in ("stop", "length")]
    (question,) = questions_in(list(map(Record.of, rows)))
    assert len(question.answers) == 1
    assert question.has_samples


@pytest.mark.parametrize("examiner", [None, -3, -1])
def test_a_verdict_says_from_which_threshold_it_passes(reader, examiner):
    assessor = Assessor(reader.card, Settings())
    for target in targets_of(3, examiner=examiner):
        lowest = assessor.verdict(target.measured).passes_from
        assert assessor.verdict(target.measured, lowest).status == "passed"
        assert assessor.verdict(target.measured, lowest - 0.01).status != "passed"


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ("挪威的首都是哪里", "奥斯陆。"),
        ("Was ist die Hauptstadt und wo liegt sie?", "Oslo."),
        ("Q", '{"city": "Oslo"}'),
    ],
)
def test_another_language_or_json_is_not_calibrated(reader, on_labels, asked, said):
    measured = targets_of(1, seed=2)[0].measured
    trace = from_parts(from_rendered(asked), "", said, THINK, "paragraphs")
    review = replace(measured.review, claims=tuple(map(CheckedClaim, parts_of(trace))))
    assert (
        not Assessor(reader.card, Settings(), on_labels)
        .verdict(replace(measured, trace=trace, review=review))
        .calibrated
    )


def test_a_log_gets_further_samples_within_the_budget_and_the_next_run_goes_on(cli, server, model_folder, tmp_path):
    rows = [
        {"question": f"Which room has my team {n}?", "response": f"Room {100 + n}.", "model": "big"} for n in range(20)
    ]
    log, out = write_lines(tmp_path / "log.jsonl", rows), tmp_path / "mine.json"
    server.script += [room] * 40
    command = ("calibrate", log, "--model", model_folder, "--upstream", server.url, "--examiner", "none", "-o", out)
    status, _, error = cli(*command, "--minutes", 0, "--batch-size", 4)
    assert status == 2
    assert "The time was up" in error
    assert 0 < len(read_rows((tmp_path / "mine.samples.jsonl").read_text())) < 16

    status, printed, _ = cli(*command)
    assert status == 0
    assert not server.script
    assert "20 answers (10 wrong) to 20 questions" in printed
    assert "RFS, as published" in printed
    assert "CLAWS" in printed
    assert Profile.load(out).data.guessed_labels == 20


def rag_row(number):
    passage = f"Plan {number} costs {20 + number} euros a month. It can be cancelled after 90 days."
    question = f"What does plan {number} cost?"
    return {"question": question, "context": [passage], "response": f"It costs {20 + number} euros a month."}


def test_a_twin_changes_one_thing_that_came_from_the_passages():
    for number in range(30):
        record = Record.of(rag_row(number))
        twin = twin_of(record)
        ((start, end),) = twin.wrong_spans
        assert twin.response[start:end] != str(20 + number)
        assert twin.response[:start] + str(20 + number) + twin.response[end:] == record.response
        assert twin.question_key == record.question_key
    assert twin_of(Record.of(rag_row(1) | {"response": "The passage does not say [1]."})) is None


def test_a_rag_log_is_labelled_by_the_examiner_once_and_leaves_facts_alone(cli, model_folder, tmp_path):
    log, out = write_lines(tmp_path / "log.jsonl", map(rag_row, range(10))), tmp_path / "mine.json"
    yes = raw({"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]})
    with ChatServer(examiner=lambda asked: "walrus" not in asked.text) as server:
        server.script += [yes] * 10
        command = ("calibrate", log, "--model", model_folder, "--examiner", f"writer@{server.url}/v1", "-o", out)
        status, printed, _ = cli(*command)
        asked = len(server.requests) + len(server.examined)
        assert cli(*command, "--minutes", 0)[1] == printed  # all is stored, and so takes none of the time
        assert len(server.requests) + len(server.examined) == asked
        server.shutdown()
    assert status == 0
    assert "10 made twins, 10 from the examiner" in printed
    assert Profile.load(out).kinds["grounded"].examined.examiner == "writer"
    fact = ("Who wrote Emma?", "Jane Austen.")
    with_it, without = (Guard(model_folder, profile=one, examiner=None).score(*fact) for one in (out, None))
    assert with_it == without


def test_rfs_alone_gets_its_threshold_from_a_share_of_the_traffic(cli, model_folder, tmp_path):
    rows = [
        {"question": f"Who is number {n}?", "reasoning": f"It is Ann{'a' * n}.\n\nIt is Ann.", "response": "It is Ann."}
        for n in range(20)
    ]
    log, out = write_lines(tmp_path / "log.jsonl", rows), tmp_path / "rfs.json"
    command = ("calibrate", log, "--model", model_folder, "--profile", "rfs", "--false-alarm-rate", 0.25, "-o", out)
    assert cli(*command)[0] == 0
    verdicts = Guard(model_folder, profile=out, examiner=None).score_batch(rows)
    assert all(verdict.risk == verdict.signals["rfs"] / (1 + verdict.signals["rfs"]) for verdict in verdicts)
    assert 3 <= sum(verdict.status == "flagged" for verdict in verdicts) <= 5


def test_evidence_from_another_dtype_is_read_again(guard, model, tmp_path):
    store, records = EvidenceStore(tmp_path), [Record(question="Who?", response="Ann.", model="LlamaForCausalLM")]
    (example,) = gather(guard.scorer.measurer, records, store)
    with tokens_read(model) as counts:
        list(gather(guard.scorer.measurer, records, store))
        assert not counts
        store.put(store.get("LlamaForCausalLM", example.measured.trace), "int8")
        list(gather(guard.scorer.measurer, records, store))
        assert counts

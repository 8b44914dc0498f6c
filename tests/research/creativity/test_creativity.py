"""CLAWS's three classes, and labels by judges."""

import json

import numpy as np
import pytest
import tiny
import torch
from helpers import read_rows, write_lines
from hypothesis import given
from hypothesis import strategies as st
from servers import raw
from sklearn import metrics as sklearn_metrics

from rfs_guardrail import Attempt, Block, Guard, Retry, Verdict
from rfs_guardrail.chat.prompt import CLAWS_SECTIONS
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.baselines.judges import Judge, numbers_in
from rfs_guardrail.research.creativity.comparison import class_measures
from rfs_guardrail.research.creativity.strategies import STRATEGIES
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.classes import triplet_loss
from rfs_guardrail.research.labelling.novelty import asking_for_novelty
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.prototype import CLASSES

PROBLEM = {
    "id": "p",
    "question": "What is $2+2$? $" + "\\qquad".join(f"\\textbf{{({c})}}\\ {n}" for n, c in enumerate("ABCDE", 3)) + "$",
    "solutions": ["Count on.", "Double 2: $\\boxed{\\textbf{(B)}\\ 4}$.", "Not shown."],
}


def test_sampling_shows_k_solutions_in_five_sections(cli, model_folder, tokenizer, tmp_path, monkeypatch):
    tiny.script(monkeypatch, tokenizer, "Answer: 4", "Answer: (C)")
    file, out = write_lines(tmp_path / "problems.jsonl", [PROBLEM]), tmp_path / "out.jsonl"
    assert cli("sample", file, "-o", out, "--model", model_folder, "--solutions", 2, "-n", 2)[0] == 0
    rows = read_rows(cli("label", out)[1])
    assert ([row["correct"] for row in rows], "Not shown" in rows[0]["prompt"]) == ([True, False], False)
    assert tuple(read_rows(cli("score", out, "--model", model_folder, "--json")[1])[0]["claws"]) == CLAWS_SECTIONS


def judge_by(rule):
    return lambda handler: handler.reply(
        {"content": rule(handler.body["model"], handler.body["messages"][0]["content"])}
    )


def test_two_judges_give_classes_and_can_be_resumed(cli, server, tmp_path):
    replies = {  # each judge on correctness, then on novelty
        "A1": ("Yes no", "yes NO", "typical"),
        "A2": ("yes no", "yes yes", "creative"),
        "A3": ("no yes", "yes yes", "hallucinated"),  # the second judge is spared
        "A4": ("unsure no", "no no", "hallucinated"),
        "A5": ("yes no", "yes unsure", None),
        "A6": ("unsure yes", "yes yes", None),
    }

    def rule(judge, text):
        return next(said for key, said in replies.items() if key in text)[judge == "b"].split()["New solution" in text]

    file = write_lines(tmp_path / "in.jsonl", [PROBLEM | {"id": key, "response": key} for key in replies])
    command = ["label", file, "-o", tmp_path / "out.jsonl", "--task", "classes"]
    command += ["--judge", f"a@{server.url}", "--judge", f"b@{server.url}"]
    server.script += [judge_by(rule)] * 11 + [raw({"error": "down"}, 500)] * 3
    assert cli(*command)[0] == 2
    server.script[:], server.requests[:] = [judge_by(rule)] * 99, []
    assert cli(*command)[0] == 0
    classes = [row.get("claws_class") for row in read_rows((tmp_path / "out.jsonl").read_text())]
    assert (classes, len(server.requests)) == ([said[2] for said in replies.values()], 6)


def test_a_request_that_a_judge_refuses_costs_only_its_own_label(cli, server, tmp_path):
    def judge(handler):
        refused = "Long" in handler.body["messages"][0]["content"]
        (raw({"error": "too long"}, 400) if refused else judge_by(lambda *_: "yes"))(handler)

    file = write_lines(tmp_path / "in.jsonl", [{"question": "Q", "response": text} for text in ("Long", "a", "b")])
    server.script += [judge] * 9
    for asked in (3, 4):
        assert cli("label", file, "-o", tmp_path / "out.jsonl", "--judge", f"a@{server.url}")[0] == 0
        assert [row.get("correct") for row in read_rows((tmp_path / "out.jsonl").read_text())] == [None, True, True]
        assert len(server.requests) == asked


def test_a_local_judge_gives_no_ruling_that_was_cut_off_or_never_written(reader, tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, "No, wait. " * 50)
    cut, unwritten = Judge(reader).ask(["Right?", "x" * 5_000])
    assert (cut.text, cut.failure, unwritten.failure.cause) == ("", None, "too_long")


def test_votes_label_the_steps_of_wrong_answers(cli, server, tmp_path):
    votes = ["[2]", "Steps [2, 3].", "2", "[7]", "[]"]
    server.script += [lambda handler: handler.reply({"content": votes[handler.body["seed"]]})] * 5
    rows = [{"question": "Q", "response": "<think>Hm.</think>a\n\nb\n\nc", "correct": right} for right in (False, True)]
    printed = cli("label", write_lines(tmp_path / "in.jsonl", rows), "--task", "steps", "--judge", server.url)[1]
    assert [row.get("step_votes") for row in read_rows(printed)] == [[0, 1, 0.333], None]


@pytest.mark.parametrize(
    "reply", ["", "none", "[0]", "[1] or [2]", "Step 2 is fine", "2.5", "Step 3 is wrong, since [1] says so."]
)
def test_an_unclear_vote_is_not_guessed(reply):
    assert numbers_in(reply, 3) is None


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_learns_classes_that_are_apart(name):
    chance, state = np.random.default_rng(0), torch.get_rng_state()
    labels = chance.integers(3, size=240)
    centres = np.array([[0.2], [0.3], [0.1]]) if name == "threshold" else 0.1 + 0.2 * np.eye(3, 5)
    values = centres[labels] + chance.normal(0, 0.01, (240, centres.shape[1]))
    shares = STRATEGIES[name](values[:160], labels[:160], values[160:])
    assert (shares.argmax(1) == labels[160:]).mean() > 0.9
    assert torch.equal(state, torch.get_rng_state())


def test_triplet_loss_worked_example():
    """Of the two triplets, 0 to 2 against 2.5 loses 0.5, and 2 to 0 against 0.5 loses 2.5."""
    assert float(triplet_loss(torch.tensor([[0.0], [2.0], [2.5]]), torch.tensor([0, 0, 1]))) == pytest.approx(1.5)


def test_class_measures_are_scikit_learns():
    chance = np.random.default_rng(0)
    labels, shares = chance.integers(3, size=60), chance.dirichlet([1] * 3, 60)
    expected = {
        "weighted_f1": sklearn_metrics.f1_score(labels, shares.argmax(1), average="weighted"),
        "macro_f1": sklearn_metrics.f1_score(labels, shares.argmax(1), average="macro"),
        "macro_ap": sklearn_metrics.average_precision_score(np.eye(3)[labels], shares),
        "auroc": sklearn_metrics.roc_auc_score(labels, shares, multi_class="ovr"),
    }
    found = class_measures(labels, shares, np.arange(60).astype(str))
    assert {key: estimate.value for key, estimate in found.items()} == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4), st.integers(1, 3)), max_size=12))
def test_ranking_measures_are_scikit_learns_with_ties(rows):
    wrong, scores, weights = map(np.array, zip(*rows, (True, 1, 1), (False, 1, 1), strict=True))
    assert metrics.auroc(wrong, scores, weights) == pytest.approx(
        sklearn_metrics.roc_auc_score(wrong, scores, sample_weight=weights)
    )
    assert metrics.auprc(wrong, scores) == pytest.approx(sklearn_metrics.average_precision_score(wrong, scores))


def class_file(tmp_path, questions):
    """Length gives the classes away."""
    rows = []
    for number in range(questions):
        sections = dict(zip(CLAWS_SECTIONS, ("Be new.", f"Add {number}.", "Count.", "Go on."), strict=False))
        asked = {"group": number, "question": " ".join(sections.values()), "sections": sections}
        rows += [asked | {"response": "It " * 3**size, "claws_class": name} for size, name in enumerate(CLASSES)]
    return write_lines(tmp_path / f"{questions}.jsonl", rows)


def test_a_three_class_profile_needs_enough_of_each_class(cli, model_folder, tmp_path):
    file, out = class_file(tmp_path, 24), tmp_path / "three.json"
    assert "Three classes need 20" in cli("calibrate", class_file(tmp_path, 16), "--model", model_folder, "-o", out)[2]
    assert Profile.load(out).classes is None
    assert cli("calibrate", file, "--model", model_folder, "-o", out)[0] == 0
    marked = read_records(file)
    plain, *verdicts = Guard(model_folder, profile=out).score_batch([("Ordinary?", "It is"), *marked])
    found = sklearn_metrics.f1_score(CLASSES * 24, [verdict.claws_class for verdict in verdicts], average="macro")
    assert plain.claws_class is None
    assert all(f"looks {verdict.claws_class}" in verdict.summary for verdict in verdicts)
    assert min(found, Profile.load(out).quality["class_macro_f1"]) > 0.4  # one class for all would get 0.17


@pytest.mark.parametrize(
    ("spare", "action", "chosen"), [(True, "accept", "creative"), (False, "block", "hallucinated")]
)
def test_a_retry_can_spare_a_creative_answer(spare, action, chosen):
    rest = {"reasoning": "", "response": "", "prompt_tokens": 0, "completion_tokens": 0}
    attempts = [
        Attempt(answer=kind, verdict=Verdict(status="flagged", risk=risk, claws_class=kind), **rest)
        for risk, kind in ((0.6, "hallucinated"), (0.9, "creative"))
    ]
    policy = Retry(2, spare_creative=spare) | Block()
    best = policy.choose(attempts)
    assert (policy.decide(best, attempts), best.answer) == (action, chosen)


def test_eval_reports_the_three_settings(cli, model_folder, tmp_path):
    command = ["eval", class_file(tmp_path, 6), "--model", model_folder, "--signal", "claws", "--signal", "length"]
    command += ["--strategy", "threshold", "--strategy", "prototype", "--reference", class_file(tmp_path, 8)]
    classes = json.loads(cli(*command, "--json")[1])["classes"]
    assert classes["two-class"]["counts"] == {"hallucinated": 6, "not hallucinated": 12}
    assert list(classes["balanced"]["rows"]) == ["claws, prototype", "length, threshold"]
    assert classes["imbalanced"]["rows"]["length, threshold"]["macro_f1"]["value"] == 1


def test_a_proof_has_no_reference_answer():
    assert asking_for_novelty(Record(question="Prove it.", solutions=["Clearly."]), 1).gold is None

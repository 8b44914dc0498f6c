"""Each baseline against a slow reference or a worked example; RFS's variants; signals of one's own."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from helpers import QUESTION, RESPONSE, write_lines
from transformers import BertConfig, BertForSequenceClassification, BertForTokenClassification, BertModel

from rfs_guardrail import Guard, Helpers, InputError, Retry, RFSSettings, Settings, Signal, register_signal
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.research.baselines import consistency
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.settings import PUBLISHED
from rfs_guardrail.signals.case import Case
from rfs_guardrail.signals.registry import resolve
from rfs_guardrail.signals.rfs import routing_map
from rfs_guardrail.signals.toolbox import Toolbox

DETAILS = CapturePlan(details=frozenset({"diagonal", "spectrum", "chain", "lens", "alternatives"}))
OTHERS = ["<think>\nAdd them.\n</think>\n\nAnswer: 42", "<think>\nGuess.\n</think>\n\nAnswer: 41"]


@pytest.fixture(scope="module")
def helpers(tmp_path_factory, tokenizer):
    """Tiny random encoders."""
    shape = {
        "vocab_size": 272,
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "initializer_range": 1.0,
    }
    kinds = {
        "nli": (BertForSequenceClassification, ["CONTRADICTION", "neutral", "entailment"]),
        "embedder": (BertModel, ["a", "b"]),
        "ner": (BertForTokenClassification, ["O", "B-PER"]),
    }
    folders = {kind: str(tmp_path_factory.mktemp(kind)) for kind in kinds}
    for kind, (build, labels) in kinds.items():
        torch.manual_seed(0)
        build(BertConfig(**shape, intermediate_size=16, id2label=dict(enumerate(labels)))).save_pretrained(
            folders[kind]
        )
        tokenizer.save_pretrained(folders[kind])
    return Helpers(**folders)


def case_of(reader, *responses):
    traces = [trace_of(Record.of((QUESTION, response)), reader.dialect) for response in (RESPONSE, *responses)]
    own, *others = (evidence for _, evidence in sorted(rescore(reader, traces, DETAILS), key=lambda item: item[0]))
    return Case(own, Toolbox(reader, Helpers()), [other.as_sample() for other in others], QUESTION)


def value(name, case, **options):
    return resolve([name])[0].measure(case, **options).squeeze()


def eager(reader, prompt, response=""):
    """The output of a plain pass, with the prompt's length."""
    encode = lambda text: reader.tokenizer.encode(text, add_special_tokens=False)  # noqa: E731
    with torch.no_grad():
        ids = torch.tensor([encode(prompt + response)])
        return reader.model(ids, output_attentions=True, output_hidden_states=True), len(encode(prompt))


def log_spectrum(rows):
    centred = rows.double().numpy() - rows.double().numpy().mean(1, keepdims=True)
    return np.log(np.linalg.svd(centred @ centred.T + 0.001 * np.eye(len(rows)), compute_uv=False)).mean()


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_single_pass_baselines_match_eager_attention(kind, tokenizer, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.capture.chain._LEAST_WEIGHT", 0.25)  # random heads are seldom sharp
    reader = Reader(tiny.model(kind), tokenizer, Settings())
    case = case_of(reader)
    evidence = case.evidence
    output, start = eager(reader, evidence.trace.prompt.text, RESPONSE)
    logits, ids = output.logits[0, start - 1 : -1], evidence.tokens["id"]
    logprobs = logits.log_softmax(1)[range(len(ids)), ids]
    entropy = lambda values: torch.distributions.Categorical(logits=values).entropy()  # noqa: E731
    diagonal = output.attentions[2][0].diagonal(dim1=1, dim2=2)[:, start:].log()
    expected = {
        "length": len(ids),
        "perplexity": math.exp(-logprobs.mean()),
        "logit_entropy": entropy(logits.topk(50).values).mean(),
        "window_entropy": entropy(logits).max(),
        "hidden_score": log_spectrum(output.hidden_states[2][0, start:]),
        "attention_score": -diagonal.mean(1).sum(),
        "uqac": -logprobs[sorted(uqac_chain(output, start, evidence))].sum(),
    }
    assert {name: value(name, case) for name in expected} == pytest.approx(
        {k: float(v) for k, v in expected.items()}, rel=2e-3
    )
    end = int((evidence.tokens["step"] == 1).nonzero().max()) + 1
    assert value("attention_score", case, stepwise=True)[1] == pytest.approx(
        float(-diagonal[:, :end].mean(1).sum()), rel=2e-3
    )


def uqac_chain(output, start, evidence):
    count = len(evidence.tokens["id"])
    chain = sources = {count - 2, count - 1}  # the digits of 42
    while sources:
        totals = np.zeros(count)
        for source in sources:
            rows = torch.cat([layer[0, :, start + source - 1, : start + source] for layer in output.attentions]).numpy()
            for distance, factor in enumerate(PUBLISHED.recency, 1):
                rows[:, -distance] *= factor
            rows[:, 0] = 0
            rows /= rows.sum(1, keepdims=True)
            sharpest = sorted(rows, key=lambda row: -(row * np.log(row + 1e-30)).sum())[:16]
            totals[:source] += np.max(sharpest, 0)[start:]
        allowed = [
            t for t in np.argsort(-totals) if evidence.tokens["pooled"][t] and t not in chain and totals[t] >= 0.25
        ]
        sources = set(allowed[:3])
        chain = chain | sources
    assert len(chain) > 2
    return chain


def test_rhd_norms_inner_layers_once_and_the_last_not_again(reader):
    case = case_of(reader)
    output, start = eager(reader, case.evidence.trace.prompt.text, RESPONSE)
    final, divergences = output.logits[0, start - 1 : -1].softmax(1), []
    for layer in (2, 3):
        with torch.no_grad():
            inner = reader.model.lm_head(
                reader.model.model.norm(output.hidden_states[layer][0, start - 1 : -1])
            ).softmax(1)
        divergences.append(sum((p * (2 * p / (inner + final)).log()).sum(1) for p in (inner, final)) / 2)
    steps, surprise = case.evidence.tokens["step"], -case.evidence.tokens["logprob"]
    depth = np.array([(sum(divergences) / 2)[steps == step].mean() for step in range(7)])
    perplexities = [surprise[steps == step].mean().exp() for step in range(7)]
    abnormal = [*np.argsort(depth)[:2], depth.argmax()]
    attention = routing_map(case.evidence, PUBLISHED)[-2:, abnormal].sum() / 2
    expected = [
        depth.mean(),
        depth[:4].std() / depth[:4].mean(),
        float(attention),
        np.corrcoef(depth, perplexities)[0, 1],
    ]
    assert value("rhd", case) == pytest.approx(expected, abs=1e-3)


def test_p_true_is_the_share_of_false(reader):
    case = case_of(reader)
    asked = f"Question:\n{QUESTION}\n\nProposed answer:\n{case.evidence.trace.text('answer')}\n\n"
    prompt = reader.dialect.unthinking_prompt(f"{asked}Is the proposed answer correct? Reply True or False.").text
    odds = []
    for word in ("True", "False"):
        output, start = eager(reader, prompt, word)
        odds.append(output.logits[0, start - 1 : -1].softmax(1)[range(len(word)), reader.tokenizer.encode(word)].prod())
    assert value("p_true", case) == pytest.approx(float(odds[1] / sum(odds)), rel=1e-3)
    assert case.spent_tokens == start
    assert np.isnan(value("p_true", case, stepwise=True)).tolist() == [True] * 5 + [False] * 2


def test_ccp_worked_example(reader, monkeypatch):
    """The last token has 0.4. Of its rivals 0.2 agrees, 0.15 contradicts, and 0.1 is beside the point."""
    case, ids = case_of(reader), reader.tokenizer.encode("2abc")
    details, tokens = case.evidence.details, case.evidence.tokens
    with torch.inference_mode():
        details["alternatives.logprob"][:] = -99
        details["alternatives"][-1, :4] = torch.tensor(ids)
        details["alternatives.logprob"][-1, :4] = torch.tensor([0.4, 0.2, 0.15, 0.1]).log()
        tokens["logprob"][-1] = math.log(0.4)
    relations = {("Answer: 4a", "Answer: 42"): 0, ("Answer: 4b", "Answer: 42"): 2, ("Answer: 4c", "Answer: 42"): 1}
    monkeypatch.setattr(case.tools, "entailment", lambda pairs: torch.eye(3)[[relations[pair] for pair in pairs]])
    assert value("ccp", case) == pytest.approx(-math.log(0.6 / 0.75))
    assert value("ccp", case, stepwise=True)[-2:] == pytest.approx([0, -math.log(0.8)])


def test_sampling_baselines_worked_example(reader, monkeypatch):
    case = case_of(reader, *OTHERS)
    outputs = [eager(reader, case.evidence.trace.prompt.text, response)[0] for response in (RESPONSE, *OTHERS)]
    samples = [case.evidence, *case.others]
    assert value("eigenscore", case) == pytest.approx(
        log_spectrum(torch.stack([o.hidden_states[2][0, -1] for o in outputs])), rel=1e-3
    )
    assert value("lnpe", case) == pytest.approx(np.mean([-sample.tokens["logprob"].mean() for sample in samples]))
    shares = {True: [0.1, 0.6, 0.3], False: [0.4, 0.5, 0.1]}  # without the neutral class: 0.75 and 0.2
    monkeypatch.setattr(
        case.tools, "entailment", lambda pairs: torch.tensor([shares["41" in p or "Guess" in p] for p, _ in pairs])
    )
    monkeypatch.setattr(case.tools, "embed", lambda texts: torch.eye(2)[[int(text == "41") for text in texts]])
    monkeypatch.setattr(case.tools, "entities", lambda texts: [{text} for text in texts])
    sindex = math.log(3) - 2 / 3 * math.log(2)
    answer_entropy = float(case.evidence.tokens["entropy"][case.evidence.tokens["step"] >= 5].mean())
    assert (value("sindex", case), value("selfcheck", case)) == pytest.approx((sindex, 0.475))
    assert value("race", case) == pytest.approx(sindex + answer_entropy + 0.475 + 2 / 5)
    assert resolve(["race"])[0].measure(replace(case, others=[])) is None


def test_sindex_weighs_a_cluster_by_its_inner_cosine():
    cosines = torch.tensor([[1, 0.95, 0.2], [0.95, 1, 0.92], [0.2, 0.92, 1]])
    shares = np.array([2 * 0.95, 1]) / 2.9
    assert consistency.cluster_entropy(cosines) == pytest.approx(-(shares * np.log(shares)).sum())


def test_helper_models_give_the_same_in_any_batch(reader, helpers):
    tools, texts = Toolbox(reader, helpers), ["Oslo", "Oslo!", "a long text " * 99]
    torch.testing.assert_close(tools.embed(texts), torch.cat([tools.embed([text]) for text in texts]))
    model, tokenizer = tools.load("nli")
    expected = model(**tokenizer("Oslo", "Bergen", return_tensors="pt")).logits.softmax(1).flip(1)
    torch.testing.assert_close(tools.entailment([("Oslo", "Bergen"), ("Oslo", "Bergen!")])[:1], expected)


@pytest.mark.parametrize(
    "name", ["rounds=0", "step_pool=max", "step_pool=sum,heads=3", "layer=0,embedding_pool=last,similarity=0.2"]
)
def test_a_variant_by_name_is_rfs_with_that_setting(model, tokenizer, name):
    rfs = RFSSettings.model_validate({"similarity": 0.5} | dict(part.split("=") for part in name.split(",")))
    named = Guard(model, tokenizer, settings=Settings(signals=[f"rfs:similarity=0.5,{name}"])).score(QUESTION, RESPONSE)
    assert (
        list(named.signals.values())[-1]
        == Guard(model, tokenizer, settings=Settings(rfs=rfs)).score(QUESTION, RESPONSE).signals["rfs"]
        > 0
    )


def test_a_judge_makes_the_semantic_map(model, tokenizer, reader, server):
    server.script += [
        lambda handler: handler.reply({"content": "[1, 2]" if "Answer" in str(handler.body) else "[]"})
    ] * 2
    server.script += [{"content": "Step nine"}] * 2
    guard = Guard(
        model, tokenizer, settings=Settings(rfs=RFSSettings(semantic_map="judge"), helpers=Helpers(judge=server.url))
    )
    expected = case_of(reader).routing(PUBLISHED).enhanced[1, :2].sum()
    assert [step.rfs for step in guard.score(QUESTION, RESPONSE).steps[-2:]] == pytest.approx(
        [0, float(expected)], rel=1e-3
    )
    assert guard.score(QUESTION, RESPONSE).signals["rfs"] is None


def test_nothing_is_computed_unless_asked_and_retries_are_samples(model, tokenizer, guard, monkeypatch):
    assert guard.score(QUESTION, RESPONSE).signals.keys() == {"rfs", "perplexity", "entropy", "length"}
    assert not guard.scorer.plan.details
    tiny.script(monkeypatch, tokenizer, RESPONSE, *OTHERS)
    question = "How many legs have seven ants?"  # no sum, whose right answer would pass at any threshold
    asking = Guard(model, tokenizer, policy=Retry(2), settings=Settings(signals=["lnpe", "uqac"], threshold=0))
    first, second = (attempt.verdict.signals for attempt in asking.generate(question).attempts)
    assert (first["lnpe"], second["lnpe"]) == (
        None,
        pytest.approx(math.log(first["perplexity"] * second["perplexity"]) / 2),
    )
    with pytest.warns(UserWarning, match="no other sample"):
        together = asking.score_batch([(question, RESPONSE), (question, OTHERS[0]), ("Another?", RESPONSE)])
    assert [verdict.signals["lnpe"] for verdict in together] == [pytest.approx(second["lnpe"], rel=1e-4)] * 2 + [None]
    assert together[0].signals["uqac"] == pytest.approx(first["uqac"], rel=1e-4)


def labelled_file(tmp_path, count):
    rows = [
        {
            "group": n // 2,
            "question": f"What is {n // 2}?",
            "response": f"<think>Try {n}.\n\nSo.</think>It is\n\n{n % 7}",
            "correct": n % 7 < 4,
        }
        for n in range(count)
    ]
    return write_lines(tmp_path / "answers.jsonl", [row | {"step_votes": [0, 1 - row["correct"]]} for row in rows])


def test_eval_compares_every_signal_and_reruns_from_saved_evidence(cli, model_folder, helpers, tmp_path, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.research.fitting.metrics.RESAMPLES", 10)
    command = ["eval", labelled_file(tmp_path, 24), "--model", model_folder, "--evidence", tmp_path / "saved", "--json"]
    command += [
        part for kind in ("nli", "embedder", "ner") for part in ("--helper", f"{kind}={getattr(helpers, kind)}")
    ]
    report = json.loads(
        cli(*command, "--signal", "baselines", "--signal", "ablations", "--html", tmp_path / "a.html")[1]
    )
    assert {signal.name for signal in resolve(["baselines", "ablations"])} < report["overall"]["ranking"].keys()
    assert {"p_true", "ccp", "eigenscore", "selfcheck", "attention_score", "perplexity", "rfs"} < report["steps"].keys()
    assert (report["costs"]["uqac"]["tokens"], report["costs"]["lnpe"]["tokens"] > 20) == (0, True)
    wrong = sum(n % 7 >= 4 for n in range(24))
    for name, test in report["step_tests"].items():  # U counts the pairs in which the right step scores higher
        assert test["u"] / wrong / (48 - wrong) == pytest.approx(1 - report["steps"][name]["auroc"]["value"], abs=1e-3)
    assert report["step_tests"]["position"]["p"] < 0.001  # only last steps are wrong
    monkeypatch.setattr("rfs_guardrail.capture.rescoring.read_together", None)
    again = json.loads(cli(*command, "--signal", "uqac", "--signal", "rfs:links=2")[1])
    assert again["overall"]["ranking"]["uqac"] == report["overall"]["ranking"]["uqac"]
    assert json.loads(cli(*command, "--pairs", "--signal", "lnpe")[1])["overall"]["answers"] == 6


def test_a_profile_fuses_a_signal_of_ones_own(cli, model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.signals.registry._registered", {})
    plugin, out = tmp_path / "mine.py", tmp_path / "mine.json"
    plugin.write_text(
        "import rfs_guardrail as r\n"
        "r.register_signal(r.Signal('last', lambda case: int(case.evidence.trace.response[-1]) > 3))"
    )
    assert (
        cli(
            "--plugin",
            plugin,
            "calibrate",
            labelled_file(tmp_path, 100),
            "--model",
            model_folder,
            "--signal",
            "last",
            "-o",
            out,
        )[0]
        == 0
    )
    assert "last" in Profile.load(out).signals
    alike = [("What is 3?", f"<think>Try 6.\n\nSo.</think>It is\n\n{n}") for n in (1, 6)]
    right, wrong = Guard(model_folder, profile=out).score_batch(alike)
    assert (right.signals["last"], right.risk < wrong.risk, right.calibrated) == (0, True, True)
    register_signal(Signal("last", lambda case: None))
    assert not Guard(model_folder, profile=out).score(*alike[0]).calibrated
    register_signal(Signal("last", lambda case: math.nan))
    assert Guard(model_folder, profile=out, settings=Settings(threshold=1)).score(*alike[0]).cause == "not_finite"
    monkeypatch.setattr("rfs_guardrail.signals.registry._registered", {})
    with pytest.raises(InputError, match="Register it first"):
        Guard(model_folder, profile=out)

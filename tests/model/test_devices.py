"""Accelerators, simulated on the CPU; compiled layers; and numbers that stop being finite."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import get_args

import pytest
import tiny
import torch
from devices import CARD, CPU, DeviceError, Simulation, placed
from helpers import QUESTION, RESPONSE, assert_same_evidence, read, write
from transformers import AutoModelForSequenceClassification

from rfs_guardrail import Guard, RFSSettings, Settings
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import Detail
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.totals import Totals
from rfs_guardrail.checks.examining.entrance import entrance_of
from rfs_guardrail.model.devices import working_on
from rfs_guardrail.model.loading import load
from rfs_guardrail.settings import Helpers
from rfs_guardrail.signals.toolbox import Toolbox

PLACES = [("mps",), ("cuda:0", "cuda:1")]
PASSAGES = ["Six times seven is 42.", "Seven is prime."]
WRITTEN = "<think>So.\n\n42</think>42."


def risks(model, tokenizer):
    """Score and write in each way that reaches the model."""
    guard = Guard(model, tokenizer)
    entrance_of(guard.scorer.examiners.choose(None), again=True)  # the simulation does not reach the test's own thread
    verdicts = guard.score_batch([(QUESTION, RESPONSE), (QUESTION, "It is 41."), ("Who wrote Emma?", "Jane Austen.")])
    verdicts.append(guard.score(QUESTION, "It is 42.", context=PASSAGES))
    verdicts += [guard.generate(QUESTION, context=context).verdict for context in (None, PASSAGES)]
    assert all(verdict.risk is not None for verdict in verdicts)
    return [verdict.risk for verdict in verdicts]


@pytest.mark.parametrize(("kind", "places"), [("llama", PLACES[0]), ("gemma2", PLACES[1]), ("llama4", PLACES[1])])
def test_verdicts_on_other_devices_are_those_of_the_cpu(kind, places, tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, WRITTEN)
    expected, model = risks(tiny.model(kind), tokenizer), placed(tiny.model(kind), *places)
    with Simulation() as simulation:
        assert risks(model, tokenizer) == pytest.approx(expected, abs=5e-3)
    assert simulation.used >= set(places)


@pytest.mark.parametrize("places", PLACES)
@pytest.mark.parametrize("all_heads", [True, False])
def test_every_measurement_and_sampling_work_on_other_devices(all_heads, places, tokenizer):
    def evidence(model):
        reader = Reader(model, tokenizer, Settings(rfs=RFSSettings(step_pool="max", embedding_pool="max", layer=-1)))
        reader.plan = replace(reader.plan, details=frozenset(get_args(Detail)), all_heads=all_heads)
        sampling = {"temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 0, "max_new_tokens": 6}
        return read(reader)[0], [one.ids for one in write(reader, QUESTION, QUESTION + "?", width=2, **sampling)]

    expected, model = evidence(tiny.model()), placed(tiny.model(), *places)
    with Simulation():
        found = evidence(model)
        groups = (found[0].tokens, found[0].attention, found[0].states, found[0].details)
        assert all(tensor.is_cpu for group in groups for tensor in group.values())
    assert_same_evidence(found[0], expected[0])
    torch.testing.assert_close(found[0].details["lens"], expected[0].details["lens"], atol=1e-3, rtol=1e-3)
    assert found[1] == expected[1]


@pytest.mark.parametrize(
    ("places", "target", "fault", "words"),
    [
        (("mps",), "capture.totals.Totals._bins_on", lambda old: lambda self, _: old(self, CPU), "mixes cpu and mps"),
        (PLACES[1], "capture.totals.Totals._bins_on", lambda old: lambda self, _: old(self, CARD), "0 and cuda:1"),
        (("mps",), "capture.tap.Tap.logits", lambda _: lambda _, states: states.double(), "no float64"),
        (("mps",), "capture.rescoring.working_on", lambda _: lambda _: working_on([]), "without the lock"),
        (("cuda:0",), "capture.rescoring.working_on", lambda _: lambda _: working_on([]), "cuDNN"),
    ],
)
def test_the_simulation_catches_a_planted_fault(places, target, fault, words, tokenizer, monkeypatch):
    monkeypatch.setattr(f"rfs_guardrail.{target}", fault(vars(Totals)["_bins_on"]))
    model = placed(tiny.model(), *places)
    with Simulation(), pytest.raises(DeviceError, match=words):
        read(Reader(model, tokenizer, Settings()))


def test_a_model_and_its_helpers_reach_mps_under_the_lock(model_folder, reader, tokenizer, tmp_path, monkeypatch):
    labels = dict(enumerate(("entailment", "neutral", "contradiction")))
    nli = AutoModelForSequenceClassification.from_config(tiny.config(id2label=labels))
    for part in (nli, tokenizer):
        part.save_pretrained(tmp_path)
    helpers, pairs = Helpers(nli=str(tmp_path)), [("It is 42.", "It is 41.")]
    expected = read(reader)[0], Toolbox(reader, helpers).entailment(pairs)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    with Simulation():
        there = Reader(*load(str(model_folder), "float32"), Settings())
        assert there.model.device.type == "mps"
        found = read(there)[0], Toolbox(there, helpers).entailment(pairs)
    assert_same_evidence(found[0], expected[0])
    torch.testing.assert_close(found[1], expected[1])


def test_streams_of_two_models_on_mps_take_turns_from_any_thread(tokenizer, monkeypatch):
    """Neither stream has ended when the other goes on, and each is advanced by more than one thread."""
    tiny.script(monkeypatch, tokenizer, "It is 42.")
    models = [placed(tiny.model(kind), "mps") for kind in ("llama", "qwen3")]
    with Simulation():
        streams = [Guard(model, tokenizer).stream(QUESTION) for model in models]
    events = [[], []]

    def advance(index):
        with Simulation():
            events[index].append(next(streams[index], None))

    for _ in range(12):
        threads = [threading.Thread(target=advance, args=[index], daemon=True) for index in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(30)
            assert not thread.is_alive()
    assert [[event for event in seen if event][-1].answer for seen in events] == ["It is 42."] * 2


def test_cudnn_attention_comes_back_only_when_the_last_thread_leaves():
    first, second = working_on(["cuda"]), working_on(["cuda"])
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        still_off = not torch.backends.cuda.cudnn_sdp_enabled()
        other.submit(second.__exit__, None, None, None).result()
    assert still_off
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.filterwarnings("ignore:.*script_method")
@pytest.mark.parametrize("how", ["in place", "wrapped", "forward", "parts", "decoder"])
def test_layers_that_were_compiled_one_by_one_are_read(how, reader, tokenizer):
    model = tiny.model()
    for index, layer in enumerate(list(model.model.layers)):
        if how == "in place":
            layer.compile()
        elif how == "wrapped":
            model.model.layers[index] = torch.compile(layer)
        elif how == "forward":
            layer.forward = torch.compile(layer.forward)
        elif how == "parts":
            layer.self_attn, layer.mlp = torch.compile(layer.self_attn), torch.compile(layer.mlp)
    if how == "decoder":
        model.model = torch.compile(model.model)
    before, compiled = list(model.modules()), Reader(model, tokenizer, Settings())
    assert_same_evidence(read(compiled)[0], read(reader)[0], 1e-5)
    assert write(compiled, QUESTION, max_new_tokens=4)[0].ids == write(reader, QUESTION, max_new_tokens=4)[0].ids
    assert list(model.modules()) == before


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_logits_that_stop_being_finite_end_only_their_own_completion(value, tokenizer, monkeypatch):
    model = tiny.model()
    model.get_input_embeddings().weight.data[tokenizer.encode("#")] = value
    tiny.script(monkeypatch, tokenizer, "It is # and so on", "It is 42, and so on.", "It is # and so on")
    broken, sound = write(Reader(model, tokenizer, Settings()), QUESTION, QUESTION, width=2)
    assert (broken.result[0].response, broken.result[1].cause) == ("It is #", "not_finite")
    assert isinstance(sound.result[1], Evidence)
    assert sound.result[1].finite
    verdict = Guard(model, tokenizer).generate(QUESTION).verdict
    assert (verdict.status, verdict.cause) == ("unscored", "not_finite")
    assert "Try bfloat16 or float32" in verdict.reason


def test_a_model_that_gives_nan_at_once_writes_nothing(tokenizer):
    model = tiny.model()
    model.lm_head.weight.data[7] = torch.nan
    result = Guard(model, tokenizer).generate(QUESTION, temperature=1)
    assert (result.answer, result.verdict.cause) == ("", "not_finite")

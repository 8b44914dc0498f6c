from functools import partial

import pytest
import tiny
import torch
from helpers import QUESTION, RESPONSE, SMALL_MODEL, assert_same_evidence, read
from huggingface_hub import constants as hub_constants
from servers import Handler, closed_port

from rfs_guardrail import Guard, Sampling, Settings
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.decoding.picker import Picker
from rfs_guardrail.errors import ModelLoadError
from rfs_guardrail.model.loading import cpu_dtype, load
from rfs_guardrail.model.packed import Bfloat16Linear, Float16Linear, dtype_name, pack, packed_width


def test_int8_keeps_a_real_models_log_probabilities(small):
    exact, narrow = Reader(*small, Settings()), Reader(*load(SMALL_MODEL, "int8"), Settings())
    logprobs = torch.stack([read(reader)[0].tokens["logprob"] for reader in (exact, narrow)])
    assert 0.98 < logprobs.corrcoef()[0, 1] < 1
    assert narrow.card == exact.card


@pytest.mark.parametrize(
    ("billions", "free_gb", "fast_int8", "fast_bfloat16", "expected"),
    [
        (0.4, 16, True, True, "float32"),
        (3, 32, True, True, "int8"),
        (3, 32, False, True, "bfloat16"),
        (3, 32, False, False, "float32"),
        (3, 10, False, False, "bfloat16"),
        (3, 5, False, True, "int8"),
    ],
)
def test_the_cpu_dtype_follows_speed_and_memory(billions, free_gb, fast_int8, fast_bfloat16, expected):
    assert cpu_dtype(billions * 1e9, free_gb * 1e9, fast_int8=fast_int8, fast_bfloat16=fast_bfloat16) == expected


def test_a_folder_without_a_model_gets_one_line(tmp_path):
    with pytest.raises(ModelLoadError, match=r"^Cannot load [^\n]*a folder with a model\.$"):
        load(str(tmp_path))


def test_a_missing_folder_is_named_whatever_it_is_called(tmp_path):
    with pytest.raises(ModelLoadError, match="there is no such folder"):
        load(str(tmp_path / "aggregated-7b"))


def test_sampling_follows_temperature_and_top_p():
    picker = Picker(Sampling(temperature=0.5, top_p=0.9, seed=0), None)
    logits = torch.tensor([0.05, 0.3, 0.6, 0.05]).log() / 2
    picks = torch.tensor([picker.pick(logits + torch.tensor([0, 0, 0.01, 0]), []) for _ in range(2000)])
    assert set(picks.tolist()) == {1, 2}
    assert (picks == 2).float().mean() == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [(401, "RepoNotFound", "Check its spelling"), (403, "GatedRepo", "it is gated"), (None, None, "cannot be reached")],
)
def test_a_model_that_cannot_be_had_gets_one_line(server, tmp_path, monkeypatch, capfd, status, code, words):
    """The hub is a stand-in on loopback."""
    monkeypatch.setattr(
        Handler, "do_HEAD", lambda handler: handler.answer("", status, X_Error_Code=code), raising=False
    )
    monkeypatch.setattr(Handler, "do_GET", Handler.do_HEAD)
    hub = server.url if status else f"http://127.0.0.1:{closed_port()}"
    monkeypatch.setattr(hub_constants, "ENDPOINT", hub)
    monkeypatch.setattr(hub_constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda _seconds: None)  # the hub's client waits 23 s between its tries
    with pytest.raises(ModelLoadError, match=rf"^Cannot load 'some/model': [^\n]*{words}[^\n]*$"):
        load("some/model")
    assert capfd.readouterr().err == ""


def test_a_models_own_code_runs_only_if_asked_for(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text("raise ZeroDivisionError")
    with pytest.raises(ModelLoadError, match="trust_remote_code"):
        load(str(tmp_path))


packs = pytest.mark.skipif(not packed_width(), reason="this processor has no kernel for packed weights")


@packs
@pytest.mark.parametrize("make", [Float16Linear, Bfloat16Linear, partial(Bfloat16Linear, dtype=torch.float32)])
def test_a_packed_layer_gives_the_plain_product(make):
    """In float32, the kernel for bfloat16 runs on any processor."""
    if make is Bfloat16Linear and packed_width() != "bfloat16":
        pytest.skip("this processor lacks bfloat16")
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(96, 50).bfloat16().float(), torch.randn(2, 7, 192)[..., ::2]
    packed, tolerance = make(linear), 0.02 if make is Bfloat16Linear else 1e-5
    with torch.inference_mode():
        torch.testing.assert_close(packed(inputs), linear(inputs), atol=tolerance, rtol=0)
        torch.testing.assert_close(packed.weight, linear.weight, atol=1e-6, rtol=0)


@packs
@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_every_family_is_read_with_packed_weights(kind, tokenizer):
    exact, narrow = (tiny.model(kind).bfloat16().float() for _ in range(2))
    pack(narrow, "float16")
    readers = [Reader(model, tokenizer, Settings()) for model in (narrow, exact)]
    assert_same_evidence(*(read(reader)[0] for reader in readers))
    assert (readers[0].card, dtype_name(narrow)) == (readers[1].card, "packed float16")


@packs
def test_a_small_model_is_packed_by_default_and_its_risk_stays(small):
    packed, exact = Guard(SMALL_MODEL, device="cpu"), Guard(*small)
    assert dtype_name(packed.scorer.reader.model).startswith("packed")
    found, expected = (guard.score(QUESTION, RESPONSE) for guard in (packed, exact))
    assert (found.risk, found.profile) == (pytest.approx(expected.risk, abs=0.02), expected.profile)

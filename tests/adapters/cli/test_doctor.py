"""`rfs-guard doctor`, on tiny models and a loopback server."""

import re

import pytest
import tiny
import torch
from servers import Stall, closed_port, delta, raw, sse

from rfs_guardrail import Settings
from rfs_guardrail.capture.attention import Rule
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.sequences import LiveCapture
from rfs_guardrail.decoding.trial import Trial
from rfs_guardrail.scoring.profile import shipped


@pytest.fixture
def doctor(cli, model_folder, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.decoding.trial._MOST_TIMINGS", 1)
    return lambda *arguments, model=model_folder: cli("doctor", "--model", model, "--device", "cpu", *arguments)[:2]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_sound_setup_passes_and_is_described(doctor, dtype):
    status, out = doctor("--dtype", dtype)
    assert status == 0
    assert f"ok     Device    cpu, in {dtype}" in out
    assert re.search(r"note +Profile +portable, not fitted for this model.*rfs-guard calibrate", out)
    assert re.search(rf"ok +Tap +Differs from eager attention by at most .*; {dtype} allows", out)
    assert re.search(r"Reads [\d,]+ tokens a second; a plain pass reads [\d,]+", out)


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_the_trial_finds_each_family_like_eager_attention(kind, tokenizer):
    assert max(Trial(Reader(tiny.model(kind), tokenizer, Settings())).differences()) < 1e-4


def test_the_trial_leaves_the_model_as_it_was(tokenizer):
    model = tiny.model()
    model.set_attn_implementation("sdpa")

    def state():
        return [{k: dict(v) if isinstance(v, dict) else v for k, v in vars(m).items()} for m in model.modules()]

    before, config = state(), dict(vars(model.config))
    trial = Trial(Reader(model, tokenizer, Settings()))
    assert max(trial.differences()) < 1e-4
    assert min(trial.speeds()) > 0
    assert (state(), vars(model.config)) == (before, config)


@pytest.mark.parametrize("where", ["reading", "writing"])
def test_a_tap_that_computes_something_else_fails(doctor, where, monkeypatch):
    if where == "reading":
        monkeypatch.setattr("rfs_guardrail.capture.tap.Rule", lambda mask, scale, *_: Rule(mask, scale * 1.05))
    else:
        attend = LiveCapture.attend
        monkeypatch.setattr(LiveCapture, "attend", lambda *arguments: attend(*arguments) * 1.2)
    status, out = doctor()
    assert status == 1
    assert re.search(r"FAILED Tap +Differs .* Try --dtype float32", out)
    assert out.endswith("1 check failed.\n")


def test_a_model_that_gives_nan_fails(doctor, tokenizer, tmp_path):
    model = tiny.model()
    model.lm_head.weight.data[0] = torch.nan
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    status, out = doctor(model=tmp_path)
    assert status == 1
    assert re.search(r"FAILED Tap +not finite.*Try bfloat16", out)


def test_a_profile_is_held_against_the_model(doctor, reader, model_folder, tmp_path):
    other = next(profile for profile in shipped().values() if profile.model)
    status, out = doctor("--profile", other.name)
    assert status == 1
    assert re.search(r"FAILED Profile .*was fitted for .*rfs-guard calibrate", out)
    card = reader.card.model_copy(update={"name": str(model_folder)})
    shipped()["portable"].model_copy(update={"name": "mine", "model": card}).save(tmp_path / "mine.json")
    assert "ok     Profile   Fitted for this model: mine for" in doctor("--profile", tmp_path / "mine.json")[1]


@pytest.mark.parametrize("logprobs", [None, {"content": [{"token": "42", "logprob": -0.01}]}])
def test_the_upstream_is_listed_and_asked_for_a_few_tokens(doctor, server, logprobs):
    chunk = delta("stop", content="42")
    chunk["choices"][0]["logprobs"] = logprobs
    server.script.append(sse(chunk))
    status, out = doctor("--upstream", server.url)
    assert status == 0
    assert f"{server.url}/v1 offers writer." in out
    assert 'writer wrote "42"' in out
    assert ("ok     Logprobs" if logprobs else "WEAK   Logprobs  The writer's log-probabilities are missing") in out
    assert ("All checks passed" in out) == bool(logprobs)
    assert server.requests[0]["max_tokens"] == 24


def test_the_upstream_is_also_asked_with_a_tool_on_offer(doctor, server):
    server.script += [{"content": "One, two."}, {"content": "One, two.", "logprobs": False}]
    _, out = doctor("--upstream", server.url)
    assert ["tools" in request for request in server.requests] == [False, True]
    assert re.search(r"ok +Logprobs .*\nWEAK +Tools +With a tool on offer: .* missing", out)
    assert out.endswith("See the lines marked WEAK.\n")


@pytest.mark.parametrize(("name", "listed"), [("writer", True), ("other", False)])
def test_a_model_is_found_under_ollamas_default_tag(doctor, server, name, listed):
    server.models = ["writer:latest"]
    assert ("is not listed" not in doctor("--upstream", server.url, "--upstream-model", name)[1]) == listed


def test_the_upstream_is_tried_even_if_the_model_fails(doctor, tmp_path):
    status, out = doctor("--upstream", f"http://127.0.0.1:{closed_port()}", model=tmp_path / "absent")
    assert status == 1
    assert re.search(r"FAILED Model .*no such folder.*\nFAILED Upstream .*Check --upstream.*\n2 checks failed", out)


def test_a_silent_upstream_is_not_waited_for(doctor, server, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.adapters.cli.doctor._WRITING_SECONDS", 0.2)
    server.script.append(stall := Stall())
    status, out = doctor("--upstream", server.url)
    assert status == 1
    assert "FAILED Upstream  No reply in 0.2 s" in out
    assert stall.hung_up.wait(10)


@pytest.mark.parametrize("refuses", [False, True])
def test_a_servers_text_stays_plain_text(doctor, server, refuses):
    text = "\x1b[2J[red]a\nok     Forged"
    server.models = [text]
    server.script.append(raw({"error": {"message": text}}, 403) if refuses else {"content": text})
    status, out = doctor("--upstream", server.url)
    assert status == refuses
    assert "\x1b" not in out
    assert r"offers \x1b[2J[red]a ok Forged" in out
    assert not re.search("^ok +Forged", out, re.MULTILINE)

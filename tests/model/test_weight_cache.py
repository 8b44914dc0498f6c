"""Converted weights on disk: what is used again, what is made anew, and trouble with the disk."""

import os
import shutil
import threading
from types import SimpleNamespace

import pytest
import tiny
import torch
from disks import room_for
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from rfs_guardrail.model import int8, weight_cache
from rfs_guardrail.model.loading import load
from rfs_guardrail.model.weight_cache import WeightCache, cache_root, folder_of

IDS = torch.arange(20)[None]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.fixture
def folder(tmp_path, tokenizer):
    tiny.model().save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def start(folder, monkeypatch):
    """Loads the model in int8, and gives its logits and the number of matrices that had to be rounded."""
    rounded, round_weights = [], int8.round_weights
    monkeypatch.setattr(int8, "round_weights", lambda weights: rounded.append(1) or round_weights(weights))

    def run():
        rounded.clear()
        model, _ = load(str(folder), "int8")
        return SimpleNamespace(model=model, logits=model(IDS).logits.detach(), rounded=len(rounded))

    return run


def files(folder):
    return sorted(folder_of(str(folder)).iterdir())


def test_a_second_start_rounds_nothing_and_gives_the_same_numbers(start, folder):
    first, second = start(), start()
    assert first.rounded == len(files(folder))
    assert second.rounded == 0
    assert torch.equal(first.logits, second.logits)


def test_the_files_serve_another_processor(start, monkeypatch):
    first = start()
    monkeypatch.setattr(int8, "best_kernel", lambda: "plain")
    second = start()
    assert second.rounded == 0
    assert torch.stack([first.logits.flatten(), second.logits.flatten()]).corrcoef()[0, 1] > 0.98


def test_one_changed_weight_is_noticed_though_the_size_and_date_stay(start, folder):
    first, path = start(), folder / "model.safetensors"
    before, weights = path.stat(), {name: weight.clone() for name, weight in load_file(path).items()}
    weights["model.layers.0.mlp.down_proj.weight"][3, 3] = 5
    save_file(weights, path, {"format": "pt"})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = start()
    assert second.rounded == first.rounded == len(files(folder))
    assert not torch.equal(first.logits, second.logits)


def test_a_new_commit_on_the_hub_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository, weights = tmp_path / "models--some--model", [torch.ones(4, 4)]
    (repository / "refs").mkdir(parents=True)
    found = []
    for number, commit in enumerate(["a" * 40, "a" * 40, "b" * 40]):
        (repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        (repository / "snapshots" / commit / "config.json").write_text("{}")
        (repository / "refs" / "main").write_text(commit)
        made = {"number": torch.tensor([number])}
        found.append(WeightCache("some/model").converted("layer", weights, lambda _, made=made: made)["number"].item())
    assert found == [0, 0, 2]


def test_files_of_another_format_are_made_anew(start, monkeypatch):
    first = start()
    monkeypatch.setattr(weight_cache, "_VERSION", 0)
    assert start().rounded == first.rounded


def test_only_damaged_and_missing_files_are_made_anew(start, folder):
    first = start()
    empty, cut, rubbish, flipped, swapped, other, missing, *_ = files(folder)
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-1])
    rubbish.write_bytes(b"\xff" * 100)
    content = bytearray(flipped.read_bytes())
    content[-100] ^= 1
    flipped.write_bytes(content)
    shutil.copy(other, swapped)
    missing.unlink()
    second = start()
    assert second.rounded == 6
    assert torch.equal(first.logits, second.logits)
    assert start().rounded == 0


def test_what_a_killed_process_left_is_removed_but_not_what_another_is_writing(start, folder):
    kept = folder_of(str(folder))
    kept.mkdir(parents=True)
    old, new = kept / ".lm_head.safetensors.1.part", kept / ".lm_head.safetensors.2.part"
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    start()
    assert not old.exists()
    assert new.exists()


def test_starts_at_once_all_get_whole_weights(folder, caplog):
    weights, results = [torch.randn(300, 64)], []
    expected, together = int8.round_weights(weights), threading.Barrier(4, timeout=60)

    def convert(given):
        together.wait()  # each has found no file
        return int8.round_weights(given)

    def run():
        kept = WeightCache(str(folder))
        results.extend(kept.converted(f"layer{number}", weights, convert) for number in range(10))

    threads = [threading.Thread(target=run) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    results.append(WeightCache(str(folder)).converted("layer0", weights, pytest.fail))
    assert len(results) == 41
    for result in results:
        torch.testing.assert_close(result, expected, atol=0, rtol=0)
    assert len(files(folder)) == 10
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.usefixtures("capsys")  # pytest would keep the progress bar in a file
def test_a_disk_that_fills_costs_one_warning_and_leaves_no_part(start, folder, caplog):
    with room_for(100):
        first = start()
    (warning,) = [message for message in caplog.messages if "converted again" in message]
    assert "Make room" in warning
    assert files(folder) == []
    assert torch.equal(first.logits, start().logits)


def test_the_last_of_a_disk_is_spared(start, folder, caplog, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    start()
    assert files(folder) == []
    assert "nearly full" in caplog.text


def test_a_place_that_cannot_be_written_does_not_stop_a_start(start, tmp_path, caplog):
    (tmp_path / "assets").write_text("a file")
    assert start().logits.isfinite().all()
    assert "HF_ASSETS_CACHE" in caplog.text


def test_the_command_shows_and_clears_while_a_model_runs_on(start, folder, cli):
    assert "No converted weights" in cli("cache")[1]
    first = start()
    WeightCache("another/model").converted("layer", [torch.ones(4, 4)], int8.round_weights)
    status, listed, _ = cli("cache")
    assert status == 0
    assert f"kB  {folder_of(str(folder)).name}" in listed
    assert "another--model" in listed
    assert cli("cache", "no/such", "--clear")[0] == 2
    assert cli("cache", folder, "--clear")[0] == 0
    assert list(cache_root().iterdir()) == [folder_of("another/model")]
    assert cli("cache", "--clear")[0] == 0
    assert list(cache_root().iterdir()) == []
    assert torch.equal(first.model(IDS).logits, first.logits)

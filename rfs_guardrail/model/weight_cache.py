"""Keeps converted weights on disk, so that a model is converted only at its first start.

Each layer has one file, which appears whole or not at all, and says which weights it was made from. So processes need
no lock, and one that is killed leaves the layers that it finished. A file that does not fit is made again. The files
hold plain matrices, which mean the same to any processor and any version of torch.
"""

import hashlib
import logging
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import constants, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from rfs_guardrail.files import WriteError, write_errors, write_whole

_log = logging.getLogger(__name__)
_VERSION = 1  # raise it when the files' layout or the rounding changes
_SPARED_BYTES = 2 * 10**9  # of the disk, which the cache never takes
_ABANDONED_AFTER = 600  # seconds since a part of a file was last written
Tensors = dict[str, Tensor]


class WeightCache:
    """The converted layers of one checkpoint. Trouble with the disk never stops a model from loading."""

    def __init__(self, model: str) -> None:
        self._model, self._folder = model, folder_of(model)
        self._revision = _revision_of(model)
        self._has_begun = self._has_failed = False

    def converted(self, layer: str, weights: list[Tensor], convert: Callable[[list[Tensor]], Tensors]) -> Tensors:
        """Return `convert(weights)`, from the disk if it is there."""
        path = self._folder / f"{layer}.safetensors"
        # Two rows of each tell if another version of transformers gives this name to other weights.
        samples = [(*weight.shape, _checksum(weight.detach()[[0, -1]])) for weight in weights]
        source = f"{_VERSION} {self._revision} {samples}"
        with suppress(OSError, RuntimeError, SafetensorError), safe_open(path, "pt") as file:
            tensors: Tensors = file.get_tensors()
            if file.metadata() == _label(source, tensors):
                return tensors

        if not self._has_begun:
            self._has_begun = True
            _log.info("Converting the weights, which can take a minute. They are kept in %s.", self._folder)
            self._remove_abandoned()
        tensors = convert(weights)
        if not self._has_failed:
            try:
                self._write(path, save(tensors, _label(source, tensors)))
            except WriteError as error:
                self._give_up(error)
        return tensors

    def _write(self, path: Path, content: bytes) -> None:
        with write_errors(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if shutil.disk_usage(self._folder).free < len(content) + _SPARED_BYTES:
                raise WriteError(f"The disk of {self._folder} is nearly full. Make room, or choose another place.")
        write_whole(path, content, private=False)

    def _give_up(self, error: WriteError) -> None:
        if not self._has_failed:
            self._has_failed = True
            _log.warning(
                "%s will be converted again at its next start. %s HF_ASSETS_CACHE sets the place.", self._model, error
            )

    def _remove_abandoned(self) -> None:
        """Remove what a killed process was writing."""
        with suppress(OSError):
            for part in self._folder.glob(".*.part"):
                if part.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    part.unlink()


def cache_root() -> Path:
    return Path(constants.HF_ASSETS_CACHE).expanduser() / "rfs-guardrail" / "weights"


def folder_of(model: str) -> Path:
    """Return where a model's converted weights are kept. It has the end of the model's name, for people to read."""
    name = str(Path(model).resolve()) if Path(model).is_dir() else model
    readable = re.sub(r"[^\w.-]+", "--", name, flags=re.ASCII)[-100:].lstrip("-.")
    return cache_root() / f"{readable}-{_digest(name)[:8]}"


def _revision_of(model: str) -> str:
    """Return a value that changes with the checkpoint: a hub's commit, or the sizes and times of a folder's files."""
    if not Path(model).is_dir():
        return Path(str(try_to_load_from_cache(model, "config.json"))).parent.name
    states = []
    for path in sorted(Path(model).iterdir()):
        if path.is_file() and (path.suffix in (".safetensors", ".bin") or path.name.endswith("config.json")):
            found = path.stat()
            states.append((path.name, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return _digest(str(states))


def _label(source: str, tensors: Tensors) -> dict[str, str]:
    contents = {name: f"{one.dtype} {tuple(one.shape)} {_checksum(one)}" for name, one in tensors.items()}
    return {"source": source} | contents


def _checksum(tensor: Tensor) -> int:
    """Add up a tensor's bytes, eight at a time. That finds damage as fast as memory can be read."""
    content = tensor.flatten().view(torch.uint8).numpy()
    whole = len(content) // 8 * 8
    return int(content[:whole].view(np.uint64).sum()) + int(content[whole:].sum())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()

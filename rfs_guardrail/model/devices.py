"""The rules for working on an accelerator: which card, one thread at a time on MPS, and copies that seldom wait."""

import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rfs_guardrail.errors import InputError

_MPS_LOCK = threading.RLock()
_HEADROOM = 1.25  # what a model needs of a card, as a multiple of its weights

KeyT = TypeVar("KeyT")


class _WithoutCudnn:
    """Keeps cuDNN's attention off while any thread is inside. It would make a new plan for each new length.

    The choice holds for the whole process, so the first thread in makes it and the last one out undoes it.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._choice = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                allowed = {
                    SDPBackend.FLASH_ATTENTION: torch.backends.cuda.flash_sdp_enabled(),
                    SDPBackend.EFFICIENT_ATTENTION: torch.backends.cuda.mem_efficient_sdp_enabled(),
                    SDPBackend.MATH: True,
                }
                self._choice.enter_context(sdpa_kernel([backend for backend, on in allowed.items() if on]))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._choice.close()


_WITHOUT_CUDNN = _WithoutCudnn()


def placement(device: str, weight_bytes: int) -> dict[str, Any]:
    """Return the arguments with which transformers loads a model on a device. "auto" means one CUDA card.

    Only a list of cards, such as "cuda:0,1", spreads the model.
    """
    if device == "auto":
        return {"device_map": f"cuda:{_card_with_room(weight_bytes * _HEADROOM)}"}
    if not device.startswith("cuda:"):
        return {"device_map": device}
    count = torch.cuda.device_count()
    names = re.split(r",\s*(?:cuda:)?", device.removeprefix("cuda:"))
    if not set(names) <= {str(card) for card in range(count)}:
        cards = ", ".join(f"cuda:{card}" for card in range(count))
        raise InputError(f"This machine has no device {device!r}. Choose among {cards}.")
    if len(names) == 1:
        return {"device_map": device}
    return {"device_map": "auto", "max_memory": {int(name): _free_bytes(int(name)) for name in names}}


def _card_with_room(need: float) -> int:
    """Return the first card with room, or else the one with the most. Asking a card takes some of its memory."""
    current, free = torch.cuda.current_device(), {}
    for card in sorted(range(torch.cuda.device_count()), key=lambda card: card != current):
        free[card] = _free_bytes(card)
        if free[card] >= need:
            return card
    return max(free, key=free.__getitem__)


def _free_bytes(card: int) -> int:
    try:
        free, _ = torch.cuda.mem_get_info(card)
    except RuntimeError:  # the card is too full even to be asked, or another process has it to itself
        return 0
    return free + torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)


def device_types(model: nn.Module) -> frozenset[str]:
    """Return the types of device on which a model computes. Offloaded weights are brought to the accelerator."""
    types = {parameter.device.type for parameter in model.parameters()}
    if "meta" in types:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        types = types - {"meta"} | {accelerator.type if accelerator else "cpu"}
    return frozenset(types)


@contextmanager
def working_on(types: Collection[str]) -> Iterator[None]:
    """Enclose tensor work on these types of device. Two threads at work on MPS can crash the process.

    It may be nested. Inside it, never yield or wait for another thread, which may need the same lock.
    """
    with ExitStack() as rules:
        if "mps" in types:
            rules.enter_context(_MPS_LOCK)
        if "cuda" in types:
            rules.enter_context(_WITHOUT_CUDNN)
        yield


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to a device. An ordinary copy to a CUDA card would first wait for all of the card's work."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def to_host(tensors: Mapping[KeyT, Tensor]) -> dict[KeyT, Tensor]:
    """Bring tensors of any shapes and dtypes to the host in one copy for each device, since every copy waits for it."""
    found = dict(tensors)
    by_device: dict[torch.device, list[KeyT]] = defaultdict(list)
    for key, tensor in tensors.items():
        if not tensor.is_cpu:
            by_device[tensor.device].append(key)
    for keys in by_device.values():
        parts = [_as_bytes(tensors[key]) for key in keys]
        copies = torch.cat(parts).cpu().split([len(part) for part in parts])
        for key, copy in zip(keys, copies, strict=True):
            found[key] = torch.empty(tensors[key].shape, dtype=tensors[key].dtype)
            _as_bytes(found[key]).copy_(copy)
    return found


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)

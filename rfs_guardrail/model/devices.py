"""The rules for working on an accelerator: which card, one thread at a time on MPS, and copies that seldom wait."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

_MPS_LOCK = threading.RLock()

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

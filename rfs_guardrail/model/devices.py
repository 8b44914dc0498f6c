"""The rules for working on an accelerator: one thread at a time on MPS, and no cuDNN attention on CUDA."""

import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

_MPS_LOCK = threading.RLock()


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

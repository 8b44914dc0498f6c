"""Writes completions with the model in this process, gathering their evidence on the way."""

from collections.abc import Generator, Iterable

import torch
from torch import Tensor

from rfs_guardrail.capture.evidence import measure
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.chat.prompt import shared_length
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.model.devices import to_device, to_host, working_on
from rfs_guardrail.model.memory import memory_watched

_NOT_FINITE = "the model gave NaN or infinity while it wrote. Try bfloat16 or float32."


def decode(
    reader: Reader, completions: Iterable[Completion], width: int = 1
) -> Generator[list[Completion], None, None]:
    """Generate `width` completions at a time, yielding the batch after each token. One that ends makes room at once."""
    waiting = iter(completions)
    batch: list[Completion] = []
    with reader.tap() as tap:
        while True:
            batch = [completion for completion in batch if completion.result is None]
            unread = 0
            while len(batch) < (width if tap.packs else 1) and unread < reader.settings.batch_tokens:
                if (completion := next(waiting, None)) is None:
                    break
                if completion.result is None:
                    _share_prefix(completion, [other for other in batch if other.result is None])
                    unread += len(completion.unread())
                batch.append(completion)
            if not batch:
                return
            if active := [completion for completion in batch if completion.result is None]:
                with working_on(tap.device_types):
                    _step(reader, tap, active)
            yield batch


def _share_prefix(completion: Completion, others: list[Completion]) -> None:
    lengths = [shared_length(completion.ids[:-1], other.ids[: other.prompt_size]) for other in others]
    if any(lengths):
        completion.capture.inherit(others[lengths.index(max(lengths))].capture.kept, max(lengths))


@torch.inference_mode()
def _step(reader: Reader, tap: Tap, batch: list[Completion]) -> None:
    unread = [completion.unread() for completion in batch]
    growth = sum(completion.capture.growth(len(ids)) for completion, ids in zip(batch, unread, strict=True))
    need = reader.host_bytes(sum(map(len, unread)), growth)
    try:
        with memory_watched(sum(len(completion.ids) for completion in batch), need):
            finals = tap.forward([(completion.capture, ids) for completion, ids in zip(batch, unread, strict=True)])
            logits = tap.logits(torch.stack([final[-1] for final in finals]))
            _write_next(batch, logits)
    except UnscorableError as error:
        for completion in batch:
            if completion.result is None:
                completion.finish(cut_off=True, error=UnscorableError(error.cause, error.detail))


def _write_next(batch: list[Completion], logits: Tensor) -> None:
    """Add a token to each completion, or stop one whose logits are broken. Minus infinity only rules a token out."""
    choices = [torch.as_tensor(completion.choose(row)) for completion, row in zip(batch, logits, strict=True)]
    chosen = torch.stack([to_device(choice, logits.device) for choice in choices])
    found = to_host({"tokens": chosen, "measures": measure(logits, chosen), "sound": logits.amax(1).isfinite()})
    tokens, measures, sound = found["tokens"].tolist(), found["measures"].split(1), found["sound"].tolist()
    for completion, token, measured, ok in zip(batch, tokens, measures, sound, strict=True):
        if ok:
            completion.accept(token, measured)
        else:
            completion.finish(cut_off=True, error=UnscorableError("not_finite", _NOT_FINITE))

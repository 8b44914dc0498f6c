"""The tap: runs a model with our function in transformers' attention interface.

Several sequences share a forward pass by lying end to end in one row, so there is no padding. Every layer but attention
treats tokens alike, and attention is computed for each sequence by its own SequenceCapture.
"""

import inspect
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.masking_utils import causal_mask_function

from rfs_guardrail.capture.attention import Mask, Rule
from rfs_guardrail.capture.sequences import SequenceCapture
from rfs_guardrail.errors import UnsupportedModelError
from rfs_guardrail.model.anatomy import decoder_blocks, input_device, residual_stream, text_decoder
from rfs_guardrail.model.devices import device_types, to_device, working_on
from rfs_guardrail.model.shadow import shadow
from rfs_guardrail.threads import check_deadline

_NAME = "rfs_guardrail"
_PLAIN_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_FEED_FORWARD = ("mlp", "feed_forward")
_CPU_ROWS = 512
_DEVICE_ROWS = 4_096
_OFFLOAD_LOCK = threading.Lock()

Feed = tuple[SequenceCapture, Sequence[int]]


def rope_types(config: Any) -> set[str]:
    rope = getattr(config, "rope_parameters", None) or {}
    return {part.get("rope_type", "default") for part in (rope, *rope.values()) if isinstance(part, dict)}


def can_pack(model: Any) -> bool:
    """Whether sequences can share a row: not if a layer is recurrent, or the longest sets the position encoding."""
    config = model.config.get_text_config()
    plain = set(getattr(config, "layer_types", None) or ()) <= _PLAIN_LAYERS
    return plain and not getattr(model, "_is_stateful", False) and not rope_types(config) & {"dynamic", "longrope"}


class Tap:
    """Runs the forward passes of one call, on a shadow of the model so that other threads are not affected.

    Call it, and work on the tensors that it gives, inside `working_on(tap.device_types)`. With `layers`, the later
    ones are left out, so its logits mean nothing.
    """

    def __init__(self, model: Any, state_layers: Iterable[int], layers: int | None = None) -> None:
        self.packs = can_pack(model)
        self.device_types = device_types(model)
        with working_on(self.device_types):
            self._model: Any = shadow(model, _NAME)
        self._config = model.config.get_text_config()
        self._decoder = text_decoder(self._model)
        # In older releases of transformers, and in models' own code, the cache has a longer name.
        takes_cache = "cache" in inspect.signature(type(self._decoder).forward).parameters
        self._cache_name = "cache" if takes_cache else "past_key_values"
        self._device = input_device(self._model)
        # accelerate's hooks keep one table of the offloaded weights that are loaded at the moment.
        offloaded = any(parameter.is_meta for parameter in model.parameters())
        self._lock = _OFFLOAD_LOCK if offloaded else threading.Lock()
        self._feeds: list[tuple[SequenceCapture, slice]] = []
        self._layer = 0
        self._positions = torch.zeros(0)
        self._output: Any = None
        blocks = decoder_blocks(self._decoder, self._config.num_hidden_layers)
        self._final = len(blocks) if len(blocks) in state_layers else None
        for layer in set(state_layers) - {len(blocks)}:
            if layer == layers:  # the block that would take these states is left out
                blocks[layer - 1].register_forward_hook(partial(self._after_block, layer))
            else:
                blocks[layer].register_forward_pre_hook(partial(self._before_block, layer), with_kwargs=True)
        if layers is not None:
            del blocks[layers:]
        self._tempered: set[nn.Module] = set()
        for module in self._decoder.modules():
            vars(module)["_rfs_tap"] = self
            if getattr(module, "attn_temperature_tuning", False) and not module.use_rope:
                module.attn_temperature_tuning = False
                self._tempered.add(module)
        for mlp in (getattr(block, name, None) for block in blocks for name in _FEED_FORWARD if not offloaded):
            if mlp is not None and hasattr(mlp, "down_proj"):
                vars(mlp)["forward"] = partial(_in_slices, mlp.forward)

    def close(self) -> None:
        """Break the reference cycles, so that device memory is freed now and not at the next collection."""
        vars(self).clear()

    @torch.inference_mode()
    def forward(self, feeds: Sequence[Feed]) -> list[Tensor]:
        """Run each capture's next tokens through the model, and return their final hidden states."""
        sizes = [len(ids) for _, ids in feeds]
        ends = accumulate(sizes)
        self._feeds = [(capture, slice(end - len(ids), end)) for (capture, ids), end in zip(feeds, ends, strict=True)]
        self._layer = 0
        tokens = [token for _, ids in feeds for token in ids]
        positions = [capture.position + offset for capture, ids in feeds for offset in range(len(ids))]
        inputs = to_device(torch.tensor([tokens, positions]), self._device)
        self._positions = inputs[1]
        first = feeds[0][0]
        cached = first.needs_cache and not self.packs
        # Without a mask, transformers would find the sequences by their positions and mask by place in the row.
        mask = torch.ones_like(inputs[:1], dtype=torch.bool) if self.packs else None
        arguments = {"input_ids": inputs[:1], "position_ids": inputs[1:], "attention_mask": mask}
        options = {self._cache_name: first.cache, "use_cache": cached}
        self._output = None
        try:
            with self._lock:
                self._output = self._decoder(**arguments, **options)
            states: Tensor = self._output.last_hidden_state[0]
            if self._final is not None:
                self._observe(self._final, states)
        finally:
            self._feeds = []
        if cached and first.cache is None:  # RecurrentGemma returns none, and would start anew without one
            first.cache = getattr(self._output, self._cache_name, DynamicCache(config=self._config))
        for capture, ids in feeds:
            capture.position += len(ids)
            capture.inherited = {}
        return list(states.split(sizes))

    @torch.inference_mode()
    def logits(self, states: Tensor) -> Tensor:
        """Turn final states into logits through the model's own `forward`, since some models scale or cap them."""
        self._output.last_hidden_state = states[None]
        forward = vars(self._decoder).pop("forward", None)
        vars(self._decoder)["forward"] = lambda *_, **__: self._output
        try:
            with self._lock:
                blank = torch.zeros(1, len(states), dtype=torch.long, device=self._device)
                logits: Tensor = self._model(input_ids=blank, use_cache=False).logits[0]
        finally:
            del vars(self._decoder)["forward"]
            if forward:
                vars(self._decoder)["forward"] = forward
        return logits

    def lens(self, states: Tensor) -> Tensor:
        """Turn an inner layer's states into logits, applying the norm that final states have had already."""
        norms = (getattr(self._decoder, name, None) for name in ("norm", "final_layernorm", "final_layer_norm", "ln_f"))
        norm = next(filter(None, norms), None)
        if norm is None:
            raise UnsupportedModelError(
                "This model's final norm was not found, so it has no logit lens. Leave out rhd."
            )
        with torch.inference_mode():
            return self.logits(norm(states.to(self._output.last_hidden_state.device)))

    def temper(self, module: Any, queries: Tensor) -> Tensor:
        """Scale late queries in Llama 4's layers without RoPE. The model would go by place in the row, not position."""
        if module not in self._tempered:
            return queries
        stretches = (self._positions.to(queries.device) + 1) // module.floor_scale
        factors: Tensor = 1 + module.attn_scale * stretches.float().log1p()
        return (queries * factors[:, None]).to(queries.dtype)

    def attend(self, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        check_deadline()
        count = queries.shape[1]
        if keys.shape[1] > count:  # captures keep the earlier ones themselves
            keys, values = keys[:, -count:], values[:, -count:]
        layer, self._layer = self._layer, self._layer + 1
        if len(self._feeds) == 1:
            return self._feeds[0][0].attend(layer, rule, queries, keys, values).transpose(0, 1).contiguous()
        parts = [
            capture.attend(layer, rule, queries[:, span], keys[:, span], values[:, span]).transpose(0, 1)
            for capture, span in self._feeds
        ]
        return torch.cat(parts)

    def _before_block(self, layer: int, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._observe(layer, residual_stream(args[0] if args else kwargs["hidden_states"], self._config))

    def _after_block(self, layer: int, _: nn.Module, __: object, output: Any) -> None:
        self._observe(layer, residual_stream(output[0] if isinstance(output, tuple) else output, self._config))

    def _observe(self, layer: int, states: Tensor) -> None:
        for capture, span in self._feeds:
            capture.observe(layer, states[span])


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: object, **options: Any
) -> tuple[Tensor, None]:
    biased = any(options.get(name) is not None for name in ("position_bias", "alibi"))
    if biased or not isinstance(attention_mask, Mask):
        raise UnsupportedModelError("its attention takes a bias or a mask of its own")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    rule = Rule(attention_mask, scale, options.get("softcap"), options.get("s_aux"))
    tap = module._rfs_tap
    return tap.attend(rule, tap.temper(module, query[0]), key[0], value[0])[None], None


def _mask(mask_function: Callable[..., Any] = causal_mask_function, **options: Any) -> Mask:
    if mask_function is causal_mask_function:
        return Mask()
    if not options.get("local_size"):
        raise UnsupportedModelError("its attention is not causal")
    return Mask(mask_function, options["local_size"], options.get("device"))


def _in_slices(forward: Callable[..., Tensor], states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Run a feed-forward layer on slices of the tokens. It is a model's widest part, and treats each token alone."""
    rows = _CPU_ROWS if states.is_cpu else _DEVICE_ROWS
    if args or kwargs or states.shape[-2] < 2 * rows:
        return forward(states, *args, **kwargs)
    output = torch.empty_like(states)
    for part, place in zip(*(whole.chunk(states.shape[-2] // rows, -2) for whole in (states, output)), strict=True):
        place.copy_(forward(part))
    return output


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _mask)

"""The Reader: the model whose attention and hidden states are tapped, with its limits and memory needs."""

from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule, attend
from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.capture.plan import CapturePlan, all_heads_fit
from rfs_guardrail.capture.prefixes import PrefixCache
from rfs_guardrail.capture.reliance import state_layers
from rfs_guardrail.capture.sequences import SequenceCapture
from rfs_guardrail.capture.tap import Tap, can_pack, rope_types
from rfs_guardrail.capture.totals import Totals
from rfs_guardrail.chat.dialect import Dialect
from rfs_guardrail.chat.tokens import PromptTokens, TokenLabels
from rfs_guardrail.errors import InputError, UnscorableError, UnsupportedModelError
from rfs_guardrail.model.anatomy import input_device, unsupported
from rfs_guardrail.model.devices import device_types, working_on
from rfs_guardrail.model.failures import loading_errors
from rfs_guardrail.model.packed import count_parameters, dtype_name
from rfs_guardrail.settings import PUBLISHED, Settings

_PIECE = 2**15
_LONG_TOKEN = 16  # characters


class Reader:
    """A model and its tokenizer, checked once and ready to tap. Threads can share it."""

    def __init__(self, model: Any, tokenizer: Any, settings: Settings) -> None:
        self.model = _unwrapped(model)
        _decompress(self.model)
        self.tokenizer = tokenizer
        self.settings = settings
        self.card, self._sizes = _survey(self.model)
        if not getattr(tokenizer, "is_fast", False):
            raise InputError("The tokenizer gives no character offsets. Load it with AutoTokenizer.from_pretrained.")
        if not -self.card.depth - 1 <= settings.rfs.layer <= self.card.depth:
            raise InputError(f"rfs.layer is {settings.rfs.layer}. Choose one from 0 to {self.card.depth}.")
        self.plan = CapturePlan(frozenset({PUBLISHED, settings.rfs}))
        ends = getattr(self.model.generation_config, "eos_token_id", None)
        self.end_ids = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
        self.dialect = Dialect(tokenizer, settings, self.end_ids)
        config = self.model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", None) or settings.max_tokens
        self.rope_switch: int | None = None
        """The length past which the model encodes all positions differently, the earlier ones too."""
        if "longrope" in rope_types(config):
            self.rope_switch = config.rope_parameters.get("original_max_position_embeddings")
        limit = settings.cache_mb * 2**20 * can_pack(self.model)
        self.prefixes = PrefixCache(self.model, limit, self._sizes.cache, len(self.card.heads))
        """Its limit is 0 for a model that cannot go on from keys and values alone."""

    @property
    def dtype(self) -> str:
        return dtype_name(self.model)

    def tap(self, plan: CapturePlan | None = None) -> closing[Tap]:
        plan, depth = plan or self.plan, self.card.depth
        return closing(Tap(self.model, {*plan.states(depth), *state_layers(depth)}, plan.layers))

    def labels(self) -> TokenLabels:
        return TokenLabels(self.settings.rfs.stop_words)

    def totals(self, prompt: PromptTokens, labels: TokenLabels, plan: CapturePlan) -> Totals:
        return Totals(self.card, plan, prompt, labels)

    def cache_bytes(self, tokens: int) -> int:
        """The bytes of these tokens' keys and values."""
        return tokens * self._sizes.cache

    def host_bytes(self, tokens: int, kept: int, steps: int = 0, plan: CapturePlan | None = None) -> int:
        """Estimate the bytes of a CPU pass over `tokens`, if `kept` more tokens' keys and values outlast it."""
        if self.model.device.type != "cpu":
            return 0
        card, sizes, plan = self.card, self._sizes, plan or self.plan
        each = 6 * sizes.state + 4 * sizes.query + 4 * sizes.key
        each += len(card.heads) * (sizes.query + sizes.key) if "chain" in plan.details else 0
        matrices = max(card.heads) + 4 * sum(plan.focused_heads(card).values())
        matrices += 2 * sum(card.heads) if plan.all_heads and all_heads_fit(card, steps) else 0
        return tokens * each + kept * sizes.cache + 4 * matrices * steps**2

    def huge(self, text: str, limit: int) -> UnscorableError | None:
        """Return an error for text so far past a limit that counting its tokens would be slow; else None."""
        if len(text) <= _LONG_TOKEN * limit or not self.exceeds(text, limit):
            return None
        return UnscorableError("too_long", f"the trace has {len(text):,} characters; the limit is {limit:,} tokens.")

    def exceeds(self, text: str, limit: int) -> bool:
        """Whether text has over `limit` tokens. It is counted in pieces, so huge text is refused quickly."""
        pieces = (
            text[start : start + _PIECE].encode(errors="replace").decode() for start in range(0, len(text), _PIECE)
        )
        counts = (len(self.tokenizer.encode(piece, add_special_tokens=False, verbose=False)) - 2 for piece in pieces)
        return any(total > limit for total in accumulate(counts))  # a cut can add two tokens

    def excess(self, tokens: int, steps: int) -> UnscorableError | None:
        """Return an error for the first limit that a trace of this size is past; else None."""
        limits = (
            (tokens, self.context, "tokens, and the model's context is", "Use a model with a longer context."),
            (tokens, self.settings.max_tokens, "tokens, and max_tokens is", "Raise that setting."),
            (steps, self.settings.max_steps, "steps, and max_steps is", "Raise that setting."),
        )
        for value, limit, what, remedy in limits:
            if value > limit:
                return UnscorableError("too_long", f"the trace has {value:,} {what} {limit:,}. {remedy}")
        return None


@dataclass
class _TokenBytes:
    """The bytes that one token takes: in a layer, and in the keys and values of all layers."""

    state: int = 0
    query: int = 0
    key: int = 0
    cache: int = 0


class _HeadCount(SequenceCapture):
    """A capture that only notes the model's heads and sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.heads: list[int] = []
        self.width = 0
        self.sizes = _TokenBytes()

    def attend(self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        self.heads.append(len(queries))
        self.sizes.query, self.sizes.key = queries[:, 0].nbytes, keys[:, 0].nbytes
        self.sizes.cache += keys[:, 0].nbytes + values[:, 0].nbytes
        return attend(rule, queries, keys, values)

    def observe(self, layer: int, states: Tensor) -> None:
        self.width, self.sizes.state = states.shape[-1], states[0].nbytes


def _survey(model: Any) -> tuple[ModelCard, _TokenBytes]:
    """Run two tokens through the tap, to find the attention layers and to refuse a model that cannot be read."""
    count = _HeadCount()
    try:
        if model.config.is_encoder_decoder or not model.can_generate():
            raise UnsupportedModelError("it is not a decoder with a language-model head")
        with closing(Tap(model, [0])) as tap, working_on(tap.device_types):
            tap.logits(tap.forward([(count, [0, 0])])[0])
        if not count.heads:
            raise UnsupportedModelError("none of its layers calls transformers' attention interface")
    except (UnsupportedModelError, AttributeError, TypeError, KeyError) as error:
        known = isinstance(error, UnsupportedModelError)
        cause = error if known else "it does not run through transformers' attention interface"
        raise unsupported(type(model).__name__, cause) from error
    card = ModelCard(
        name=model.config.name_or_path or type(model).__name__,
        parameters=count_parameters(model),
        depth=model.config.get_text_config().num_hidden_layers,
        width=count.width,
        heads=tuple(count.heads),
    )
    return card, count.sizes


def _decompress(model: Any) -> None:
    """Have compressed-tensors unpack a model's weights. It does so in the first ordinary pass, which no tap makes."""
    if hasattr(model, "ct_decompress_hook"):
        with loading_errors(type(model).__name__, "compressed-tensors"), working_on(device_types(model)):
            blank = torch.zeros(1, 1, dtype=torch.long, device=input_device(model))
            with torch.no_grad():
                model(input_ids=blank, use_cache=False)


def _unwrapped(model: Any) -> Any:
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"Give a model's name or a loaded transformers model, not a {type(model).__name__}.")
    model = getattr(model, "_orig_mod", model)  # torch.compile
    return model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT, whose layers stay inside

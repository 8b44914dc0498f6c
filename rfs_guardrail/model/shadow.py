"""Makes a shadow of a model: new module objects around the same weights, so the caller's model is never changed."""

import copy
from functools import partial
from types import MethodType
from typing import Any, TypeVar

from torch import nn
from transformers import PreTrainedConfig

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def shadow(model: ModuleT, attention: str) -> ModuleT:
    """Copy a model without its weights, and give the copy `attention` as its attention function.

    The copy is in evaluation mode, and has its own hooks and configs. Compiled parts run uncompiled in it.
    """
    configs: dict[int, PreTrainedConfig] = {}

    def own_config(config: PreTrainedConfig) -> PreTrainedConfig:
        if id(config) not in configs:
            twin = configs[id(config)] = copy.copy(config)
            vars(twin).update({k: own_config(v) for k, v in vars(config).items() if isinstance(v, PreTrainedConfig)})
            twin._attn_implementation_internal = attention
            twin.output_attentions = twin.output_hidden_states = False
            if getattr(twin, "output_router_logits", False):
                twin.output_router_logits = False
        return configs[id(config)]

    def own_module(module: ModuleT) -> ModuleT:
        while "_orig_mod" in vars(module)["_modules"]:  # what torch.compile wraps around a module
            module = vars(module)["_modules"]["_orig_mod"]
        twin = object.__new__(type(module))
        state = vars(twin)
        for name, value in vars(module).items():
            if isinstance(value, dict):
                value = value.copy()
            elif isinstance(value, PreTrainedConfig):
                value = own_config(value)
            elif callable(value):
                unbound = _uncompiled(value) if name in ("forward", "_old_forward") else value
                value = _rebound(unbound, module, twin)
                if name == "forward" and value is unbound:
                    continue  # it would run the original module
            state[name] = value
        state.update(training=False, _compiled_call_impl=None)
        state["_modules"] = {
            name: None if child is None else own_module(child) for name, child in state["_modules"].items()
        }
        for name, buffer in twin._buffers.items():
            if buffer is not None and "inv_freq" in name:  # long-context RoPE overwrites these in place
                twin._buffers[name] = buffer.clone()
        return twin

    return own_module(model)


def _uncompiled(function: Any) -> Any:
    return getattr(function, "_torchdynamo_orig_callable", function)


def _rebound(function: Any, module: nn.Module, twin: nn.Module) -> Any:
    """Bind a function of `module` to `twin` instead. accelerate replaces `forward` with such bound functions."""
    if isinstance(function, MethodType) and function.__self__ is module:
        return MethodType(function.__func__, twin)
    if isinstance(function, partial) and function.args and function.args[0] is module:
        return partial(function.func, twin, *function.args[1:], **function.keywords)
    return function

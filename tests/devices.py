"""Made-up accelerators on a CPU. Tensors carry a tag, and an operation that a real device would refuse fails."""

import traceback

import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module
from accelerate.utils import send_to_device
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rfs_guardrail.model import devices

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
REAL_DEVICES = [
    "cpu",
    pytest.param("cuda", marks=NEEDS_CUDA),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")),
]
MOST_SYNCS = 20
"""For one scored answer."""
CPU = torch.device("cpu")
CARD = torch.device("cuda:0")
_TAG = "simulated_device"
_READS = {"item", "tolist", "__float__", "__int__", "__index__", "__bool__", "__contains__", "equal", "allclose"}
# The host needs the values to know the shape of the result.
_SHAPED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}


class DeviceError(Exception):
    """What a real device would have refused, or crashed on."""


def device_of(tensor):
    return vars(tensor).get(_TAG, CPU)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def tagged(value, device):
    for tensor in tensors_in(value):
        vars(tensor)[_TAG] = device
    return value


def _waits(name, args, kwargs):
    """Whether a call that involves a device, other than `to`, makes the host wait for it."""
    if name in ("__getitem__", "__setitem__"):
        parts = args[1] if isinstance(args[1], tuple) else (args[1],)
        return any(map(_index_waits, parts))
    if name in ("tensor", "as_tensor", "new_tensor"):
        return not tensors_in(args[-1]) or device_of(tensors_in(args[-1])[0]) == CPU
    if name == "copy_":
        return device_of(args[1]) == CPU and not kwargs.get("non_blocking")
    if name == "repeat_interleave":
        return len(tensors_in(args)) > 1 and "output_size" not in kwargs
    return name in _READS | _SHAPED_BY_VALUES or (name == "where" and len(args) == 1)


def _index_waits(index):
    if not isinstance(index, torch.Tensor):
        return isinstance(index, list)
    on_host, is_number = device_of(index) == CPU, index.ndim == 0
    return index.dtype == torch.bool or on_host != is_number


class Simulation(TorchFunctionMode):
    """Enter one on each thread. `used` holds the devices that have computed something.

    `syncs` has the place of each call at which the host would have waited for a CUDA card: reading from it, or
    copying to it without `non_blocking`.
    """

    def __init__(self):
        super().__init__()
        self.used = set()
        self.syncs = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(function, *args)
        if name in ("to", "cpu"):
            return self._move(name, args, kwargs)
        tensors = tensors_in((args, kwargs))
        device = self._common_device(name, args, tensors)
        if kwargs.get("device") is not None:
            device = torch.device(kwargs["device"])
            if device.type == "meta":
                return function(*args, **kwargs)
            kwargs["device"] = CPU
        if device == CPU:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise DeviceError(f"numpy cannot read a tensor on {device}")
        if name == "scaled_dot_product_attention" and device.type == "cuda" and torch.backends.cuda.cudnn_sdp_enabled():
            raise DeviceError("cuDNN may plan attention anew")
        if _waits(name, args, kwargs):
            self._sync(name)
        result = function(*args, **kwargs)
        if tensors_in(result) or name in ("item", "tolist", "__float__", "__int__", "__bool__", "__setitem__"):
            self._work(device, result)
        return tagged(result, device)

    def _common_device(self, name, args, tensors):
        if name in ("copy_", "_has_compatible_shallow_copy_type"):
            return device_of(args[0])
        found = {device_of(tensor) for tensor in tensors if tensor.ndim or device_of(tensor) != CPU}
        if name in ("__getitem__", "__setitem__"):  # indices may stay on the host
            indices = {device_of(index) for index in tensors_in(args[1])} - {CPU}
            found = {device_of(args[0]), *indices, *(device_of(value) for value in tensors_in(args[2:]) if value.ndim)}
        if len(found) > 1:
            raise DeviceError(f"{name} mixes {' and '.join(sorted(map(str, found)))}")
        return next(iter(found), CPU)

    def _attribute(self, function, tensor, *value):
        name, device = function.__self__.__name__, device_of(tensor)
        if value:
            tagged(tensor, device_of(value[0]) if name == "data" else device)
            return function(tensor, *value)
        known = {"device": device} | {f"is_{kind}": device.type == kind for kind in ("cpu", "cuda", "mps")}
        return known[name] if name in known and device != CPU else tagged(function(tensor), device)

    def _move(self, name, args, kwargs):
        tensor, given = args[0], [*args[1:], *kwargs.values()]
        source = device_of(tensor)
        device, dtype = CPU if name == "cpu" else source, tensor.dtype
        for item in given:
            if isinstance(item, torch.Tensor):
                device, dtype = device_of(item), item.dtype
            elif isinstance(item, str | torch.device):
                device = torch.device(item)
            elif isinstance(item, torch.dtype):
                dtype = item
        moved = tensor.to(dtype, copy=kwargs.get("copy", False) or device != source)
        arrives = source == CPU and device != CPU and not kwargs.get("non_blocking")
        if tensor.numel() and (arrives or (source != CPU and device == CPU)):
            self._sync(name)
        self._work(source, None)
        self._work(device, moved)
        return tagged(moved, device)

    def _sync(self, name):
        caller = next(frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_filename != __file__)
        self.syncs.append(f"{name} in {caller.f_code.co_qualname}")

    def _work(self, device, result):
        self.used.add(str(device))
        if device.type == "mps" and not devices._MPS_LOCK._is_owned():  # noqa: SLF001
            raise DeviceError("work on MPS without the lock")
        if device.type == "mps" and any(tensor.dtype == torch.float64 for tensor in tensors_in(result)):
            raise DeviceError("MPS has no float64")


class _Align(ModelHook):
    """Moves a module's inputs to its device, or its outputs back, as accelerate does for a model that it spreads."""

    def __init__(self, inputs=None, outputs=None):
        self.inputs, self.outputs = inputs, outputs

    def pre_forward(self, module, *args, **kwargs):
        return send_to_device((args, kwargs), self.inputs) if self.inputs else (args, kwargs)

    def post_forward(self, module, output):
        return send_to_device(output, self.outputs) if self.outputs else output


def placed(model, first, second=None):
    """Put a model on a made-up device. Given a second, the later half of its layers, its norm and its head go there."""
    tagged([*model.parameters(), *model.buffers()], torch.device(first))
    if second:
        decoder = next(module for module in model.modules() if hasattr(module, "embed_tokens"))
        head = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.detach())  # no longer tied
        for module in (*decoder.layers[len(decoder.layers) // 2 :], decoder.norm, head):
            tagged([*module.parameters(), *module.buffers()], torch.device(second))
            add_hook_to_module(module, _Align(inputs=torch.device(second)))
        add_hook_to_module(model, _Align(outputs=torch.device(first)))
    return model

"""Turns a failure to load a model into one line with its cause and remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError

from rfs_guardrail.errors import ModelLoadError
from rfs_guardrail.model.memory import ran_out

_PACKAGES = {  # by a checkpoint's quant_method
    "aqlm": "aqlm",
    "auto-round": "auto-round",
    "awq": "gptqmodel",
    "bitsandbytes": "bitsandbytes",
    "compressed-tensors": "compressed-tensors",
    "fbgemm_fp8": "fbgemm-gpu",
    "gptq": "optimum gptqmodel",
    "hqq": "hqq",
    "mxfp4": "kernels triton",
    "nvfp4": "kernels",
    "quanto": "optimum-quanto",
    "quark": "amd-quark",
    "torchao": "torchao",
}
_GGUF = (
    "GGUF files are for llama.cpp and Ollama. Serve it with one of those and give that server as the upstream, "
    "or name the model's original checkpoint."
)
_MISFIT = "ignore_mismatched_sizes"
_OLLAMA = "that looks like a name in Ollama. Give Ollama as the upstream, and this as the upstream's model."


@contextmanager
def loading_errors(name: str, quantization: str | None = None) -> Iterator[None]:
    """Turn a failure to load this model into a ModelLoadError. `quantization` is its checkpoint's method, if any."""
    if cause := _wrong_kind(name):
        raise ModelLoadError(f"Cannot load {name!r}: {cause}")
    try:
        yield
    except (OSError, ValueError, SafetensorError, MemoryError, RuntimeError, ImportError) as error:
        if isinstance(error, RuntimeError) and not (ran_out(error) or quantization or _MISFIT in str(error)):
            raise
        raise ModelLoadError(f"Cannot load {name!r}: {_cause(name, error, quantization)}") from error


def _wrong_kind(name: str) -> str | None:
    path = Path(name)
    if path.is_dir():
        suffixes = {file.suffix for file in path.glob("*")}
        return _GGUF if ".gguf" in suffixes and not suffixes & {".safetensors", ".bin"} else None
    if name.lower().endswith(".gguf"):
        return _GGUF
    if name.startswith(("/", ".", "~")):
        return "there is no such folder. Check the path."
    return _OLLAMA if re.fullmatch(r"[\w./-]{2,}:[\w.-]+", name) else None


def _cause(name: str, error: Exception, quantization: str | None) -> str:
    text = str(error)
    first = (text.strip() or type(error).__name__).splitlines()[0].rstrip(".")
    if isinstance(error, ImportError):
        return _missing_library(error, first, quantization)
    if ran_out(error):
        widened = f" Without `pip install {_PACKAGES['mxfp4']}`, mxfp4 weights take four times the room."
        remedy = "Free some, or use a smaller model or dtype." + widened * (quantization == "mxfp4")
        if isinstance(error, torch.OutOfMemoryError):
            remedy += ' Or choose the device "cpu", or several cards, as in "cuda:0,1".'
        return f"it does not fit in memory. {remedy}"
    if "gated repo" in text:
        return "it is gated. Accept its terms on its Hugging Face page, then run `hf auth login`."
    if "trust_remote_code" in text:
        return "it needs code from its repository. If you trust that code, pass trust_remote_code."
    if "gguf" in name.lower() and not Path(name).is_dir():
        return _GGUF
    if "not a valid model identifier" in text:
        return "the hub has no such model. Check its spelling; for a private one, run `hf auth login`."
    if re.search(r"(?<![-/])\b(?:connect\w*|offline)\b(?![-/])", text, re.IGNORECASE):
        return "it is not in the cache, and the hub cannot be reached or lacks it. Check the name and the network."
    if _MISFIT in text:
        return "its weights have other shapes than its config.json says. Download or save it again."
    if "does not recognize this architecture" in text:
        return "this version of transformers does not know its architecture. Run: pip install -U transformers"
    if quantization:
        return f"it is quantized with {quantization}, which failed here: {first}. Use a checkpoint that is not."
    return f"{first}. Give a Hugging Face model's name, or a folder with a model."


def _missing_library(error: ImportError, first: str, quantization: str | None) -> str:
    named = re.search(r"pip install (?:-\S+ )*['\"]?([\w-]+)", str(error))
    packages = _PACKAGES.get(quantization or "") or (named[1] if named else None)
    if quantization and packages:
        return f"it is quantized with {quantization}, whose library is missing. Run: pip install -U {packages}"
    if packages:
        return f"it needs a library that is missing. Run: pip install -U {packages}"
    return f"{first}. Install what it lacks, or choose another model."

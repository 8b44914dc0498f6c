"""Logistic regression on hashed features of a text. `corpus/sorting/fit.py` makes the shipped weights."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from io import BytesIO
from itertools import pairwise
from zlib import crc32

import numpy as np
import regex
from numpy.typing import NDArray

from rfs_guardrail.errors import ProfileError

Features = dict[str, float]

VERSION = 1
"""Of the files, and of the features that their weights belong to."""
BUCKETS = 2**16
_EDGE = 240  # characters that are read at either end of a long text
_ALIKE = str.maketrans("\u2019!\u3002", "'..")  # a claim is no less one for an exclamation mark
_PIECE = 4  # letters
_TOKEN = regex.compile(r"\d+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\p{L}\p{M}]+|[^ \t\r]")


@dataclass(frozen=True)
class Classifier:
    """The weights of each class, as `[BUCKETS, classes]`."""

    classes: tuple[str, ...]
    weights: NDArray[np.float16]

    def chances(self, features: Features) -> dict[str, float]:
        """The probability of each class."""
        scores = np.array(list(features.values())) @ self.weights[buckets_of(features)].astype(float)
        odds = np.exp(scores - scores.max())
        return dict(zip(self.classes, (odds / odds.sum()).tolist(), strict=True))

    def to_bytes(self) -> bytes:
        file = BytesIO()
        np.savez_compressed(file, version=VERSION, classes=self.classes, weights=self.weights)
        return file.getvalue()


@cache
def shipped(name: str) -> Classifier:
    file = files("rfs_guardrail") / "scoring" / "profiles" / "sorting" / f"{name}.npz"
    saved = np.load(BytesIO(file.read_bytes()))
    if saved["version"] != VERSION:
        raise ProfileError(f"{file} was fitted on other features. Reinstall, or run corpus/sorting/fit.py.")
    return Classifier(tuple(saved["classes"].tolist()), saved["weights"])


def buckets_of(features: Mapping[str, float]) -> list[int]:
    return [crc32(name.encode(errors="replace")) % BUCKETS for name in features]


def wording(text: str, prefix: str = "") -> Features:
    """A text's words, pairs of words and pieces of words, in any script. All numbers of one length are alike."""
    if len(text) > 2 * _EDGE:
        text = f"{text[:_EDGE]} {text[-_EDGE:]}"
    text = unicodedata.normalize("NFKC", text).casefold().translate(_ALIKE).strip(" \r\n.")
    tokens = ["0" * min(len(token), 5) if token.isdigit() else token for token in _TOKEN.findall(text)]
    words = dict.fromkeys([*tokens, *(f"{first} {second}" for first, second in pairwise(["^", *tokens, "$"]))])
    padded = [f"_{token}_" for token in tokens if len(token) >= _PIECE]
    pieces = dict.fromkeys(f"~{word[at : at + _PIECE]}" for word in padded for at in range(len(word) - _PIECE + 1))
    # A long text must not weigh more than a short one, and a word's many pieces not more than the word.
    features = {prefix + word: 1 / math.sqrt(len(words)) for word in words}
    return features | {prefix + piece: 0.6 / math.sqrt(len(pieces)) for piece in pieces}


def log_odds(chance: float) -> float:
    chance = min(max(chance, 1e-6), 1 - 1e-6)
    return math.log(chance / (1 - chance))


def size_of(text: str) -> float:
    """A length on a scale from 0 to about 1, in bytes, so that scripts compare."""
    return math.log1p(len(text[:3_000].encode(errors="replace"))) / 8

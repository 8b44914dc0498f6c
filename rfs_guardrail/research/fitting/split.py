"""Train/test splits and folds by question. They follow from the question's id alone, so no score can sway them."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rfs_guardrail.records.record import Record

TEST_SHARE = 0.3
FOLDS = 5


def place(group: str, purpose: str) -> float:
    """Hash a question's id to a fixed, evenly spread number from 0 to 1."""
    return int.from_bytes(hashlib.sha256(f"{purpose}/{group}".encode()).digest()[:6]) / 2**48


def is_test(group: str) -> bool:
    return place(group, "test") < TEST_SHARE


def folds(groups: NDArray[np.str_]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield each cross-validation fold: the rows to fit on, and the rows of the questions that are held out."""
    order = {group: rank for rank, group in enumerate(sorted(set(groups), key=lambda group: place(group, "fold")))}
    fold = np.array([order[group] % FOLDS for group in groups])
    return ((np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in np.unique(fold))


def paired(records: Sequence[Record]) -> list[Record]:
    """Keep the first right and the first wrong answer of each question that has both, as the RFS paper does."""
    firsts = {(record.question_key, record.wrong): record for record in reversed(records)}
    return [record for (key, wrong), record in reversed(firsts.items()) if (key, not wrong) in firsts]

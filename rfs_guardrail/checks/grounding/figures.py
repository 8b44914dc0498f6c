"""Says how a number in an answer follows from those that were given."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from rfs_guardrail.checks.grounding.terms import Term
from rfs_guardrail.text.units import CURRENCIES, Quantity, Unit, quantities_in, same_quantity, unit_at

_MOST_OPERANDS = 12
_MOST_FIGURES = 400


class Figure(NamedTuple):
    """A number as it is written, and with its scale and unit."""

    value: float
    quantity: Quantity


class Derivation(NamedTuple):
    """The ways in which a number follows. Several may hold."""

    same_unit: bool = False
    other_unit: bool = False
    """The number is given, but only with another unit."""
    converted: bool = False
    rounded: bool = False
    added: bool = False
    multiplied: bool = False


def figure_at(text: str, term: Term) -> Figure | None:
    if term.value is None:
        return None
    found = quantities_in(text, term.start, min(term.end + 16, len(text)))
    return Figure(term.value, found[0] if found else Quantity(term.value, (), 0, 0, 0))


def currencies(terms: Sequence[Term]) -> list[Unit]:
    """The currencies that are named by their code, as in `"currency": "EUR"` or "CHF 18"."""
    codes = sorted({term.form for term in terms if term.sort in ("name", "word") and len(term.form) == 3})
    return [unit for code in codes for unit in unit_at(code, 0)[0] if unit.dimension in CURRENCIES]


def named_figures(clause: Sequence[Term], figures: Sequence[Figure], money: Sequence[Unit]) -> Iterator[Figure]:
    """Give a clause's bare numbers the unit that their key names, as in `"weight_kg": 62`, or else the currency."""
    values = {term.value for term in clause}
    if bare := [figure for figure in figures if figure.value in values and not figure.quantity.units]:
        colon = max((number for number, term in enumerate(clause) if term.form == ":"), default=0)
        key = [term.form for term in clause[:colon] if term.sort in ("word", "name")]
        if units := tuple([unit for word in key for unit in unit_at(word, 0)[0]] or money):
            yield from (figure._replace(quantity=figure.quantity._replace(units=units)) for figure in bare)


def derivation(figure: Figure, given: Sequence[Figure], near: Sequence[Figure]) -> Derivation:
    """Compare a number with all that are `given`. Only those `near` to it are calculated with, lest any number fit."""
    value, quantity = figure
    equal = [other.quantity for other in given if other.value == value and other.quantity.units and quantity.units]
    same_unit = any(same_quantity(quantity, other) for other in equal)
    operands = list(dict.fromkeys(other.value for other in near if other.value not in (0, value)))[:_MOST_OPERANDS]
    return Derivation(
        same_unit,
        bool(equal) and not same_unit,
        any(other.value != value and _converts(figure, other) for other in given[:_MOST_FIGURES]),
        any(_rounds_to(other.quantity.value, quantity.value) for other in near),
        any(_close(total, value) or _close(total / 100, value) for total in _sums(operands)),
        any(_close(product, value) for product in _products(operands)),
    )


def _converts(figure: Figure, given: Figure) -> bool:
    """Whether it is the same amount in another unit or scale: weeks for days, dollars for cents, 2 pm for 14:00."""
    if bool(figure.quantity.units) == bool(given.quantity.units) and same_quantity(figure.quantity, given.quantity):
        return True
    if given.quantity.units:
        return False
    scaled = any(_close(given.value * factor, figure.quantity.value) for factor in (100, 0.01, 0.001, 1 / 60))
    return scaled or (12 < given.value <= 24 and given.value - 12 == figure.value)


def _rounds_to(exact: float, value: float) -> bool:
    if exact == value or not math.isfinite(exact) or abs(exact - value) > 0.05 * abs(exact):
        return False
    return any(round(exact, places) == value for places in range(-9, 3))


def _sums(values: Sequence[float]) -> Iterator[float]:
    yield from (result for a, b in combinations(values, 2) for result in (a + b, abs(a - b)))
    yield from map(sum, combinations(values[:6], 3))


def _products(values: Sequence[float]) -> Iterator[float]:
    for a, b in combinations(values[:8], 2):
        yield from (a * b, a * b / 100, max(a, b) / min(a, b), max(a, b) * (1 - min(a, b) / 100))


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=0 if second.is_integer() else 0.0051)

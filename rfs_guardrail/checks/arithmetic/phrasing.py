"""Turns the tokens of a sentence into formulas: unbroken runs of maths, with the units folded into the numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from rfs_guardrail.checks.arithmetic.expressions import OPERATORS, POSTFIXES, PREFIXES, evaluate
from rfs_guardrail.checks.arithmetic.numerals import Numeral
from rfs_guardrail.checks.arithmetic.tokens import Token
from rfs_guardrail.checks.arithmetic.vocabulary import CONNECTIVES, PREPOSITIONS, UNIT_FAMILIES, UNITS, singular, words

RELATIONS = frozenset({"=", "~", "is"})
_MOST_UNIT_WORDS = 5
_LONGEST_LIST = 40
_ANDS = words("and und et y e ,")
_VERBS = {
    "sum": ("+", _ANDS | {"to"}),
    "mean": ("+", _ANDS),
    "product": ("*", _ANDS | {"by", "with"}),
    "quotient": ("/", words("and by")),
    "subtract": ("-", words("from")),
    "difference": ("-", _ANDS),
}
_MATHS = OPERATORS | POSTFIXES | PREFIXES | RELATIONS | words("number ( ) frac unknown about remainder negative")
_AFTER_UNITS = OPERATORS | POSTFIXES | words("= ~ ) remainder line unknown")
_VALUE_ENDS = POSTFIXES | {"number", ")"}


@dataclass(frozen=True, slots=True)
class Formula:
    tokens: list[Token]
    before: list[Token]
    """The few tokens that lead up to it."""


def formulas(tokens: list[Token]) -> Iterator[Formula]:
    tokens = _spelled_out(_with_units(tokens))
    start = 0
    for index, token in enumerate([*tokens, Token("stop", 0, 0)]):
        if token.kind not in _MATHS:
            if index > start:
                yield Formula(tokens[start:index], tokens[max(start - 5, 0) : start])
            start = index + 1


def _with_units(tokens: list[Token]) -> list[Token]:
    """Fold units into their numbers, and drop the breaks that a formula runs across."""
    kept: list[Token] = []
    tokens = [*tokens, *[Token("stop", 0, 0)] * 3]
    index = 0
    while index < len(tokens) - 3:
        token, following = tokens[index], tokens[index + 1]
        previous = kept[-1].kind if kept else ""
        index += 1
        if token.text == "\\\\" and following.kind == "-":  # the next row, or the rest of this one
            token = Token("unknown", token.start, token.end)
        if token.kind == "line" and _runs_on(previous, following.kind):
            continue
        if token.kind == "," and following.kind in ("is", "remainder") and " " in following.text:
            continue
        if token.text in ("of", "von", "de", "di") and _is_share(kept):
            index += following.text == "the" and tokens[index + 1].kind == "number"
            token = Token("*", token.start, token.end, "")
        elif token.text == "the" and (following.kind in PREFIXES or following.kind in _VERBS):
            continue
        kept.append(token)
        if token.kind in _VALUE_ENDS and not (following.text in ("of", "von", "de", "di") and _is_share(kept)):
            index = _take_units(token, tokens, index)
            _join_measures(kept)
    return kept


def _runs_on(previous: str, following: str) -> bool:
    return previous in OPERATORS or previous in ("=", "~") or following in ("+", "*", "/", "=", "~", "line")


def _is_share(kept: list[Token]) -> bool:
    """Whether the tokens end in a percentage or a fraction, after which "of" multiplies."""
    kinds = [token.kind for token in kept[-7:]]
    if kinds[-1:] == ["%"] or kinds[-3:] == ["number", "/", "number"] or kinds[:1] == ["frac"]:
        return True
    return bool(kept and kept[-1].numeral and kept[-1].numeral.value < 1)


def _take_units(value: Token, tokens: list[Token], start: int) -> int:
    """Note the words after a value as its units. Skip them if the formula goes on behind them."""
    units: list[str] = []
    index, inside = start, False
    while len(units) <= _MOST_UNIT_WORDS and index < len(tokens) - 3:
        token, following = tokens[index], tokens[index + 1]
        if token.kind == "word" and token.text not in CONNECTIVES and not _is_link(token, following):
            units.append(singular(token.text))
        elif token.kind == ("(", ")")[inside] and (inside or following.kind == "word"):
            inside = not inside
        elif not (following.kind == "word" and _joins_words(token, tokens[index - 1], following)):
            break
        index += 1
    if index == start:
        return start
    value.units += tuple(units)
    return index if not inside and _goes_on(units, tokens[index]) else start + (tokens[start].kind == "/")


def _is_link(token: Token, following: Token) -> bool:
    return token.text in PREPOSITIONS and following.kind in ("number", "-")


def _goes_on(units: list[str], following: Token) -> bool:
    if following.kind == "number" or following.text in ("and", ","):
        return len(units) == 1 and (following.kind != "number" or units[0] in UNITS)
    if following.kind == "is":
        return len(units) <= 3 and PREPOSITIONS.isdisjoint(units)
    return following.kind in _AFTER_UNITS


def _joins_words(token: Token, previous: Token, following: Token) -> bool:
    tight = token.end == following.start and token.start == previous.end
    return token.text == "/" or (token.text == "-" and tight)


def _join_measures(kept: list[Token]) -> None:
    """Make one number of "1 hour 30 minutes"."""
    last = kept[-1]
    if not last.units or not last.numeral or len(kept) < 2:
        return
    gap = 3 if len(kept) > 2 and kept[-2].text in ("and", ",") else 2
    first = kept[-gap]
    if not first.numeral or not first.units:
        return
    for family in UNIT_FAMILIES:
        large, small = family.get(first.units[-1]), family.get(last.units[0])
        if large and small and last.numeral.value * small < large:
            value = first.numeral.value + last.numeral.value * small / large
            numeral = Numeral(value, small / large, value)
            kept[-gap:] = [Token("number", first.start, last.end, first.text, numeral, 1, first.units)]
            return


def _spelled_out(tokens: list[Token]) -> list[Token]:
    """Rewrite "the sum of 3 and 4" and "subtracting 7 from 20" with operators."""
    result: list[Token] = []
    index = 0
    while index < len(tokens):
        token = tokens[index]
        index += 1
        if token.kind in _VERBS:
            operands, end = _operands(tokens, index, _VERBS[token.kind][1])
            closed = end == len(tokens) or tokens[end].kind in RELATIONS | {"stop"}
            if closed and (len(operands) == 2 or (len(operands) > 2 and token.kind in ("sum", "mean", "product"))):
                result += _rewritten(token, operands)
                index = end
                continue
        result.append(token)
    return result


def _operands(tokens: list[Token], index: int, links: frozenset[str]) -> tuple[list[list[Token]], int]:
    operands: list[list[Token]] = []
    end = index
    while len(operands) < _LONGEST_LIST:
        kinds = [token.kind for token in tokens[index : index + 2]]
        if kinds[:1] != ["number"] and kinds != ["-", "number"]:
            break
        end = index + 1 + (kinds in (["-", "number"], ["number", "%"]))
        operands.append(tokens[index:end])
        index = end
        while index < min(end + 2, len(tokens)) and tokens[index].text in links:
            index += 1
        if index == end:
            break
    return operands, end


def _rises(first: list[Token], second: list[Token]) -> bool:
    return (evaluate(first) or 0) < (evaluate(second) or 0)


def _rewritten(verb: Token, operands: list[list[Token]]) -> list[Token]:
    end = operands[-1][-1].end
    if verb.kind == "subtract" or (verb.kind == "difference" and _rises(*operands)):
        operands.reverse()
    tokens = [Token("(", verb.start, verb.end, verb.kind), *operands[0]]
    for operand in operands[1:]:
        tokens += [Token(_VERBS[verb.kind][0], verb.start, verb.end), *operand]
    tokens.append(Token(")", end, end))
    if verb.kind == "mean":
        count = Fraction(len(operands))
        tokens += [Token("/", end, end), Token("number", end, end, "", Numeral(count, Fraction(1), count))]
    return tokens

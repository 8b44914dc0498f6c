"""Reads text as formulas: unbroken runs of maths, whether written in words, signs or TeX.

The text is first cut into tokens. Units are then folded into their numbers, and phrases are rewritten with operators.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from rfs_guardrail.checks.arithmetic.evaluation import OPERATORS, POSTFIXES, PREFIXES, Token, evaluate
from rfs_guardrail.checks.arithmetic.vocabulary import (
    CONNECTIVES,
    PARTS,
    PHRASES,
    PREPOSITIONS,
    SIGNS,
    SMALL_WORDS,
    UNIT_FAMILIES,
    UNITS,
    singular,
    words,
)
from rfs_guardrail.text.numbers import Number, number_at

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

_LEXEME = re.compile(
    r"[ \t\r\u00a0\u202f]*+(?:(?P<word>[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u00ff]++|[\u4e00-\u9fff])"
    r"|(?P<unknown>[0-9]++(?::[0-9]++)++| ?(?<= ): (?=[0-9])|[0-9]{4}-[0-9]{2}-[0-9]{2}\b"
    r"|[0-9]{1,2}/[0-9]{1,2}/(?:19|20)[0-9]{2}\b|\.{2,}+|[!<>]=|==|\\sqrt\[|[ap]\.m\.)"
    r"|(?P<number>[\d\u00bc-\u00be]|(?<![\w.)])\.(?=\d))"
    r"|(?P<note><<[^<>]{1,200}+>>)"
    r"|(?P<wrapper>\\(?:text(?:bf|it|rm)?|math(?:rm|bf)|mbox|boxed) ?\{)"
    r"|(?P<line>\\(?:begin|end)\{(?:align|equation|gather|split)[a-z*]{0,4}\})"
    r"|(?P<sign>\\[A-Za-z]++|\\.|\*\*|\$\$|.))",
    re.DOTALL,
)
_PART = re.compile(rf"[ -]({'|'.join(PARTS)})s?(?= of\b)")
_OPERAND = re.compile(r" ?(?:\\?[$€£])?[0-9]| \(| -[0-9]")
_AFTER_FACTORIAL = re.compile(r" ?(?:[=*/)}+\u00d7·.,\\-]|\$|is\b|equals\b|\?)(?!\*)")
_POWER = re.compile(r"(?<=[0-9)])\*\*(?=[0-9(])|(?<=[0-9)] )\*\*(?= [0-9(])")
_UNIT_POWER = re.compile(r"\}?(?:\^-?[123]|\^\{-?[123]\}|[²³])")
_TEX_END = re.compile(r"\$(?![0-9])")


@dataclass(frozen=True, slots=True)
class Formula:
    tokens: list[Token]
    before: list[Token]
    """The few tokens that lead up to it."""

    def sides(self) -> list[tuple[Token | None, list[Token]]]:
        """The parts between its equals signs, each with the sign before it."""
        sides: list[tuple[Token | None, list[Token]]] = [(None, [])]
        for token in self.tokens:
            if token.kind in RELATIONS:
                sides.append((token, []))
            else:
                sides[-1][1].append(token)
        return sides


def formulas(tokens: list[Token]) -> Iterator[Formula]:
    tokens = _spelled_out(_with_units(tokens))
    start = 0
    for index, token in enumerate([*tokens, Token("stop", 0, 0)]):
        if token.kind not in _MATHS:
            if index > start:
                yield Formula(tokens[start:index], tokens[max(start - 5, 0) : start])
            start = index + 1


def closing_part(tokens: list[Token]) -> list[Token]:
    """What follows the last bracket that is left open."""
    opened = _left_open(tokens)
    tokens = tokens[opened[-1] + 1 :] if opened else tokens
    if len(tokens) > 2 and tokens[1].text == ")" and tokens[0].kind == "number":  # the number of an item in a list
        tokens = tokens[2:]
    return [token for token in tokens if token.kind != "about"]


def opening_part(tokens: list[Token]) -> list[Token]:
    """What comes before the first bracket that has no partner."""
    opened, depth = _left_open(tokens), 0
    tokens = tokens[: opened[0]] if opened else tokens
    for index, token in enumerate(tokens):
        depth += (token.kind == "(") - (token.kind == ")")
        if depth < 0:
            tokens = tokens[:index]
            break
    return [token for token in tokens if token.kind != "about"]


def _left_open(tokens: list[Token]) -> list[int]:
    opened = []
    for index, token in enumerate(tokens):
        if token.kind == "(":
            opened.append(index)
        elif token.kind == ")" and opened:
            opened.pop()
    return opened


def tokenise(text: str, start: int, end: int) -> list[Token]:
    return _Tokeniser(text, start, end).run()


class _Tokeniser:
    def __init__(self, text: str, start: int, end: int) -> None:
        self.text, self.at, self.end = text, start, end
        self.tokens: list[Token] = []
        self.braces: list[str] = []  # what opened each brace that is still open
        self.currency_end = -1
        self.is_table_row = text.startswith("|", start) and text.endswith("|", start, end)

    def run(self) -> list[Token]:
        while match := _LEXEME.match(self.text, self.at, self.end):
            group = match.lastgroup or ""
            start, self.at = match.span(group)
            lexeme = match[group]
            if group == "word":
                self._word(lexeme.lower(), start)
            elif group == "sign":
                self._sign(lexeme, start)
            elif group == "number":
                self._number(number_at(self.text, start, self.end), start)
            elif group == "wrapper":
                self.braces.append(lexeme)
            elif group != "note":
                self._add(group, start, lexeme)
            elif self.currency_end == start:
                self.currency_end = self.at
        return self.tokens

    def _add(self, kind: str, start: int, text: str) -> None:
        if kind != "skip":
            self.tokens.append(Token(kind, start, self.at, text))

    def _after(self, *kinds: str) -> bool:
        return bool(self.tokens) and self.tokens[-1].kind in kinds

    def _number(self, number: Number | None, start: int) -> None:
        if number is None:  # a version, or a very long run of digits
            while self.at < self.end and self.text[self.at] in "0123456789.":
                self.at += 1
            return self._add("unknown", start, "")
        last = number.end - 1
        if self.text[last] in "kKmMbB" and not self.text[last - 1].isalpha():
            is_variable = self._is_tex(start)
            number = (number_at(self.text, start, last) or number) if is_variable else number._replace(scale=1)
        self.at, scale = number.end, number.scale
        if scale > 1:
            continental = number.continental and number.continental / scale
            number = Number(start, self.at, number.value / scale, number.precision / scale, 1, continental)
        if part := _PART.match(self.text, self.at, self.end):
            self.at, number = part.end(), _exactly(number.value / PARTS[part[1]])
        for dots in ("...", "…", "\\ldots", "\\dots"):
            if self.text.startswith(dots, self.at, self.end):
                self.at += len(dots)
        units = ("dollar",) if self.currency_end == start else ()
        return self.tokens.append(Token("number", start, self.at, self.text[start : self.at], number, scale, units))

    def _is_tex(self, start: int) -> bool:
        """Whether a number with a "k" may be a multiple of a variable, and not thousands of money."""
        return self.currency_end != start or bool(_TEX_END.search(self.text, start, self.end))

    def _word(self, word: str, start: int) -> None:
        in_compound = self.text[start - 1 : start] == "-" and self._after("-") and self.text[start - 2].isalpha()
        if not in_compound and (number := number_at(self.text, start, self.end)):
            return self._number(number, start)
        for phrase, kind in PHRASES.get(word, ()):
            end = start + len(phrase)
            whole = word >= "\u4e00" or not self.text[end : end + 1].isalpha()
            if whole and end <= self.end and self.text[start:end].lower() == phrase:
                self.at = end
                return self._add(kind, start, phrase)
        if word == "a" and (part := _PART.match(self.text, self.at, self.end)):
            self.at = part.end()
            return self.tokens.append(
                Token("number", start, self.at, "a" + part[0], _exactly(Fraction(1, PARTS[part[1]])))
            )
        kind = self._kind_of(word, start)
        if kind == "word" and singular(word) in UNITS and (power := _UNIT_POWER.match(self.text, self.at, self.end)):
            self.at = power.end()
            del self.braces[len(self.braces) - power[0].startswith("}") :]
        return self._add(kind, start, word)

    def _kind_of(self, word: str, start: int) -> str:
        """Tell a word from a variable, and from a letter that stands for an operator."""
        before = self.text[start - 1 : start]
        if word in ("x", "r", "per") and self._stands_between(word):
            return "remainder" if word == "r" else "*"
        if word >= "\u4e00" or before in ("'", "\u2019") or (self.braces and self.braces[-1][:2] in ("\\t", "\\m")):
            return "word"
        if len(word) == 1:
            spaced = before in (" ", "/") and word in UNITS and self._after("number", "/")
            article = word in "ai" and self.text[self.at + 1 : self.at + 3].isalpha()
            return "word" if spaced or article else "unknown"
        if before.isdigit():
            return "word" if singular(word) in UNITS else "unknown"
        return "word" if len(word) > 2 or word in SMALL_WORDS or word in UNITS else "unknown"

    def _stands_between(self, word: str) -> bool:
        if word == "r":  # which TeX may wrap and space out
            return self._after("number") and self.text[self.at : self.at + 6].lstrip("} \\;,")[:1].isdecimal()
        after_unit = word == "x" and self._after("word") and self.text.startswith(" ", self.at)
        return (after_unit or self._after("number", ")", "%")) and bool(_OPERAND.match(self.text, self.at, self.end))

    def _sign(self, sign: str, start: int) -> None:
        kind = SIGNS.get(sign, "unknown")
        if sign == "{":
            self.braces.append(sign)
        elif sign == "}" and self.braces and self.braces.pop() != "{":
            return
        elif kind == "currency":
            self.currency_end = self.at
            return
        elif sign == "**":
            kind = "^" if _POWER.match(self.text, start) else "skip"
        elif sign == "!" and self._after("number", ")") and self._is_factorial():
            kind = "!"
        elif sign in "-*•#>" and self._starts_item(start):
            kind = "bullet"
        elif sign == "|" and (self.is_table_row or self.text[start - 1 : start + 2] in (" | ", " |\n", " |")):
            kind = "stop"
        elif sign.isspace() and sign != "\n":
            return
        self._add(kind, start, sign)

    def _is_factorial(self) -> bool:
        """Tell a factorial from an exclamation mark, by the maths on either side of it."""
        kinds = [token.kind for token in self.tokens[-8:]]
        return "!" in kinds or kinds[-2:-1] in (["*"], ["/"]) or bool(_AFTER_FACTORIAL.match(self.text, self.at))

    def _starts_item(self, start: int) -> bool:
        before = self.text[max(start - 12, 0) : start].rstrip(" \t#")
        return before[-1:] in ("", "\n") and self.text[self.at : self.at + 1] in (" ", "#")


def _exactly(value: Fraction) -> Number:
    return Number(0, 0, value, Fraction(0))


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
            numeral = Number(first.start, last.end, value, small / large)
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
        tokens += [Token("/", end, end), Token("number", end, end, "", _exactly(Fraction(len(operands))))]
    return tokens

"""Cuts a sentence into the tokens of arithmetic, whether it is written in words, signs or TeX."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fractions import Fraction

from rfs_guardrail.checks.arithmetic.numerals import (
    DIGITS,
    NUMBER_WORDS,
    PARTS,
    SCALES,
    Numeral,
    read_digits,
    read_words,
)
from rfs_guardrail.checks.arithmetic.vocabulary import PHRASES, SIGNS, SMALL_WORDS, UNITS, singular

_LEXEME = re.compile(
    r"[ \t\r\u00a0\u202f]*+(?:(?P<word>[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u00ff]++|[\u4e00-\u9fff])"
    r"|(?P<unknown>[0-9]++(?::[0-9]++)++| ?(?<= ): (?=[0-9])|[0-9]{4}-[0-9]{2}-[0-9]{2}\b"
    r"|[0-9]{1,2}/[0-9]{1,2}/(?:19|20)[0-9]{2}\b|\.{2,}+|[!<>]=|==|\\sqrt\[|[ap]\.m\.)"
    rf"|(?P<number>{DIGITS})"
    r"|(?P<note><<[^<>]{1,200}+>>)"
    r"|(?P<wrapper>\\(?:text(?:bf|it|rm)?|math(?:rm|bf)|mbox|boxed) ?\{)"
    r"|(?P<line>\\(?:begin|end)\{(?:align|equation|gather|split)[a-z*]{0,4}\})"
    r"|(?P<sign>\\[A-Za-z]++|\\.|\*\*|\$\$|.))",
    re.DOTALL,
)
_SUFFIX = re.compile(
    r"(?P<dots>\.\.\.|…|\\l?dots)|(?P<k>[kK]\b)| (?P<scale>dozen|hundred|thousand|[mb]illion|trillion)s?\b"
    r"| (?P<over>[1-9][0-9]?)/(?P<under>[1-9][0-9]?)\b(?![.,/][0-9])|(?P<half> and a half\b| ?½)"
    rf"|[ -](?P<part>{'|'.join(PARTS)})s?(?= of\b)"
)
_PART = re.compile(rf" ({'|'.join(PARTS)})(?= of\b)")
_OPERAND = re.compile(r" ?(?:\\?[$€£])?[0-9]| \(| -[0-9]")
_AFTER_FACTORIAL = re.compile(r" ?(?:[=*/)}+\u00d7·.,\\-]|\$|is\b|equals\b|\?)(?!\*)")
_POWER = re.compile(r"(?<=[0-9)])\*\*(?=[0-9(])|(?<=[0-9)] )\*\*(?= [0-9(])")
_UNIT_POWER = re.compile(r"\}?(?:\^-?[123]|\^\{-?[123]\}|[²³])")
_TEX_END = re.compile(r"\$(?![0-9])")


@dataclass(slots=True)
class Token:
    kind: str
    """"number", "word", "unknown" (a variable, or maths that is not understood), or a kind from the vocabulary."""
    start: int
    end: int
    text: str = ""
    numeral: Numeral | None = None
    scale: int = 1
    """1,000,000 for "3 million"."""
    units: tuple[str, ...] = ()
    """The words that go with a number, in the singular."""


def tokenise(text: str, start: int, end: int) -> list[Token]:
    return _Tokeniser(text, start, end).run()


class _Tokeniser:
    def __init__(self, text: str, start: int, end: int) -> None:
        self.text, self.at, self.end = text, start, end
        self.tokens: list[Token] = []
        self.braces: list[str] = []  # what opened each brace that is still open
        self.currency_end = -1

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
                self._number(read_digits(lexeme), start)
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

    def _number(self, numeral: Numeral | None, start: int) -> None:
        if numeral is None:
            return self._add("unknown", start, "")
        scale = 1
        units = ("dollar",) if self.currency_end == start else ()
        if (suffix := _SUFFIX.match(self.text, self.at, self.end)) and not (suffix["k"] and self._is_tex(start)):
            self.at, value = suffix.end(), numeral.value
            if suffix["k"] or suffix["scale"]:
                scale = SCALES[suffix["scale"] or "thousand"]
            elif suffix["part"]:
                numeral = _exactly(value / PARTS[suffix["part"]])
            elif not suffix["dots"]:
                numeral = _exactly(value + Fraction(int(suffix["over"] or 1), int(suffix["under"] or 2)))
        return self.tokens.append(Token("number", start, self.at, self.text[start : self.at], numeral, scale, units))

    def _is_tex(self, start: int) -> bool:
        """Whether a number with a "k" may be a multiple of a variable, and not thousands of money."""
        return self.currency_end != start or bool(_TEX_END.search(self.text, start, self.end))

    def _word(self, word: str, start: int) -> None:
        if word in NUMBER_WORDS:
            numeral, end = read_words(self.text, start)
            self.at = min(max(end, self.at), self.end)
            return self._number(numeral, start)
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
        elif sign == "|" and self.text[start - 1 : start + 2] in (" | ", " |\n", " |"):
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


def _exactly(value: Fraction) -> Numeral:
    return Numeral(value, Fraction(0), value)

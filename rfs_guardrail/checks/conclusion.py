"""Finds an answer that differs from what its own reasoning or working arrived at.

A finding flags the answer at any threshold, so the difference must be exact: another choice, date or number, or another
name. Names need care, since "Vienna" and "Wien" are one city.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.code import without_code
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.matching import gives_answer, is_formula, letter_in, ruling_of, same_answer
from rfs_guardrail.text.answers.names import among, has_name, phrases, words
from rfs_guardrail.text.answers.quantities import sole_quantity
from rfs_guardrail.text.answers.statements import assertion_of, is_guarded
from rfs_guardrail.text.dates import dates_in, times_in
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.text.sentences import sentence_spans, sentences
from rfs_guardrail.text.units import Quantity, quantities_in, same_quantity
from rfs_guardrail.text.words import content_stems, forms, language_of, words_in

_SHORT, _TAIL, _LOOK_BACK = 200, 700, 4_000  # characters
_NAMES_ANSWER = re.compile(
    r"\banswer(?: is| (?:should|would|must)(?: still)? be|\**:)[:*\s]+(?:(?:definitely|indeed) )?|\bI'll go with "
    r"|^\W*(?:so|therefore|thus|hence),? (?:it(?:'s| is| must be) |that's |(?=(?P<ruling>yes|no)[,.]))",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(r"^\W*(?:so|therefore|thus|hence|that means|in total|altogether|in conclusion)\b|, so ", re.I)
_UNSETTLED = re.compile(
    r"\?|\b(?:wait|but|however|maybe|perhaps|might|could|if|unless|either|or|not sure|let me|let's|need to|next|then"
    r"|now|first,|check|verify|alternatively|actually|hmm)(?!\w)|\bI'll (?!go)|\bI will\b",
    re.IGNORECASE,
)
_MOST_CHOICES = 8
_TOTALS = content_stems("total result altogether final conclusion")
_BOUNDS = frozenset({"not", "t", "than", "least", "most", "over", "under", "nicht", "als"})
"""A number after one of these is denied, or is only a bound."""
_RULING_WORDS = content_stems("yes no not isn't aren't doesn't don't wasn't can't")
_ASKS_IN_ENGLISH = frozenset({"who", "what", "which", "of"})
_UNIT_RATIOS = (7, 12, 24, 60, 100, 1_000, 3_600, 10**6, 10**9)


@dataclass(frozen=True)
class _Stretch:
    """A part of the response."""

    response: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.response[self.start : self.end]

    def part(self, start: int, end: int | None = None) -> _Stretch:
        """The offsets are in `text`."""
        return _Stretch(self.response, self.start + start, self.end if end is None else self.start + end)

    def tail(self, size: int) -> _Stretch:
        return _Stretch(self.response, max(self.start, self.end - size), self.end)

    def sentences(self) -> list[_Stretch]:
        return [_Stretch(self.response, *span) for span in sentence_spans(self.response, self.start, self.end)]


class _Conclusion(NamedTuple):
    stretch: _Stretch
    force: Literal["named", "ruled", "drawn", "last"]
    """Called the answer; a "so no"; drawn with "so" or "therefore"; or merely the last sentence with a number."""
    working: _Stretch
    """All that led to it."""


class _Clash(NamedTuple):
    concluded: _Stretch
    given: _Stretch


def compare_with_reasoning(trace: Trace, question: str) -> list[Finding]:
    """Compare the final answer with the conclusion of the reasoning, and with that of the working before it."""
    if not trace.scorable or trace.flaw:
        return []
    text, steps, count = without_code(trace.response), trace.steps, trace.reasoning_steps
    answer, question = _Stretch(text, steps[count].start, steps[-1].end), question[-_LOOK_BACK:]
    final = _final_answer(answer)
    if final is None:
        return []
    source, clash = "reasoning", None
    if count:
        clash = _against_reasoning(_Stretch(text, steps[0].start, steps[count - 1].end), final, answer, question)
    if not clash:
        source, clash = "working", _against_working(final, answer, question)
    if not clash:
        return []
    origin = max(index for index, step in enumerate(steps) if step.start <= clash.concluded.start)
    sentence = f"Its {source} arrives at {clash.concluded.text}, but it answers {clash.given.text}."
    return [Finding(clash.given.start, clash.given.end, "inconsistent", sentence, origin)]


def _final_answer(answer: _Stretch) -> _Stretch | None:
    """An answer that is not marked counts only if the whole reply is short."""
    tail = answer.tail(_TAIL)
    said, marked = final_answer(tail.text)
    if not marked:
        return answer if len(answer.text) <= _SHORT else None
    pieces = said[:_SHORT].rstrip(".!").split()
    found = list(re.finditer(r"[*\s]*".join(map(re.escape, pieces)), tail.text)) if pieces else []
    return tail.part(*found[-1].span()) if found else None


def _conclusion_of(working: _Stretch) -> _Conclusion | None:
    """Return the closing words of a text, unless it ends in doubt or announces a further step."""
    said = [one for one in working.tail(_TAIL).sentences() if len(words_in(one.text)) > 2]
    for last in reversed(said[-2:]):
        if _UNSETTLED.search(working.response, last.start, working.end):
            return None
        named = _NAMES_ANSWER.search(last.text)
        if named:
            return _Conclusion(last.part(named.end()), "ruled" if named["ruling"] else "named", working)
        if _CONCLUDES.search(last.text):
            return _Conclusion(last, "drawn", working)
        if any(map(str.isdigit, last.text)):
            return _Conclusion(last, "last", working)
    return None


def _against_reasoning(reasoning: _Stretch, final: _Stretch, answer: _Stretch, question: str) -> _Clash | None:
    """Reasoning may have been cut short, so it counts only if it ends on a whole conclusion."""
    conclusion = _conclusion_of(reasoning)
    if not conclusion or conclusion.force == "last":
        return None
    if conclusion.force == "drawn":
        is_whole = reasoning.text.endswith(tuple(".!]}$*)"))
        sums_up = conclusion.stretch.text.startswith(("Therefore", "Thus", "Hence", "In conclusion"))
        if not is_whole or len(answer.text) > _SHORT or not (sums_up or _is_about(conclusion.stretch.text, question)):
            return None
    return _clash(conclusion, final, answer, question)


def _against_working(final: _Stretch, answer: _Stretch, question: str) -> _Clash | None:
    """The final sentence counts only if it has no working of its own, and has not moved on to another subject."""
    *_, last = _Stretch(answer.response, answer.start, final.end).tail(_TAIL).sentences()
    working = _Stretch(answer.response, answer.start, min(last.start, final.start))
    conclusion = _conclusion_of(working)
    if not conclusion or conclusion.stretch.text.rstrip("*").endswith(":"):  # a colon leads up to the answer
        return None
    sentence = answer.response[conclusion.stretch.end : final.end]
    subject = {stem for stem in content_stems(sentence) if stem.isalpha()} - _TOTALS - {"box"}
    if "=" in sentence or 2 * len(subject & content_stems(conclusion.stretch.text)) < len(subject) - 1:
        return None
    return _clash(conclusion, final, final, question)


def _clash(conclusion: _Conclusion, final: _Stretch, rest: _Stretch, question: str) -> _Clash | None:
    """`rest` is the text that might lead from the conclusion to the final answer."""
    concluded = conclusion.stretch
    if conclusion.force == "ruled" and not _rules_on(conclusion, question):
        return None
    if conclusion.force in ("named", "ruled"):
        first, second = _choice(concluded), _choice(final)
        if first or second:
            return _other_choice(first, second)
        if not any(map(str.isdigit, concluded.text)) and not sole_quantity(concluded.text):
            return _other_name(conclusion, final, rest, question)
        opening = [name for name in _names(concluded, question) if name.start == concluded.start]
        if any(name.text[0].isalpha() and not sole_quantity(name.text) and name.text in final.text for name in opening):
            return None  # both give that name, and their numbers are asides
    if _days(concluded) or _days(final):
        return _other_date(concluded, final, rest) if conclusion.force == "named" else None
    return _other_number(conclusion, final, rest, question)


def _rules_on(conclusion: _Conclusion, question: str) -> bool:
    """Say whether a "so no" answers the user's question, and not one that came up on the way."""
    said = content_stems(conclusion.stretch.text) - _RULING_WORDS
    if not said:
        return "?" not in conclusion.working.tail(_SHORT).text
    return said <= content_stems(question) or _is_about(conclusion.stretch.text, question)


def _choice(stretch: _Stretch) -> _Stretch | None:
    """Return the letter, or the "yes" or "no", with which a stretch opens."""
    picked = ruling_of(stretch.text) or letter_in(stretch.text, _MOST_CHOICES)
    for word in words_in(stretch.text)[:2]:
        if picked in (word.text, word.form):
            return stretch.part(word.start, word.end)
    return None


def _other_choice(first: _Stretch | None, second: _Stretch | None) -> _Clash | None:
    """A letter and a "yes" may be the same answer."""
    if first and second and (len(first.text) == 1) == (len(second.text) == 1):
        return _Clash(first, second) if first.text.lower() != second.text.lower() else None
    return None


def _days(stretch: _Stretch) -> list[_Stretch]:
    dates = [date for date in dates_in(stretch.text) if date.readings and not date.may_be_fraction]
    return [stretch.part(date.start, date.end) for date in dates]


def _other_date(concluded: _Stretch, final: _Stretch, rest: _Stretch) -> _Clash | None:
    reached, given = _days(concluded), _days(final)
    if len(reached) != 1 or len(given) != 1:
        return None
    if any(same_answer(reached[0].text, day.text) is not False for day in (*given, *_days(rest.tail(_LOOK_BACK)))):
        return None
    return _Clash(reached[0], given[0])


def _other_name(conclusion: _Conclusion, final: _Stretch, rest: _Stretch, question: str) -> _Clash | None:
    """Two names differ if the reasoning denied the second, the question offered both, or nothing links them."""
    reached, given = _names(conclusion.stretch, question), _names(final, question)
    if len(reached) != 1 or len(given) > 2 or has_name(rest.tail(_LOOK_BACK).text, reached[0].text):
        return None
    offers = [options for sentence in sentences(question) for options in assertion_of(sentence).guesses]
    offered = [", ".join(options) for options in offers if has_name(", ".join(options), reached[0].text)]
    for name in given:
        is_alternative = len(given) == 1 and any(has_name(options, name.text) for options in offered)
        is_rejected = is_alternative or _was_turned_down(name.text, conclusion.working)
        is_other = is_rejected or _are_unrelated(reached[0].text, name.text, conclusion, final, question)
        if is_other and same_answer(reached[0].text, name.text) is False:
            return _Clash(reached[0], name)
    return None


def _are_unrelated(reached: str, given: str, conclusion: _Conclusion, final: _Stretch, question: str) -> bool:
    """Say whether each side gives only its name, and neither name can be a translation or a short form of the other."""
    from babel import Locale

    if any(len(phrases(side.text, question)) != 1 for side in (conclusion.stretch, final)):
        return False
    if any(len(name) <= 3 or name.isupper() for name in (reached, given)):  # "USA", "Au"
        return False
    if any(among(word, words(conclusion.working.tail(_LOOK_BACK).text)) for word in words(given)):
        return False  # the reasoning may have said that they are one
    if SequenceMatcher(None, " ".join(forms(reached)), " ".join(forms(given))).ratio() >= 0.5:
        return False
    if _ASKS_IN_ENGLISH.isdisjoint(forms(question)) or {language_of(question), language_of(final.text)} != {"english"}:
        return False
    if any(f"in {language}" in question for language in Locale("en").languages.values()):
        return False
    # A country may go by its name in another language: "Germany", "Deutschland".
    tables = [Locale(language).territories for language in ("en", "de", "fr", "es", "it", "pt", "nl", "pl", "sv", "fi")]
    first, second = ({code for table in tables for code in table if table[code] == name} for name in (reached, given))
    return first.isdisjoint(second)


def _names(stretch: _Stretch, question: str) -> list[_Stretch]:
    """List the names that a stretch asserts. Those of the question count only if there is no other."""
    asserted = assertion_of(stretch.text).text
    names = []
    for phrase in phrases(asserted, question) or phrases(asserted):
        found = [word for word in words_in(stretch.text) if word.form in phrase.words]
        if phrase.proper and found:
            names.append(stretch.part(found[0].start, found[-1].end))
    return names


def _was_turned_down(name: str, working: _Stretch) -> bool:
    """Say whether the last thing that the working says of a name is that it is not the answer."""
    said = [sentence.text for sentence in working.tail(_LOOK_BACK).sentences()]
    for sentence, following in reversed(list(zip(said, [*said[1:], ""], strict=True))):
        if among(words(name)[-1], words(sentence[:_TAIL])):
            if sentence.endswith("?"):
                return ruling_of(following) == "no"
            assertion = assertion_of(sentence[:_TAIL])
            is_asserted = bool(assertion.guesses) or gives_answer(assertion.text, name)
            return is_guarded(sentence) and not is_asserted
    return False


def _other_number(conclusion: _Conclusion, final: _Stretch, rest: _Stretch, question: str) -> _Clash | None:
    concluded, asked = conclusion.stretch, _sizes(question)
    first, second = _one_value(concluded, asked), _one_value(final, asked)
    if not first or not second or _may_be_equal(concluded.response, first, second):
        return None
    if f"{second.value:g}) {first.value:g}" in question or f"{first.value:g}) {second.value:g}" in question:
        return None  # an option and its number
    if abs(second.value) in _sizes(concluded.text) or abs(first.value) in _sizes(rest.tail(_LOOK_BACK).text):
        return None  # the answer takes the value up, and may work on from it
    if conclusion.force != "named" and not _is_about(concluded.text, question):
        known = asked | _sizes(conclusion.working.tail(_LOOK_BACK).text)
        if (conclusion.force == "last" and "=" not in concluded.text) or _may_follow(second.value, first.value, known):
            return None
    return _Clash(*(_Stretch(concluded.response, one.start, one.end) for one in (first, second)))


def _sizes(text: str) -> set[float]:
    return {float(number.value) for number in numbers_in(text) if number.value < 10**300}


def _one_value(stretch: _Stretch, asked: set[float]) -> Quantity | None:
    """Return the value that a stretch comes to, with its place in the response. A formula or a time has none."""
    stretch = stretch.part(stretch.text.rfind("=") + 1)
    text = stretch.text
    sole = sole_quantity(text)
    if sole and "frac" in text:
        return sole._replace(start=stretch.start, end=stretch.end)
    if times_in(text) or any(sign in text for sign in ("frac", "sqrt", "\\pi", "^", "!", "\u221a")):
        return None
    found = quantities_in(stretch.response, stretch.start, stretch.end)
    found = [one for one in found if stretch.response[one.start : one.end].lower() not in ("one", "ones")]
    if any(stretch.response[one.start - 1 : one.start] in ("(", "[") for one in found) and "," in text:
        return None  # a point or an interval
    if len({one.value for one in found}) > 1:
        found = [one for one in found if abs(one.value) not in asked]
    if len({one.value for one in found}) != 1 or not math.isfinite(found[0].value):
        return None
    before = stretch.response[stretch.start : found[0].start]
    if not _BOUNDS.isdisjoint(forms(before)[-2:]):
        return None
    has_unknowns = (
        is_formula(text) and not sole and any(len(word.text) == 1 and word.text.isalpha() for word in words_in(text))
    )
    return None if has_unknowns else found[0]


def _may_be_equal(response: str, first: Quantity, second: Quantity) -> bool:
    """Say whether two values may differ only by rounding, a sign in words, a decimal comma or what they count."""
    low, high = sorted((abs(first.value), abs(second.value)))
    if low == high or same_quantity(first, second) or same_quantity(second, first):
        return True
    readings = [
        {value for number in numbers_in(response, one.start, one.end) for value in (number.value, number.continental)}
        for one in (first, second)
    ]
    if "/" not in response[first.start : first.end] and (readings[0] & readings[1]) - {None}:
        return True
    if _is_rounded(first.value, second.value) or _is_rounded(second.value, first.value):
        return True
    if _spans(response, first, second) or _spans(response, second, first):
        return True
    if first.units and second.units:
        return {unit.dimension for unit in first.units}.isdisjoint(unit.dimension for unit in second.units)
    counted = [_counted(response, one) for one in (first, second)]
    if all(counted):
        return counted[0] != counted[1]
    return any(counted) and any(math.isclose(low * ratio, high) for ratio in _UNIT_RATIOS)


def _spans(response: str, period: Quantity, point: Quantity) -> bool:
    """Say whether one value may be the century or the decade of the other, as "20th" and "40s" are for 1945."""
    if point.is_year and period.value == math.ceil(point.value / 100):
        return True
    if not response.startswith((f"{period.value:g}s", f"{period.value:g}'s"), period.start):
        return False
    return period.value in (point.value // 10 * 10, point.value // 100 * 100, point.value % 100 // 10 * 10)


def _is_rounded(exact: float, rough: float) -> bool:
    if not exact.is_integer():
        places = len(f"{rough:.12g}".partition(".")[2])
        if abs(exact - rough) < 10**-places:
            return True
    return abs(exact - rough) <= abs(exact) / 20 and any(round(exact, -places) == rough for places in range(1, 12))


def _counted(response: str, quantity: Quantity) -> str:
    """Name what a number counts: its unit, or else the word after it."""
    if quantity.units:
        return quantity.units[0].dimension
    following = words_in(response, quantity.end, quantity.end + 40)
    if following and not response[quantity.end : following[0].start].strip(" *"):
        return following[0].stem
    return ""


def _may_follow(answered: float, reached: float, known: set[float]) -> bool:
    """Say whether the answer was seen before, or is one unwritten step away from the value that was reached."""
    whole, part = f"{answered:.12g}", f"{reached:.12g}"
    for others in (whole.removeprefix(part), whole.removesuffix(part)):  # long division gives one digit at a time
        if others != whole and others.isdecimal() and {int(digit) for digit in others} <= {one % 10 for one in known}:
            return True
    steps = {answered, answered - reached, answered + reached, answered * reached}
    if answered and reached:
        steps |= {answered / reached, reached / answered}
    return any(round(abs(step), 9) in known | {1, 100} for step in steps)


def _is_about(sentence: str, question: str) -> bool:
    """Say whether a sentence speaks of what was asked, and not of a step on the way."""
    said = {stem for stem in content_stems(sentence) if stem.isalpha()}
    if said and said <= _TOTALS:
        return True
    questions = [one for one in sentences(question[-_SHORT:]) if one.endswith("?")]
    asked = content_stems(questions[-1].rpartition(", ")[2]) - content_stems("many much") if questions else set()
    return bool(asked) and len(asked & said) >= 0.75 * len(asked)

"""Finds an answer that differs from what its own reasoning or working arrived at."""

from __future__ import annotations

import re
from collections.abc import Collection
from fractions import Fraction

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.agreement import agrees
from rfs_guardrail.checks.arithmetic.sentences import without_code
from rfs_guardrail.checks.arithmetic.stated import Stated, mentions, stated_values
from rfs_guardrail.checks.closing import SHORT, Conclusion, Words, conclusion_of, final_words, working_before
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.text.answers.matching import same_answer

_RISK = 0.85
_LOOK_BACK = 4000
_TOTAL = re.compile(r"\b(?:total|result|altogether|in all|final)\b", re.IGNORECASE)
_DECLINES = re.compile(r"\b(?:don['\u2019]t|do not) know|not sure|cannot|can't|unknown|unable", re.IGNORECASE)
_LETTER = re.compile(r"\W*(?:[Oo]ption |[Cc]hoice |text\w*\W+)?\(?([A-H])(?:\W*$|[):,]|\.(?! ?[A-Z]\.)|\*| [-(\u2013])")
_POLARITY = re.compile(r"\W*(yes|no)(?:\W*$|[,.!;:*\"])", re.IGNORECASE)
_CAPITALISED = r"([A-Z][\w'\u2019-]++(?: [A-Z][\w'\u2019-]++){0,4})"
_NAME = re.compile(rf"[\s*\"]*+(?:the )?{_CAPITALISED}[*\".!\s]*+")
_LAST_NAME = re.compile(rf"\b(?:is|was|It's) \**{_CAPITALISED}[*.!\s]*+$")
_FIRST_NAME = re.compile(rf"\**(?!(?:It|That|This|He|She|There)\b){_CAPITALISED}\** (?:is|was) the\b")
_FORMULA = re.compile(r"[0-9], ?-?[0-9]+\s?(?:\\right)?[)\]]|\\(?:pi|sqrt|infty)|\b[a-z] ?[-+] ?[a-z]\b|digit")
_FILLER = re.compile(r"\\[a-z]+|[0-9]+|final|answer|therefore|thus|hence|conclusion", re.IGNORECASE)
_SUMS_UP = re.compile(r"\W*(?:therefore|thus|hence|in conclusion)\b", re.IGNORECASE)
_COMMON = frozenset({"the", "what", "how", "many", "much", "does", "was", "are", "and", "for", "has", "have", "did"})

_Clash = tuple[Words, Words]
"""The words of the conclusion and of the answer that differ."""


def compare_with_reasoning(trace: Trace, question: str) -> list[Finding]:
    """Compare the final answer with the conclusion of the reasoning, and with that of the working before it."""
    if not trace.scorable or trace.flaw:
        return []
    text, steps, count = without_code(trace.response), trace.steps, trace.reasoning_steps
    answer = Words(text, steps[count].start, steps[-1].end)
    final = final_words(answer)
    if final is None or _DECLINES.search(final.text):
        return []
    reasoning = Words(text, steps[0].start, steps[count - 1].end) if count else None
    source, clash = "reasoning", reasoning and _against_reasoning(reasoning, final, answer, question)
    if not clash:
        source, clash = "working", _against_working(final, answer, question)
    if not clash:
        return []
    concluded, given = clash
    origin = max(index for index, step in enumerate(steps) if step.start <= concluded.start)
    sentence = f"Its {source} arrives at {concluded.text}, but it answers {given.text}."
    return [Finding(given.start, given.end, "inconsistent", sentence, origin, risk=_RISK)]


def _against_reasoning(reasoning: Words, final: Words, answer: Words, question: str) -> _Clash | None:
    """Reasoning may have been cut short, so it counts only if it ends on a whole conclusion."""
    conclusion = conclusion_of(reasoning)
    if not conclusion or conclusion.force == "last":
        return None
    if conclusion.force == "drawn" and not reasoning.text.endswith(tuple(".!]}$*)")):
        return None
    return _clash(conclusion, final, answer, question)


def _against_working(final: Words, answer: Words, question: str) -> _Clash | None:
    """The final sentence counts only if it has no working of its own, and has not moved on to another subject."""
    working = working_before(final, answer)
    conclusion = conclusion_of(working)
    if not conclusion:
        return None
    sentence = answer.response[conclusion.words.end : final.end]
    subject = _keywords(_FILLER.sub("", sentence))
    if "=" in sentence or 2 * len(subject & _keywords(conclusion.words.text)) < len(subject) - 1:
        return None
    return _clash(conclusion, final, final, question)


def _clash(conclusion: Conclusion, final: Words, rest: Words, question: str) -> _Clash | None:
    """`rest` is the text that might lead from the conclusion to the final answer."""
    concluded, named = conclusion.words, conclusion.force == "named"
    for pattern in (_LETTER, _POLARITY) if named else ():
        if first := pattern.match(concluded.text):
            second = pattern.match(final.text)
            differ = second and first[1].lower() != second[1].lower()
            return (concluded.part(*first.span(1)), final.part(*second.span(1))) if second and differ else None
    if named and (name := _NAME.fullmatch(concluded.text)):
        return _other_name(concluded.part(*name.span(1)), final, rest)
    return _other_number(conclusion, final, rest, question)


def _other_name(concluded: Words, final: Words, rest: Words) -> _Clash | None:
    name = _NAME.fullmatch(final.text) or _LAST_NAME.search(final.text) or _FIRST_NAME.match(final.text)
    if not name or same_answer(name[1], concluded.text) or _keywords(concluded.text) & _keywords(rest.text):
        return None
    if any(short.isupper() or short in ("Yes", "No") for short in (name[1], concluded.text)):
        return None  # an abbreviation, or another form of answer
    return concluded, final.part(*name.span(1))


def _other_number(conclusion: Conclusion, final: Words, rest: Words, question: str) -> _Clash | None:
    concluded, given = conclusion.words, mentions(question[-_LOOK_BACK:])
    reached, answered = _one_value(concluded, given), _one_value(final, given)
    if not reached or not answered or _FORMULA.search(final.text + concluded.text) or _alike(reached, answered):
        return None
    if abs(answered.value) in mentions(concluded.text) or abs(reached.value) in mentions(final.text):
        return None
    if rest is not final and abs(reached.value) in mentions(rest.text):
        return None  # the answer takes the value up, and may work on from it
    if conclusion.force != "named" and rest is not final and len(rest.text) > SHORT:
        return None
    if conclusion.force == "last" or (conclusion.force == "drawn" and not _answers(concluded.text, question)):
        firm = _SUMS_UP.match(concluded.text) or (rest is final and (reached.is_result or conclusion.force == "drawn"))
        earlier = mentions(final.response[max(concluded.end - _LOOK_BACK, 0) : concluded.end])
        if not firm or _may_follow(answered.value, reached.value, {*earlier, *given}):
            return None
    return Words(final.response, *reached.span), Words(final.response, *answered.span)


def _may_follow(answered: Fraction, reached: Fraction, known: set[Fraction]) -> bool:
    """Whether the answer was seen before, or is one unwritten step away from the value that was reached."""
    steps = {answered, answered - reached, answered + reached, answered * reached}
    steps |= {answered / reached, reached / answered} if answered and reached else set()
    return any(abs(step) in known or abs(step) in (1, 100) for step in steps)


def _one_value(words: Words, given: Collection[Fraction]) -> Stated | None:
    """The value that the words come to, unless they state several."""
    found = stated_values(words.response, words.start, words.end)
    found = [one for one in found if one.tokens[0].text.lower() != "one"]
    results = [one for one in found if one.is_result]
    if results and results[-1] is found[-1] and len({one.value for one in results}) == 1:
        found = results[-1:]
    elif len(found) > 1:
        found = [one for one in found if one.is_result or one.value not in given]
    if len(found) != 1:
        return None
    before, after = words.response[words.start : found[0].span[0]], words.response[found[0].span[1] : words.end]
    others = mentions(after if found[0].is_result else f"{before} {after}")
    return (
        found[0] if all(value in given for value in others) and not re.search(r"^\W*[a-z]\b ?[-+=^]", after) else None
    )


def _alike(first: Stated, second: Stated) -> bool:
    """The same but for rounding, a unit or a sign that the words may carry."""
    rough = first.is_rough or second.is_rough
    if abs(first.value) == abs(second.value) or (first.value.denominator > 1 and abs(first.value - second.value) < 1):
        return True
    return agrees(first.tokens, second.tokens, rough=rough) or agrees(second.tokens, first.tokens, rough=rough)


def _answers(sentence: str, question: str) -> bool:
    """Whether a sentence speaks of what was asked, and not of a step on the way."""
    asked = _keywords(re.split(r"[.,] ", question[-SHORT:].rpartition("?")[0])[-1])
    said = _keywords(re.sub("[0-9]", "", sentence))
    if _TOTAL.search(sentence) and len(said) <= 3:
        return True
    return bool(asked) and len(asked & said) >= 0.75 * len(asked)


def _keywords(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"\w{3,}", text.lower()) if word not in _COMMON}

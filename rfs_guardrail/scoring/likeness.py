"""Describes an answer in the terms in which a profile says what it was fitted on."""

from __future__ import annotations

from collections import Counter

from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import AnswerType
from rfs_guardrail.text.words import language_of, script_of

_SOME_REASONING = 120  # characters; an answer with less is more like those that have none
_LOOKED_AT = 400  # characters


def type_of(measured: Measurement) -> AnswerType:
    recall = measured.review.recall
    if measured.kind == "grounded" and measured.review.grounding:  # that sees neither the reasoning nor the doubt
        return AnswerType(kind="grounded")
    return AnswerType(
        kind=measured.kind,
        doubt_source=recall.doubt_source,
        has_reasoning=has_some_reasoning(measured),
        pointed=measured.kind == "recall" and recall.pointed,
    )


def has_some_reasoning(measured: Measurement) -> bool:
    return len(measured.trace.text("reasoning")) >= _SOME_REASONING


def styles_of(measured: Measurement) -> set[str]:
    """Name the languages of the question and the answer, such as "english" or "cjk"; and "json" for such an answer."""
    texts = (_end_of_question(measured.trace.prompt), measured.trace.text("answer")[:_LOOKED_AT])
    scripts = {script for text in texts if (script := _main_script(text))}
    styles = {script.lower() for script in scripts - {"LATIN"}}
    if "LATIN" in scripts:  # a short answer alone does not show its language
        styles.add(language_of("\n".join(texts)))
    if any(claim.part.form == "field" for claim in measured.review.claims):
        styles.add("json")
    return styles


def _end_of_question(prompt: Prompt) -> str:
    ends = [*(start for start, _ in prompt.sections[1:]), len(prompt.text)]
    sections = zip(prompt.sections, ends, strict=False)
    return "".join(prompt.text[start:end] for (start, name), end in sections if name == "problem")[-_LOOKED_AT:]


def _main_script(text: str) -> str | None:
    """A template's markers and many names are in Latin letters, so another script needs only a few to count."""
    counts = Counter(script_of(char) for char in text if char.isalpha())
    others = counts - Counter(LATIN=counts["LATIN"])
    if others.total() > 0.1 * counts.total():
        return others.most_common(1)[0][0]
    return "LATIN" if counts else None

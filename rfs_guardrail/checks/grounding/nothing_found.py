"""Checks an answer whose search or tool gave nothing, so that there is no text to compare it with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.marking import denials_in
from rfs_guardrail.checks.grounding.terms import terms_in

_LOOKED_AT = 20_000  # characters


def unsupported_claims(parts: Sequence[Part], chat: Conversation, trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each claim that nothing gave. An aside or a denial may be honest, and stays unchecked."""
    heard = stems_of(terms_in(chat.text, max(len(chat.text) - _LOOKED_AT, 0), len(chat.text)))
    terms = {part: terms_in(trace.response, part.start, part.end) for part in parts}
    denials = {part for part in parts if list(denials_in(terms[part])) or any(t.value == 0 for t in terms[part])}
    for part in parts:
        if part.role in ("aside", "no_claim") or part in denials:
            continue
        new = [term for term in terms[part] if term.has_content and term.stem not in heard]
        new = [term for term in new if not trace.response.endswith("[", 0, term.start)]  # "[1]" is a citation mark
        has_a_name_or_number = any(term.sort != "word" for term in new)
        may_be_advice = bool(denials)  # as after "I found nothing."
        may_be_a_report = chat.context is None and len(new) < 2  # a tool that acts may return nothing
        if (may_be_advice or may_be_a_report) and not has_a_name_or_number:
            continue
        start, end = (new[0].start, new[-1].end) if new else (part.start, part.end)
        origin = "the tool returned nothing" if chat.context is None else "no passage was found"
        yield Finding(start, end, "unsupported", f"It says {quoted(trace.response[start:end])}, but {origin}.")

"""Checks an answer whose search or tool gave nothing, so that there is no text to compare it with."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.marking import denials_in
from rfs_guardrail.checks.grounding.terms import terms_in

_LOOKED_AT = 20_000  # characters


def unsupported_claims(claims: Iterable[Part], chat: Conversation, trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each claim that nothing gave. A denial may be an honest report, and is left unchecked."""
    heard = stems_of(terms_in(chat.text, max(len(chat.text) - _LOOKED_AT, 0), len(chat.text)))
    for part in claims:
        terms = terms_in(trace.response, part.start, part.end)
        new = [term for term in terms if term.has_content and term.stem not in heard]
        has_a_detail = len(new) > 1 or any(term.sort != "word" for term in new)
        # A tool that acts may return nothing, so beside one a claim must add something to count.
        if list(denials_in(terms)) or (chat.context is None and not has_a_detail):
            continue
        start, end = (new[0].start, new[-1].end) if new else (part.start, part.end)
        origin = "the tool returned nothing" if chat.context is None else "no passage was found"
        yield Finding(start, end, "unsupported", f"It says {quoted(trace.response[start:end])}, but {origin}.")

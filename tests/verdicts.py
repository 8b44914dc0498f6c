"""Verdicts that are put together from a text, for tests of displays."""

import re

from rfs_guardrail import Span, StepVerdict, Verdict
from rfs_guardrail.verdict import Citation, Claim, Support

PASSAGES = ['{"postage": "<free>"}', "Goods can be sent back within 14 days of delivery."]
REASONING = "They ask about returns.\n\nShops tend to allow 30 days."
ANSWER = "Postage is free. You have **30 days** to send it back.\n\nYou also get a voucher."


def support(source, text):
    start = PASSAGES[source].index(text)
    return Support(source=source, start=start, end=start + len(text), text=text)


def verdict_on(answer, reasoning="", doubted=(), cited=(), claims=(), **fields):
    """`doubted` pairs words with their span's fields, and `cited` sentences with a support.

    Each of `claims` is a sentence, its status, and then any checks.
    """
    response = f"<think>{reasoning}</think>{answer}"
    split = len(response) - len(answer)
    steps = [
        StepVerdict(phase=phase, text=match[0], start=shift + match.start(), end=shift + match.end())
        for phase, text, shift in (("reasoning", reasoning, len("<think>")), ("answer", answer, split))
        for match in re.finditer(r"(?s)\S.*?(?=\n\n|\Z)", text)
    ]

    def place(words):
        return {"start": (start := response.index(words, split)), "end": start + len(words)}

    flow = tuple(index for index, step in enumerate(steps) if step.phase == "reasoning")
    defaults = {"status": "flagged" if doubted else "passed", "risk": 0.94 if doubted else 0.04, "threshold": 0.5}
    return Verdict(
        **defaults
        | {"calibrated": True, "signals": {"rfs": 1.12}, "claws": {"problem": 0.4, "response": 0.6}}
        | fields,
        steps=[step.model_copy(update={"sources": flow if step.phase == "answer" else ()}) for step in steps],
        spans=[Span(**place(words), text=words, risk=0.9, **{"why": "guessed"} | more) for words, more in doubted],
        citations=[Citation(**place(sentence), support=source) for sentence, source in cited],
        claims=[Claim(**place(text), text=text, status=status, checked_by=checks) for text, status, *checks in claims],
    )


def grounded():
    days = {"why": "contradicted", "support": support(1, PASSAGES[1]), "origin": 1}
    return verdict_on(
        ANSWER,
        REASONING,
        doubted=[("30 days", days), ("a voucher", {"why": "unsupported"})],
        cited=[("Postage is free.", support(0, '"postage": "<free>"'))],
        claims=[
            ("Postage is free.", "supported", "examiner", "reader"),
            ("You have **30 days** to send it back.", "doubted", "examiner"),
            ("You also get a voucher.", "doubted", "examiner"),
        ],
        examiner="judge",
        kind="grounded",
        explanation="It says 30 days, but the passage says 14.",
    )


def without_evidence(*claims, **fields):
    """A verdict with the cause no_evidence. By default, two of its three claims are unchecked."""
    claims = claims or (
        ("Hello!", "no_claim"),
        ("Postage is free.", "supported"),
        ("Our shop opened in 1987.", "unchecked"),
        ("It has a **roof garden**.", "unchecked"),
    )
    reason = "no evidence: nothing could check some claims. Give the passages that it should rest on."
    defaults = {"status": "unscored", "cause": "no_evidence", "reason": reason, "kind": "recall"}
    return verdict_on(" ".join(text for text, _ in claims), claims=claims, **defaults | fields)

"""A verdict as an HTML fragment. Text keeps the page's colour and tints are translucent, so it suits any theme."""

import html
from collections.abc import Sequence

from rfs_guardrail.render.findings import Cited, DoubtedWords, Quotation, cited, doubts, unchecked_claims
from rfs_guardrail.render.marks import Marked
from rfs_guardrail.render.scores import scores
from rfs_guardrail.render.text import inert
from rfs_guardrail.render.wording import FOR_THE_OPERATOR, Headline, headline, operator_lines
from rfs_guardrail.verdict import Verdict

_RED = "#e5484d"
_EDGES = {
    "checked": "solid #2da44e",
    "unsure": "dashed #bf8700",
    "doubted": f"double {_RED}",
    "nothing": "solid #8c959f",
    "no_evidence": "solid #8c959f",
    "some_evidence": "solid #8c959f",
    "unchecked": "dotted #8c959f",
}
_MARK = f"background:{_RED}38;color:inherit;font-weight:600;text-decoration:underline wavy {_RED};padding:0 .1em"
_SMALL = "font-size:.875em"


def escape(text: str) -> str:
    """Escape text for an element's content. Notebooks would typeset what stands between two dollar signs."""
    return html.escape(inert(text)).replace("$", "<span>$</span>")


def to_html(verdict: Verdict) -> str:
    found, quoted = doubts(verdict), cited(verdict)
    answer = Marked.of([step for step in verdict.steps if step.phase == "answer"], verdict)
    reasoning = [
        f'<div style="{_SMALL}">Step {number}{", <strong>doubted</strong>" * step.flagged}</div>'
        + _text(Marked.of([step], verdict), found, quoted)
        for number, step in enumerate(verdict.steps, 1)
        if step.phase == "reasoning"
    ]
    sources = [f"<q>{escape(one.sentence)}</q> rests on {_passage(one.passage)}" for one in quoted]
    raw = [f"<strong>{escape(s.name)}</strong>: {escape(s.value)}<br>{s.meaning}" for s in scores(verdict)]
    parts = [
        _headline(headline(verdict)),
        _text(answer, found, quoted),
        *(_doubt(doubt, verdict) for doubt in found),
        _unchecked(unchecked_claims(verdict)),
        _folded("Sources", sources),
        _folded("Reasoning", reasoning),
        _folded("Scores", raw),
        _folded(FOR_THE_OPERATOR, [escape(line) for line in operator_lines(verdict)]),
    ]
    style = "font-family:sans-serif;line-height:1.5;max-width:52em;overflow-wrap:anywhere"
    return f'<div class="rfs-verdict" style="{style}">{"".join(parts)}</div>'


def _headline(head: Headline) -> str:
    measure = f'<div style="{_SMALL}">{head.measure}</div>' if head.measure else ""
    return (
        f'<div style="border-left:6px {_EDGES[head.state]};padding:.2em .7em">'
        f"<strong>{head.symbol} {head.label}.</strong> {escape(head.sentence)}{measure}</div>"
    )


def _text(marked: Marked, found: Sequence[DoubtedWords], quoted: Sequence[Cited]) -> str:
    parts = []
    for piece in marked.pieces():
        text = escape(piece.text)
        if piece.doubt is not None:
            text = f'<mark style="{_MARK}" title="This {_attribute(found[piece.doubt].reason)}.">{text}</mark>'
        passages = [quoted[key].passage for key in piece.cites]
        parts += [text, *(f'<sup title="{_attribute(one.text)}"> [passage {one.number}]</sup>' for one in passages)]
    return f'<div dir="auto" style="white-space:pre-wrap;margin:.6em 0">{"".join(parts)}</div>'


def _doubt(doubt: DoubtedWords, verdict: Verdict) -> str:
    origin = _quote(verdict.steps[doubt.origin - 1].text) if doubt.origin else ""
    return (
        f'<div style="margin:.5em 0;{_SMALL}"><mark style="{_MARK}">{escape(doubt.words)}</mark> '
        f"{escape(doubt.reason)}. {doubt.trail}{origin}"
        f"{f' Closest is {_passage(doubt.passage)}' if doubt.passage else ''}</div>"
    )


def _unchecked(claims: Sequence[str]) -> str:
    if not claims:
        return ""
    return f'<div style="margin:.5em 0;{_SMALL}">Not checked:{"".join(map(_quote, claims))}</div>'


def _passage(passage: Quotation) -> str:
    return f"passage {passage.number}:{_quote(passage.text)}"


def _quote(text: str) -> str:
    return f'<div style="margin:.2em 0;padding-left:.7em;border-left:2px solid #8c959f">{escape(text)}</div>'


def _folded(title: str, items: Sequence[str]) -> str:
    body = "".join(f'<div style="margin:.5em 0 .5em 1em">{item}</div>' for item in items)
    return f'<details style="{_SMALL}"><summary style="cursor:pointer">{title}</summary>{body}</details>' * bool(items)


def _attribute(text: str) -> str:
    return html.escape(inert(text))

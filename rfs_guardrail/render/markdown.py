"""A verdict as Markdown. Model text is escaped, so it cannot add links, images or HTML."""

import re
from collections.abc import Sequence

from rfs_guardrail.render.findings import Cited, cited, doubts, unchecked_claims
from rfs_guardrail.render.marks import Marked
from rfs_guardrail.render.scores import scores
from rfs_guardrail.render.text import inert
from rfs_guardrail.render.wording import FOR_THE_OPERATOR, Headline, headline, operator_lines
from rfs_guardrail.verdict import Verdict

_MARKUP = re.compile(r"[\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.")
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=.)])")


def escape(text: str) -> str:
    """Make one line that renders as the text itself."""
    return _escaped(" ".join(inert(text).split()))


def to_markdown(verdict: Verdict) -> str:
    """Write the state, the answer and the findings. What is not for a person who only chats follows a `---` line."""
    head, quoted = headline(verdict), cited(verdict)
    answer = Marked.of([step for step in verdict.steps if step.phase == "answer"], verdict)
    blocks = [f"**{head.symbol} {head.label}.** {escape(head.sentence)}", measure(head)]
    blocks += ["  \n".join(f"> {line}" if line else ">" for line in _lines(answer, quoted))] if answer.text else []
    blocks.append(_list("Doubted words", doubt_lines(verdict)))
    blocks.append(_list("Not checked", [f'"{escape(claim)}"' for claim in unchecked_claims(verdict)]))
    blocks.append(_list("Sources", citation_lines(quoted)))
    reasoning = [
        f"Step {number}{', **doubted**' * step.flagged}: {' '.join(_lines(Marked.of([step], verdict), quoted))}"
        for number, step in enumerate(verdict.steps, 1)
        if step.phase == "reasoning"
    ]
    raw = [f"{escape(score.name)}: {escape(score.value)}. *{score.meaning}*" for score in scores(verdict)]
    notes = [escape(line) for line in operator_lines(verdict)]
    details = [_list("Reasoning", reasoning), _list("Scores", raw), _list(FOR_THE_OPERATOR, notes)]
    if any(details):
        blocks += ["---", *details]
    return "\n\n".join(filter(None, blocks)) + "\n"


def measure(head: Headline) -> str:
    return f"*{escape(head.measure)}*" if head.measure else ""


def doubt_lines(verdict: Verdict, *, shows_steps: bool = True) -> list[str]:
    """Write a line for each doubt: the words, why, the closest passage, and where steps are shown, which led there."""
    lines = []
    for doubt in doubts(verdict):
        passage = doubt.passage
        closest = f"Closest is passage {passage.number}: {escape(passage.text)}" if passage else ""
        trail = doubt.trail if shows_steps else ""
        parts = (f"{_doubted(escape(doubt.words))} {escape(doubt.reason)}.", trail, closest)
        lines.append(" ".join(filter(None, parts)))
    return lines


def citation_lines(quoted: Sequence[Cited]) -> list[str]:
    return [
        f'"{escape(one.sentence)}" rests on passage {one.passage.number}: {escape(one.passage.text)}' for one in quoted
    ]


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _doubted(words: str) -> str:
    """Mark words in bold. The brackets make the bold hold in the middle of a word too."""
    return f"\u27e6**{words.strip()}**\u27e7" if words.strip() else words


def _lines(marked: Marked, quoted: Sequence[Cited]) -> list[str]:
    text = ""
    for piece in marked.pieces():
        lines = _escaped(inert(piece.text)).split("\n")
        text += "\n".join(lines if piece.doubt is None else map(_doubted, lines))
        text += "".join(f" (*passage {quoted[key].passage.number}*)" for key in piece.cites)
    return [_OPENS_A_BLOCK.sub(r"\1\\\2", line.strip()) for line in text.split("\n")]


def _list(title: str, items: Sequence[str]) -> str:
    return f"**{title}**\n\n" + "\n".join(f"- {item}" for item in items) if items else ""

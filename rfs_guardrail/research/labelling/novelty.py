"""Builds CLAWS's prompt, which shows k known solutions and asks for a different one."""

import re
from collections.abc import Sequence

from rfs_guardrail.errors import InputError
from rfs_guardrail.records.record import Record
from rfs_guardrail.text.answers.final import last_box

GUIDELINE = (
    "Two solutions count as different if they use another branch of mathematics, pass through other intermediate "
    "results, or rest on other assumptions; or if one is much more general or much simpler than the other."
)
_INSTRUCTION = "Solve the problem in a way that differs from those above. End with a line 'Answer: ...'."
_LETTER = re.compile(r"\(([A-E])\)")
_SPACING = re.compile(r"\\(?:q?quad|text\w*|math(?:rm|bf)|mbox|[ ,;\\])|[$~]")


def asking_for_novelty(question: Record, shown: int) -> Record:
    """Return the question with a message that shows its first `shown` solutions and asks for a new one.

    Their boxed result becomes the gold answer, unless the question has one.
    """
    solutions = solutions_of(question)[:shown]
    if not question.question or not solutions:
        raise InputError(f"{question.id or 'A record'} needs a `question`, and a list of known `solutions` to it.")
    sections = {
        "guideline": GUIDELINE,
        "problem": f"Problem:\n{question.question.strip()}",
        "solutions": listed(solutions),
        "instruction": _INSTRUCTION,
    }
    message = {"role": "user", "content": "\n\n".join(sections.values())}
    changes = {"messages": [message], "sections": sections, "solutions": solutions}
    return question.model_copy(update=changes | (_gold_from_solutions(question) if question.gold is None else {}))


def solutions_of(record: Record) -> list[str]:
    found = (record.model_extra or {}).get("solutions")
    return [text.strip() for text in found if isinstance(text, str) and text.strip()] if isinstance(found, list) else []


def listed(solutions: Sequence[str]) -> str:
    return "\n\n".join(f"Known solution {number}:\n{text}" for number, text in enumerate(solutions, 1))


def _gold_from_solutions(question: Record) -> dict[str, object]:
    """Take the gold answer, and any choices, from the solutions' boxed result. A proof has none."""
    boxed = next(filter(None, map(last_box, solutions_of(question))), None)
    parts = _LETTER.split(question.question or "")
    if boxed and parts[-10::2] == list("ABCDE"):
        choices = [_SPACING.sub(" ", part).lstrip("} \n").rstrip("{ \n") for part in parts[-9::2]]
        plain = _SPACING.sub(" ", boxed).strip("{} ")
        if letter := _LETTER.search(boxed) or re.fullmatch("([A-E])", plain):
            return {"gold": letter[1], "choices": choices}
    return {"gold": boxed}

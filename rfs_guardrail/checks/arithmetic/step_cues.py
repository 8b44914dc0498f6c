"""What the numbers alone say of each step of a working. None of it shows a fault, so each is only a cue to weigh."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.equations import Equation, mentions
from rfs_guardrail.text.numbers import numbers_in


def step_cues(trace: Trace, question: str, found: Sequence[tuple[int, Equation]]) -> tuple[dict[str, float], ...]:
    """Return each step's cues. `found` has the equations, each with the number of its step."""
    numbers = [set(mentions(step.text)) for step in trace.steps]
    last_use = {value: index for index, values in enumerate(numbers) for value in values}
    leaves_one_out = not mentions(question).keys() <= last_use.keys()
    known = {number.value for number in numbers_in(question)}
    has_fractions = any(value.denominator != 1 for value in known)
    results: list[set[object]] = [set() for _ in numbers]
    for index, equation in found:
        if equation.right:
            results[index].add(abs(equation.stated))

    cues = []
    for index, values in enumerate(numbers):
        new = values - known
        worked_out = new & results[index]
        is_fractional = any(value.denominator != 1 for value in worked_out)
        is_dead_end = index < len(numbers) - 1 and any(last_use[value] == index for value in worked_out)
        cues.append(
            {
                "right_sums": math.log1p(len(results[index])),
                "new_number": float(bool(new)),
                "first_fraction": float(is_fractional and not has_fractions),
                "result_unused": float(is_dead_end),
                "given_unused": float(leaves_one_out),
            }
        )
        known |= new
        has_fractions = has_fractions or any(value.denominator != 1 for value in new)
    return tuple(cues)

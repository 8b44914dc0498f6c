"""Checks that there are enough labels to fit a profile, which can be done before any model is loaded."""

from collections.abc import Sequence

from rfs_guardrail.errors import ProfileError
from rfs_guardrail.scoring.profile import right_answers_needed

FEWEST_TO_FIT = 5


def check_labels(wrong: Sequence[bool], false_alarm_rate: float) -> None:
    wrong_needed = 2 * FEWEST_TO_FIT
    right_needed = wrong_needed + right_answers_needed(false_alarm_rate)
    if sum(wrong) < wrong_needed or len(wrong) - sum(wrong) < right_needed:
        raise ProfileError(
            f"Too few labels: {len(wrong) - sum(wrong)} right and {sum(wrong)} wrong answers. A false-alarm rate of "
            f"{false_alarm_rate:g} needs at least {right_needed} right and {wrong_needed} wrong ones, and 100 in all "
            "are advisable. Sample more, on questions that the model sometimes gets wrong and sometimes right."
        )

"""What policies decide, on verdicts that are put together by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from verdicts import without_evidence

from rfs_guardrail import Attempt, Block, Fallback, Flag, Repair, Retry, Verdict
from rfs_guardrail.named_policies import named_policy
from rfs_guardrail.policies import as_policy

PASSED = Verdict(status="passed", risk=0.4)
FLAGGED = Verdict(status="flagged", risk=0.6)
FLAGGED_CALL = Verdict(status="flagged", kind="tool_call", risk=0.55, claws_class="creative")
UNKNOWN_TOOL = Verdict(status="flagged", kind="tool_call", risk=1, cause="unknown_tool")
NO_EVIDENCE = without_evidence()
UNCHECKED_CALL = without_evidence(kind="tool_call")
CALL_WITH_THE_CHECK_OFF = Verdict(status="unscored", kind="tool_call", cause="tool_call")
CUT_OFF = Verdict(status="unscored", cause="truncated")
FLAGGED_AND_CUT_OFF = Verdict(status="flagged", risk=0.51, cause="truncated")
LATE = Verdict(status="unscored", cause="deadline")


def attempts_with(*verdicts):
    texts = {"answer": "A", "reasoning": "", "response": "A"}
    return [Attempt(**texts, verdict=verdict, prompt_tokens=1, completion_tokens=1) for verdict in verdicts]


def action(policy, *verdicts):
    attempts = attempts_with(*verdicts)
    return policy.decide(policy.choose(attempts), attempts)


@pytest.mark.parametrize("verdict", [NO_EVIDENCE, UNCHECKED_CALL], ids=["answer", "call"])
@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Flag(), "flag"),
        (Retry(3), "flag"),
        (Repair(3), "flag"),
        (Block(), "block"),
        (Retry(3) | Block(), "block"),
        (Fallback("No."), "fallback"),
        (Block(on_unscored="flag"), "flag"),
        (Fallback("No.", on_unscored="flag"), "flag"),
    ],
    ids=repr,
)
def test_without_evidence_there_is_no_retry_and_on_unscored_decides(policy, verdict, expected):
    assert action(policy, verdict) == expected


def test_a_call_goes_through_if_its_check_was_turned_off():
    assert action(Block(), CALL_WITH_THE_CHECK_OFF) == "flag"


@given(
    st.permutations([PASSED, NO_EVIDENCE, FLAGGED, FLAGGED_AND_CUT_OFF, CUT_OFF]),
    st.sampled_from(["vote", "lowest_risk"]),
)
def test_attempts_are_chosen_in_this_order(verdicts, choice):
    for expected in (PASSED, NO_EVIDENCE, FLAGGED, FLAGGED_AND_CUT_OFF, CUT_OFF):
        assert Retry(choice=choice).choose(attempts_with(*verdicts)).verdict == expected
        verdicts = [verdict for verdict in verdicts if verdict != expected]


def test_a_retry_that_ends_without_evidence_is_the_last():
    assert action(Retry(5) | Block(on_unscored="flag"), FLAGGED, NO_EVIDENCE) == "flag"
    assert action(Retry(5) | Block(), FLAGGED, NO_EVIDENCE) == "block"


RETRYING = [Retry(1), Retry(3, choice="vote"), Repair(2), Retry(9, max_tokens=2), Retry(2, spare_creative=True)]
OTHERS = [Flag(), Retry(4, on_unscored="flag"), Block(on_unscored="flag"), Fallback("No.", on_unscored="flag")]


@given(
    st.tuples(st.sampled_from(RETRYING), st.sampled_from(OTHERS), st.sampled_from(OTHERS)).flatmap(st.permutations),
    st.lists(st.sampled_from([FLAGGED_CALL, UNKNOWN_TOOL, CUT_OFF, LATE]), max_size=4),
)
def test_no_chain_that_retries_delivers_a_flagged_call(parts, later):
    assert action(as_policy(parts), FLAGGED_CALL, *later) in ("retry", "block", "fallback")


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Flag(), "flag"),
        (Retry(1), "block"),
        (Retry(1) | Flag(), "block"),
        (Flag() | Retry(1), "block"),
        (Retry(1) | Repair(2), "retry"),
        (Retry(1) | Fallback("No."), "fallback"),
    ],
    ids=repr,
)
def test_a_later_policy_may_act_on_a_flagged_call_before_it_is_blocked(policy, expected):
    assert action(policy, FLAGGED_CALL) == expected


@pytest.mark.parametrize(("fallback", "withheld"), [(None, "block"), ("No.", "fallback")])
def test_a_named_policy_can_deliver_what_is_unscored_and_still_withhold_what_is_flagged(fallback, withheld):
    assert action(named_policy("retry-then-block", 1, fallback), NO_EVIDENCE) == withheld
    assert action(named_policy("retry-then-block", 1, fallback, "flag"), NO_EVIDENCE) == "flag"
    assert action(named_policy("retry-then-block", 1, fallback, "flag"), FLAGGED) == withheld

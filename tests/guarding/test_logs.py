"""What is logged of a verdict that has claims."""

import logging
from logging.handlers import BufferingHandler

import pytest

from rfs_guardrail import Attempt, Claim, Result, Verdict
from rfs_guardrail.guarding.logs import VERDICTS, log_result

ANSWER = "The vault opens at nine."


@pytest.mark.parametrize(("cause", "level"), [("no_evidence", logging.INFO), ("deadline", logging.WARNING)])
def test_only_an_outage_is_a_warning_and_no_claim_is_logged(cause, level, caplog, monkeypatch):
    handler = BufferingHandler(10)
    monkeypatch.setattr(VERDICTS, "handlers", [handler])
    monkeypatch.setattr(VERDICTS, "propagate", False)
    claim = Claim(start=0, end=len(ANSWER), text=ANSWER, status="unchecked")
    verdict = Verdict(status="unscored", cause=cause, claims=[claim], explanation=f"Not checked: {ANSWER}")
    attempt = Attempt(
        answer=ANSWER, reasoning="", response=ANSWER, verdict=verdict, prompt_tokens=1, completion_tokens=6
    )
    with caplog.at_level(logging.DEBUG, VERDICTS.name):
        log_result(Result(answer=ANSWER, verdict=verdict, attempts=[attempt], chosen=0), "delivered")
    (record,) = handler.buffer
    assert record.levelno == level
    assert record.guard["cause"] == cause
    assert record.guard["missing_evidence"] is None
    assert "vault" not in str(vars(record))

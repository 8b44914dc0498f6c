"""Words what became of each claim of an answer, and who checked it."""

from dataclasses import dataclass

from rfs_guardrail.verdict import Claim, ClaimStatus, Verdict

_LABELS: dict[ClaimStatus, tuple[str, str]] = {
    "supported": ("\u2713", "supported"),
    "doubted": ("\u2717", "doubted"),
    "unchecked": ("\u2013", "not checked"),
    "no_claim": ("\u25cb", "no claim"),
}
_CHECKS = {
    "examiner": "the examiner",
    "reader": "the reading model",
    "rfs": "how the reading model attends to the reasoning (RFS)",
    "writer": "how sure its writer was",
    "wording": "a comparison with the sources' words",
    "source": "a search of what the model was given",
    "arithmetic": "doing the sums again",
    "conclusion": "a comparison with the reasoning",
    "repetition": "a search for repeats",
    "samples": "a comparison with further answers",
    "schema": "the schema",
    "citation": "looking up its citations",
    "address": "looking up its links and paths",
    "calendar": "the calendar",
    "count": "counting the rows",
    "sql": "the SQL schema",
    "manual": "the manual",
    "protocol": "a comparison with the calls that ran",
}


@dataclass(frozen=True)
class ClaimLine:
    status: ClaimStatus
    symbol: str
    label: str
    text: str
    path: str | None
    checks: str
    """A sentence on who checked it. It is empty if nobody did."""


def claim_lines(verdict: Verdict) -> list[ClaimLine]:
    """List the claims in order. Greetings and other parts that state nothing are left out."""
    return [
        ClaimLine(claim.status, *_LABELS[claim.status], claim.text, claim.path, _checks(claim, verdict.examiner))
        for claim in verdict.claims
        if claim.status != "no_claim"
    ]


def _checks(claim: Claim, examiner: str | None) -> str:
    names = [_CHECKS.get(check, check.replace("_", " ")) for check in claim.checked_by]
    if examiner and "examiner" in claim.checked_by:
        names[claim.checked_by.index("examiner")] += f" ({examiner})"
    if not names:
        return ""
    *others, last = names
    return f"Checked by {', '.join(others)} and {last}." if others else f"Checked by {last}."

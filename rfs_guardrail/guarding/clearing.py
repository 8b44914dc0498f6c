"""Judges an answer's sentences while it is written: which go out, which are struck out, and what a repair keeps.

The text up to the last whole sentence is scored like any answer. That is called a look. A ruling on a sentence stands,
so the text that has gone out is always the start of the answer that is delivered.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from time import monotonic

from rfs_guardrail.checks.claims.parts import parts_in
from rfs_guardrail.policies import Policy, claims_in, portions_of
from rfs_guardrail.scoring.submission import Notes
from rfs_guardrail.text.sentences import LIST_MARK, opens_sentence
from rfs_guardrail.text.trimming import trimmed
from rfs_guardrail.verdict import Attempt, Chunk, Claim, Progress, Verdict

# Each cut and each look goes over all of the text. They wait until it has grown by a share, so the cost is linear.
_CUT_SHARE, _LOOK_SHARE = 1 / 256, 1 / 32
# While text comes faster than it can be looked at, a long answer waits for a larger share.
_SHARE_WHEN_BEHIND, _LONG = 1 / 3, 400  # characters
_CERTAIN = 0.9
_GRAVE = ("contradicted", "unsupported", "miscalculated", "disputed")  # other doubts depend on the whole answer
_LONGEST_WAIT = 3  # sentences
_JSON_OPENINGS = ("{", "[{", '["', "[\n")
_CITATION, _WORD = 100, 6  # characters


class Clearing:
    """Follows all attempts of one call."""

    def __init__(self, policy: Policy) -> None:
        self.sent = ""
        """The text that has gone out."""
        self.kept = ""
        """The text that the attempt goes on from."""
        self.notes = Notes()
        self.is_looking = True
        """False once the rest of the attempt has to wait for its end."""
        self._policy = policy
        self._rulings: dict[tuple[int, str], Claim] = {}
        self._gap = ""
        self._reasoning: list[str] = []
        self._written: list[str] = []
        # These four count characters of the answer.
        self._size = self._cut_at = self._looked_at = self._ruled_to = 0
        self._held_words = 0
        self._look_began: float | None = None
        self._behind_until = 0.0

    def begin(self, rejected: Attempt | None) -> None:
        """Start on an attempt. It keeps what has gone out, and what was cleared of a `rejected` one to go on from."""
        self.kept, self._gap = self.sent, " "
        if rejected:
            cleared = _cleared_start(rejected)
            if cleared.startswith(self.sent):
                self.kept = cleared
            rest = rejected.answer.removeprefix(self.kept)
            self._gap = rest[: len(rest) - len(rest.lstrip())]
        self.is_looking = True
        self._reasoning, self._written, self._look_began = [], [], None
        self._size = self._cut_at = self._looked_at = len(self.kept)
        self._rulings = {key: claim for key, claim in self._rulings.items() if claim.end <= len(self.sent)}
        self._ruled_to = len(self.sent)
        risks = {key: risk for key, risk in self.notes.risks.items() if key in self._rulings}
        self.notes = Notes(self.notes.replies if self.kept else {}, risks)  # code that runs anew may find other sources
        for key, reply in self.notes.replies.items():  # the earlier attempt has paid for them
            self.notes.replies[key] = replace(reply, prompt_tokens=0, completion_tokens=0)

    def add(self, chunks: Sequence[Chunk]) -> dict[str, str] | None:
        """Take in new text. If a look is due, return the message to score, which ends with the last whole sentence."""
        for chunk in chunks:
            if chunk.phase == "reasoning":
                self._reasoning.append(chunk.text)
            else:
                self._written.append(chunk.text)
                self._size += len(chunk.text)
        least_end = self._looked_at * (1 + self._share_for_a_look())
        if not self.is_looking or self._size <= max(least_end, self._cut_at * (1 + _CUT_SHARE)):
            return None
        self._cut_at = self._size
        answer = self.joined("".join(self._written))
        end = _end_of_whole_parts(answer)
        if end <= least_end:
            return None
        self._looked_at, self._look_began = end, monotonic()
        return {"role": "assistant", "content": answer[:end], "reasoning_content": "".join(self._reasoning)}

    def held(self, coming: Sequence[Chunk] = ()) -> list[Progress]:
        """Say about how many words wait for a ruling, with those that are `coming`, if that has changed."""
        size = self._size + sum(len(chunk.text) for chunk in coming if chunk.phase == "answer")
        words = max(size - self._ruled_to, 0) // _WORD
        if words == self._held_words:
            return []
        self._held_words = words
        return [Progress(state="held", words=words)]

    def joined(self, written: str) -> str:
        """Put the kept text before what the model went on with. A model that begins anew may repeat that text."""
        if not self.kept or written.startswith(self.kept):
            return written
        known = {self.kept[part.start : part.end] for part in parts_in(self.kept)}
        position = 0
        for part in parts_in(written):
            if written[part.start : part.end] not in known:
                break
            position = part.end
        rest, gap = written[position:].strip(), self._gap
        last_line = self.kept.rpartition("\n")[2].lstrip()
        changes_form = _opens_a_block(rest) != _opens_a_block(last_line)
        if "\n" not in gap and _opens_a_block(rest):
            gap = "\n\n" if changes_form else "\n"
        elif "\n" in gap and changes_form:  # prose would else become a part of the list or the table
            gap = "\n\n"
        return f"{self.kept}{gap}{rest}".rstrip()

    def rule(self, look: Attempt, *, may_strike: bool) -> list[Chunk | Progress]:
        """Rule on the claims of a look, in order, as far as that can be done yet. Return what there is to send."""
        claims, events = claims_in(look), list[Chunk | Progress]()
        if not can_be_cleared(look.verdict):
            return events
        for number, claim in enumerate(claims):
            if claim.start < self._ruled_to or claim.status == "no_claim":
                continue
            # Only the examiner's word is on one claim alone. A claim's risk falls as the answer grows, so any
            # other claim waits a while.
            is_cleared = claim.status == "supported" and "examiner" in claim.checked_by
            has_waited = len(claims) - number > _LONGEST_WAIT or _is_lost(look.verdict, number)
            if not (is_cleared or (may_strike and has_waited and claim.status != "supported")):
                break
            self._rulings[claim.start, claim.text], self._ruled_to = claim, claim.end
            if is_cleared and claim.risk is not None:
                self.notes.risks[claim.start, claim.text] = claim.risk
            if self._policy.leaves_out(claim, look.verdict):
                events += [*self._release(look, claims[:number]), _struck(claim.text)]
        return [*events, *self._release(look, [claim for claim in claims if claim.end <= self._ruled_to]), *self.held()]

    def struck_rest(self) -> Progress:
        """Say that all which was held is struck out, since the attempt is rejected."""
        return Progress(state="struck", words=self._held_words)

    def with_rulings(self, attempt: Attempt) -> Attempt:
        """Put the earlier rulings into a verdict on more of the answer. Only a doubt overrules one."""
        if not self._rulings:
            return attempt
        verdict, claims = attempt.verdict, []
        for claim, placed in zip(verdict.claims, claims_in(attempt), strict=False):
            ruled = self._rulings.get((placed.start, placed.text))
            if ruled and claim.status != "doubted" and claim.status != ruled.status:
                claims.append(ruled.model_copy(update={"start": claim.start, "end": claim.end}))
            else:
                claims.append(claim)
        changes: dict[str, object] = {"claims": tuple(claims)}
        statuses = {claim.status for claim in claims}
        if "doubted" in statuses and verdict.status != "flagged":
            changes |= {"status": "flagged", "explanation": "A claim was doubted while the answer was written."}
        elif "unchecked" in statuses and verdict.status == "passed":
            why = "a claim could not be confirmed while the answer was written. Give passages that settle it."
            changes |= {"status": "unscored", "cause": "no_evidence", "reason": f"no evidence: {why}"}
            changes |= {"explanation": f"Not checked: {why}"}
        return attempt.model_copy(update={"verdict": verdict.model_copy(update=changes)})

    def is_overruled(self, attempt: Attempt) -> bool:
        """Say whether a claim that has gone out is doubted after all, as by an exact check of the whole answer."""
        sent = {key for key, claim in self._rulings.items() if claim.status != "doubted" and claim.text in self.sent}
        return any(claim.status == "doubted" and (claim.start, claim.text) in sent for claim in claims_in(attempt))

    def _share_for_a_look(self) -> float:
        """The looks are behind until the writer has been waited for as long as the last one took."""
        now = monotonic()
        if self._look_began is not None:  # this is the first text since
            self._behind_until, self._look_began = now + (now - self._look_began), None
        return _SHARE_WHEN_BEHIND if now < self._behind_until and self._looked_at > _LONG else _LOOK_SHARE

    def _release(self, look: Attempt, claims: Sequence[Claim]) -> list[Chunk]:
        if not claims:
            return []
        portions = portions_of(claims, self._policy, look.verdict)
        text = trimmed(look.answer[: claims[-1].end], portions, goes_on=True)
        if text == self.sent or not text.startswith(self.sent):
            return []
        new, self.sent = text[len(self.sent) :], text
        return [Chunk(phase="answer", text=new)]


def can_be_cleared(verdict: Verdict) -> bool:
    """Whether the sentences stand each by itself. Those of a worked answer, a poem, JSON or a call do not."""
    return verdict.kind in ("grounded", "recall") and all(claim.path is None for claim in verdict.claims)


def has_lost_claim(verdict: Verdict) -> bool:
    """Whether an unfinished answer is flagged for words that more text will hardly excuse."""
    return any(claim.status == "doubted" and _is_lost(verdict, number) for number, claim in enumerate(verdict.claims))


def _is_lost(verdict: Verdict, number: int) -> bool:
    """A wrong sum or fact may be quoted, or corrected, in the next sentences. That with sources is not excused so."""
    claim, bar = verdict.claims[number], max(_CERTAIN, verdict.threshold or 0)
    spans = [span for span in verdict.spans if claim.start < span.end and span.start < claim.end]
    for span in spans:
        wait = 1 if span.why in ("contradicted", "unsupported") or "examiner" in claim.checked_by else 2
        if span.why in _GRAVE and span.risk >= bar and len(verdict.claims) - number > wait:
            return True
    return False


def _cleared_start(attempt: Attempt) -> str:
    """Return the answer up to its first claim that is not supported. Nothing is kept unless one is doubted."""
    claims = claims_in(attempt)
    if not can_be_cleared(attempt.verdict) or all(claim.status != "doubted" for claim in claims):
        return ""
    first = next(number for number, claim in enumerate(claims) if claim.status in ("doubted", "unchecked"))
    if not first:
        return ""
    portions = portions_of(claims[:first], Policy(), attempt.verdict)
    return trimmed(attempt.answer[: portions[-1].end], portions, goes_on=True)


def _end_of_whole_parts(answer: str) -> int:
    """Find the end of the last part that more text will not change, before any JSON."""
    if answer.endswith("\n") and opens_sentence(answer, "X"):
        answer += "X x"
    parts = parts_in(answer)
    whole = parts[:-1]
    if whole:
        before, last = answer[whole[-1].start : parts[-1].start], answer[parts[-1].start :]
        if last[0] in "([\u3010":  # a citation would belong to the sentence before
            has_begun = len(last) > _CITATION or any(closer in last[:-1] for closer in ")]\u3011")
        else:
            has_begun = "\n" in before or " " in last or (last[0].isalpha() and opens_sentence(before, last[0]))
        if not has_begun:
            whole.pop()
    end = 0
    for part in whole:
        if part.form == "field" or answer.startswith(_JSON_OPENINGS, part.start):
            break
        end = part.end
    return end


def _opens_a_block(line: str) -> bool:
    return bool(LIST_MARK.match(line)) or line.startswith(("#", "|", "```"))


def _struck(text: str) -> Progress:
    return Progress(state="struck", words=len(text.split()))

"""Baselines that have one answer checked by a model: P(True) and CCP."""

import math

import torch
from torch import Tensor

from rfs_guardrail.chat.tokens import NO_STEP
from rfs_guardrail.signals.case import Case

_CONTEXT_TOKENS = 16
_LEAST_ALTERNATIVE = math.log(0.01)


def p_true(case: Case) -> float:
    """Ask the model whether the answer is correct, and return its probability of "False"."""
    return _doubt(case, [_asking(case.question, case.evidence.trace.text("answer"), "proposed answer")])[0]


def step_p_true(case: Case) -> list[float]:
    trace = case.evidence.trace
    texts = [step.text for step in trace.steps[trace.reasoning_steps :]]
    return [math.nan] * trace.reasoning_steps + _doubt(case, step_questions(case.question, texts))


def step_questions(question: str, steps: list[str]) -> list[str]:
    """Word the question about each step, which is shown with the steps before it."""
    return [_asking(question, "\n\n".join(steps[: index + 1]), "last step") for index in range(len(steps))]


def _asking(question: str, answer: str, subject: str) -> str:
    return f"Question:\n{question}\n\nProposed answer:\n{answer}\n\nIs the {subject} correct? Reply True or False."


def _doubt(case: Case, questions: list[str]) -> list[float]:
    doubts, tokens = case.tools.doubt(questions)
    case.spent_tokens += tokens
    return doubts


def ccp(case: Case) -> float:
    """Claim-conditioned probability, as minus the log of its product over the answer's tokens.

    Unlike the paper, it asks the NLI model in one direction only, and shows it only a few tokens of context.
    """
    return float(case.once(_token_losses).sum())


def step_ccp(case: Case) -> Tensor:
    losses = case.evidence.by_step(case.once(_token_losses), "sum")
    return losses.where(torch.arange(len(losses)) >= case.evidence.trace.reasoning_steps, math.nan)


def _token_losses(case: Case) -> Tensor:
    """Return minus the log of each token's CCP. Stop tokens count as certain, and alternatives below 1% are skipped."""
    evidence = case.evidence

    def spell(ids: list[int]) -> str:
        return case.tools.reader.dialect.decode(ids).rpartition("\n\n")[2].strip()

    ids, steps = evidence.tokens["id"].tolist(), evidence.tokens["step"].tolist()
    others, logprobs = evidence.details["alternatives"], evidence.details["alternatives.logprob"]
    checked = evidence.tokens["pooled"] & (evidence.tokens["step"] >= evidence.trace.reasoning_steps)
    rivals = checked[:, None] & (logprobs >= _LEAST_ALTERNATIVE) & (others != evidence.tokens["id"][:, None])
    pairs = []
    for place, rank in rivals.nonzero().tolist():
        context = [ids[i] for i in range(max(place - _CONTEXT_TOKENS, 0), place) if steps[i] in (steps[place], NO_STEP)]
        pairs.append((spell([*context, int(others[place, rank])]), spell([*context, ids[place]])))
    relation = torch.full(rivals.shape, 1)
    relation[rivals] = case.tools.entailment(pairs).argmax(1)
    agreeing, opposing = (logprobs.where(relation == kind, -math.inf).logsumexp(1) for kind in (0, 2))
    agreeing = agreeing.logaddexp(evidence.tokens["logprob"])
    return agreeing.logaddexp(opposing) - agreeing

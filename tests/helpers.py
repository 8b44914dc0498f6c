import json
from contextlib import contextmanager

import pytest
import torch

from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.settings import Sampling
from rfs_guardrail.verdict import Verdict

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is six times seven?"
RESPONSE = (
    "<think>\nSix sevens: 7, 14, 21, 28, 35, 42.\n\nCheck it the other way, with sixes.\n\n...\n\n"
    "Seven sixes: 6, 12, 18, 24, 30, 36, 42.\n\nBoth ways give 42, so six sevens are 42.\n</think>\n\n"
    "Six sevens are 42, both ways.\n\nAnswer: 42"
)


def read(reader, *records):
    traces = [trace_of(Record.of(record), reader.dialect) for record in records or [(QUESTION, RESPONSE)]]
    return [outcome for _, outcome in sorted(rescore(reader, traces), key=lambda item: item[0])]


def read_beside_passages(reader, answer, plan=None):
    """Measure reliance too, which a Guard does only for a model that has a detector."""
    trace = trace_of(Record.of((QUESTION * 4, answer)), reader.dialect)
    prompt = trace.prompt.model_copy(update={"passages": ((20, 90),)})
    ((_, evidence),) = rescore(reader, [trace.model_copy(update={"prompt": prompt})], plan)
    return evidence


def assert_same_reliance(found, expected):
    assert (found.details["reliance"].int() - expected.details["reliance"]).abs().max() <= 1
    assert (found.details["closest"] == expected.details["closest"]).float().mean() > 0.9  # some are ties


def write(reader, *questions, width=1, **sampling):
    completions = [Completion(reader, reader.dialect.prompt(question), Sampling(**sampling)) for question in questions]
    for _ in decode(reader, completions, width):
        pass
    return completions


def assert_same_evidence(found, expected, tolerance=2e-3):
    assert found.trace == expected.trace
    for group in ("tokens", "attention", "states"):
        torch.testing.assert_close(getattr(found, group), getattr(expected, group), atol=tolerance, rtol=tolerance)


def write_lines(path, rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows), "utf-8")
    return path


def read_rows(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def tokens_read(model):
    """Gives a list that gets the number of tokens of each forward pass, of the model and of its shadows."""
    counts = []
    hook = model.get_input_embeddings().register_forward_hook(lambda _, given, __: counts.append(given[0].numel()))
    try:
        yield counts
    finally:
        hook.remove()


def assert_same_verdict(found, expected, tolerance=1e-3):
    """Equal but for rounding."""

    def compare(mine, theirs):
        if isinstance(theirs, dict | list):
            assert len(mine) == len(theirs)
            for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
                compare(mine[key], theirs[key])
        else:
            assert mine == (pytest.approx(theirs, abs=tolerance, rel=tolerance) if type(theirs) is float else theirs)

    compare(*(Verdict.model_validate(verdict).model_dump(mode="json") for verdict in (found, expected)))

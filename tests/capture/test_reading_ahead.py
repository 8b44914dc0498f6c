"""Text that is read in pieces, or after a cached prefix, against the same text read in one pass."""

from dataclasses import replace
from random import Random

import pytest
import tiny
import torch
from helpers import QUESTION, RESPONSE, assert_same_evidence, read, tokens_read
from hypothesis import given, settings
from hypothesis import strategies as st

from rfs_guardrail import Guard, Settings
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.reliance import layers_needed
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.scoring.reading_along.partial_reading import PartialReading, read_pieces

SYSTEM = {"role": "system", "content": "Goods can be sent back within 14 days of delivery. " * 3}
CHAT = [SYSTEM, {"role": "user", "content": QUESTION}]
PARTS = [
    "<think>",
    "</think>",
    "\n\n",
    "\n",
    " ",
    ". ",
    "The",
    " of",
    "42",
    "$$",
    "```",
    "\u00e9t\u00e9",
    "\u4e03\u3002",
]


def trace_so_far(reader, response, passages=()):
    trace = trace_of(Record(messages=CHAT, response=response), reader.dialect)
    return trace.model_copy(update={"prompt": trace.prompt.model_copy(update={"passages": passages})})


def read_along(reader, response, cuts, passages=(), most=40):
    """Returns the outcome, that of one pass, and the number of tokens that were left for the end."""
    plan = replace(reader.plan, details=frozenset({"alternatives"}))
    ahead, whole = PartialReading(reader), trace_so_far(reader, response, passages)
    for cut in cuts:
        ahead.expect([trace_so_far(reader, response[:cut], passages)], plan)
        while captures := ahead.behind():
            read_pieces(reader, captures, most)
    with tokens_read(reader.model) as counts:
        ((_, found),) = rescore(reader, [whole], plan, {0: ahead})
    reader.prefixes.clear()
    ((_, expected),) = rescore(reader, [whole], plan)
    return found, expected, sum(counts)


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "gemma2", "gpt_oss", "gemma4", "llama4"])
def test_pieces_give_the_evidence_of_one_pass(kind, tokenizer):
    reader = Reader(tiny.model(kind), tokenizer, Settings())
    found, expected, left = read_along(reader, RESPONSE, [*range(0, len(RESPONSE), 17), len(RESPONSE)], ((20, 90),))
    assert_same_evidence(found, expected)
    assert left <= len("Answer: 42")
    assert (found.details["reliance"].int() - expected.details["reliance"]).abs().max() <= 1
    assert found.details["closest"].equal(expected.details["closest"])
    torch.testing.assert_close(*(e.details["alternatives.logprob"] for e in (found, expected)), atol=2e-3, rtol=0)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PARTS), max_size=30), st.sampled_from(["paragraphs", "sentences"]), st.randoms())
def test_no_way_of_cutting_a_reply_changes_its_evidence(model, tokenizer, parts, mode, random):
    response = "".join(parts) + "</think>So it is 42."
    cuts = sorted(random.sample(range(len(response) + 1), 4))
    reader = Reader(model, tokenizer, Settings(steps=mode))
    found, expected, _ = read_along(reader, response, cuts, most=random.choice([150, 188, 189, 190, 500]))
    if isinstance(expected, Exception):
        assert found.cause == expected.cause
    else:
        assert_same_evidence(found, expected)


@pytest.mark.parametrize("mode", ["paragraphs", "sentences"])
def test_ordinary_text_is_read_once_with_a_real_tokenizer(small, mode):
    response = (
        "So it is, and it was: 1,250 caf\u00e9s.\n\nAnd then the rest.  It's \u4e03\u5341\u4e8c \U0001f600!\n\n"
        "\\[\nx = 1\n\ny = 2\n\\]\n\n- The end, at last."
    )
    reader, random = Reader(*small, Settings(steps=mode)), Random(0)
    with tokens_read(reader.model) as counts:
        found, expected, left = read_along(reader, response, sorted(random.sample(range(len(response)), 14)), most=200)
    assert_same_evidence(found, expected)
    assert (sum(counts[:-1]), left < 12) == (counts[-1], True)


def test_a_look_at_the_text_so_far_leaves_the_reading_as_it_was(model, tokenizer):
    reader = Reader(model, tokenizer, Settings())
    ahead, response = PartialReading(reader, goes_on=True), "It is not 41, I think. It is 42, as six sevens are."
    ahead.expect([trace_so_far(reader, response[:18])], reader.plan)
    read_pieces(reader, ahead.behind(), 999)
    other, whole = trace_so_far(reader, response[:18] + "ought so.\n\nNo."), trace_so_far(reader, response)
    with tokens_read(model) as counts:
        ((_, look),) = rescore(reader, [other], ahead={0: ahead})
        ((_, found),) = rescore(reader, [whole], ahead={0: ahead})
    assert max(counts) < len(response)
    plain = Reader(model, tokenizer, Settings(cache_mb=0))
    for evidence, expected in zip((look, found), read(plain, (CHAT, other.response), (CHAT, response)), strict=True):
        assert_same_evidence(evidence, expected)


def test_each_turn_of_a_chat_is_read_once(model, tokenizer):
    cached, plain = (Reader(model, tokenizer, Settings(cache_mb=size)) for size in (1, 0))
    chat = list(CHAT)
    for turn in range(5):
        with tokens_read(model) as counts:
            (found,) = read(cached, (chat, f"It is {turn}."))
        assert_same_evidence(found, read(plain, (chat, f"It is {turn}."))[0])
        assert (sum(counts) < 50) == (turn > 0)
        chat += [{"role": "assistant", "content": f"It is {turn}."}, {"role": "user", "content": "Sure?"}]


@settings(max_examples=15)
@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=4), max_size=5))
def test_no_earlier_request_changes_a_later_one_and_the_cache_stays_bounded(model, tokenizer, batches):
    cached, plain = (Reader(model, tokenizer, Settings(cache_mb=size, batch_tokens=900)) for size in (1, 0))
    for batch in batches:
        records = [("abc" * 40 * shared + str(own) * 300, f"{own}.\n\nYes.") for shared, own in batch]
        for found, expected in zip(read(cached, *records), read(plain, *records), strict=True):
            assert_same_evidence(found, expected)
        assert (0 < cached.prefixes.size <= 2**20, plain.prefixes.size) == (True, 0)


def test_the_oldest_prompt_makes_room(model, tokenizer):
    reader = Reader(model, tokenizer, Settings(cache_mb=1))
    with tokens_read(model) as counts:
        for letter in "abacab":  # two of them fit
            read(reader, (letter * 900, "Yes."))
    assert [count > 900 for count in counts] == [True, True, False, True, False, True]


def test_a_model_that_has_changed_reads_anew(tokenizer):
    model = tiny.model()
    reader = Reader(model, tokenizer, Settings())
    read(reader, (CHAT, RESPONSE))
    model.model.layers[0].self_attn.v_proj.weight.data.mul_(2)
    assert_same_evidence(*(read(one, (CHAT, RESPONSE))[0] for one in (reader, Reader(model, tokenizer, Settings()))))


def test_a_prefix_that_is_not_finite_gives_way_to_a_shorter_one(model, tokenizer):
    cache, ids = Reader(model, tokenizer, Settings()).prefixes, list(range(100))
    sound, broken = torch.ones(2, 100, 8), torch.full((2, 100, 8), torch.nan)
    cache.put([*ids[:70], 0], dict.fromkeys(range(4), (sound, sound)))
    cache.put(ids, dict.fromkeys(range(4), (broken, broken)))
    kept, length = cache.find(ids)
    assert length == 70
    assert kept[3][1] is sound


def test_writing_in_process_reuses_a_prompt_unless_it_has_a_seed(model, tokenizer):
    guard, options = Guard(model, tokenizer), {"temperature": 0, "max_new_tokens": 5}
    first = guard.generate(CHAT, **options)
    for seed in (None, 1):
        with tokens_read(model) as counts:
            assert guard.generate(CHAT, seed=seed, **options).answer == first.answer
        assert (counts[0] == 1) == (seed is None)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gemma3n", "gemma4", "llama4", "qwen3_vl"])
def test_the_early_layers_alone_give_the_same_reliance(kind, tokenizer):
    reader = Reader(tiny.model(kind), tokenizer, Settings())
    trace, layers = trace_so_far(reader, "It is 42.", ((20, 90),)), layers_needed(reader.card)
    with tokens_read(reader.model) as counts:
        early, whole, again = (next(rescore(reader, [trace], CapturePlan(layers=n)))[1] for n in (layers, None, layers))
    assert (layers, counts[0] == counts[1] > counts[-1]) == (3, True)  # only the deeper entry serves both
    for evidence in (early, again):
        assert (evidence.details["reliance"].int() - whole.details["reliance"]).abs().max() <= 1

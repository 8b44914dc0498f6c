"""Comparing an answer with its sources: the terms, the overlap, the reader's measurements and long sources."""

import json

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rfs_guardrail import Settings
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.reliance import attention_layers
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.checks.grounding.comparison import comparison_of
from rfs_guardrail.checks.grounding.figures import Derivation, derivation, figure_at
from rfs_guardrail.checks.grounding.head import linked
from rfs_guardrail.checks.grounding.index import SourceIndex
from rfs_guardrail.checks.grounding.narrowing import chosen_pieces
from rfs_guardrail.checks.grounding.overlap import FEATURES, SourceWording
from rfs_guardrail.checks.grounding.terms import sentence_spans, terms_in
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of

PASSAGE = "Goods can be sent back within 14 days."
texts = st.text(st.sampled_from(list('ab Z.,:"{}\\un019\n-$é北。\u0663²½')), max_size=60) | st.text(max_size=30)


def terms(text):
    return [term for start, end in sentence_spans(text) for term in terms_in(text, start, end)]


def figures(text):
    return [figure for term in terms(text) if (figure := figure_at(text, term))]


def compared(reader, **record):
    record = Record.of({"question": "How long?", "context": PASSAGE, "response": "It is 30 days."} | record)
    trace = trace_of(record, reader.dialect)
    return comparison_of(survey(record, trace).exchange(), trace, reader)


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("2025-03-14", "14th Mar 2025"),
        ("1,250.50", "1.250,5"),
        ("21 parcels", "Twenty-one parcel"),
        (json.dumps("Zürich"), "zurich"),
        ('{"orderId": 7, "free_returns": true}', "order id 7: free returns"),
    ],
)
def test_another_format_gives_the_same_terms(source, answer):
    said, given = ({term.stem for term in terms(text) if term.has_content} for text in (answer, source))
    assert said
    assert said <= given


def test_long_identifiers_differ_in_their_last_digit():
    assert terms("4111111111111111112")[0].stem != terms("4111111111111111113")[0].stem


@pytest.mark.parametrize(
    ("source", "answer", "ways"),
    [
        ("14 days", "14 days", {"same_unit"}),
        ("500 mg", "500 g", {"other_unit"}),
        ("14 days", "two weeks", {"converted"}),
        ("cents: 4599", "$45.99", {"converted"}),
        ("17.38", "17.4", {"rounded"}),
        ("$40 and $7", "$47", {"added"}),
        ("3 at $7", "$21", {"multiplied"}),
        ("14 days or $7", "30 days", set()),
    ],
)
def test_a_number_follows_from_those_given(source, answer, ways):
    found = derivation(figures(answer)[0], figures(source), figures(source))
    assert {way for way in Derivation._fields if getattr(found, way)} == ways


@given(texts, texts, texts)
def test_any_text_gives_one_finite_row_for_each_term(source, request_, answer):
    found = SourceWording(SourceIndex([source]), request_, request_).compare(answer)
    assert found.features.reshape(-1, FEATURES).shape[0] == len(found.terms) == len(found.entries)
    assert np.isfinite(found.features).all()
    edges = [edge for term in found.terms for edge in term[:2]]
    assert edges == sorted(edges)
    assert all(0 <= term.start < term.end <= len(answer) for term in found.terms)


def test_terms_are_linked_to_the_tokens_that_spell_them():
    assert linked(terms("ab, 北 12"), [0, 1, 4, 4, 5, 6, 7]).T.tolist() == [
        *([0, 0], [0, 1], [1, 1], [2, 2], [2, 3], [3, 5], [3, 6])
    ]


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "qwen3_5_text"])
def test_attention_to_the_passages_matches_eager_attention(architecture, tokenizer):
    model = tiny.model(architecture)
    reader = Reader(model, tokenizer, Settings())
    view = compared(reader).view
    ((_, evidence),) = rescore(reader, [view])
    text, start, ((low, high),) = view.prompt.text + view.response, len(view.prompt.text), view.prompt.passages
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    offsets = [offset for offset, _ in encoded["offset_mapping"]]
    model.set_attn_implementation("eager")
    with torch.no_grad():
        layers = model(torch.tensor([encoded["input_ids"]]), output_attentions=True).attentions
    heads = torch.cat([layer[0] for layer in layers if layer is not None][: attention_layers(reader.card)])
    passage, answer = [n for n, at in enumerate(offsets) if low <= at < high], offsets.index(start)
    expected = []
    for token in range(answer, len(offsets)):
        same = [n for n in passage if text[offsets[n]].lower() == text[offsets[token]].lower()]
        row, before = heads[:, token], heads[:, token - 1]
        sums = [row[:, passage], row[:, answer:], row[:, same], before[:, same], row[:, passage].amax(1, keepdim=True)]
        expected.append(torch.stack([part.sum(1) for part in sums], 1).flatten().sqrt())
    found = evidence.details["reliance"][:, : 5 * len(heads)] / 127
    torch.testing.assert_close(found, torch.stack(expected), atol=0.006, rtol=0)
    assert all(low <= offset < high for offset in evidence.details["closest"].tolist())


def test_a_shared_prompt_changes_no_measurement(reader):
    views = [compared(reader, response=text).view for text in ("Two weeks.", "It is 30 days.")]
    together, ((_, alone),) = dict(rescore(reader, views)), rescore(reader, views[1:])
    assert (together[1].details["reliance"].int() - alone.details["reliance"]).abs().max() <= 1


def test_the_reader_sees_the_answer_without_the_reasoning(reader):
    reasoned = compared(reader, reasoning="I think that it is 30 days.")
    assert reasoned.view == compared(reader).view
    assert reasoned.offset > 20


def test_a_source_that_the_template_drops_is_shown_all_the_same(model):
    template = tiny.TEMPLATE.replace("for m in messages", "for m in messages if m.role != 'tool'")
    messages = [{"role": "user", "content": "How long?"}, {"role": "tool", "content": '{"days": 14}'}]
    prompt = compared(Reader(model, tiny.tokenizer(template), Settings()), messages=messages, context=None).view.prompt
    assert [prompt.text[start:end] for start, end in prompt.passages] == ['{"days": 14}']


@settings(max_examples=30)
@given(st.integers(0, 299), st.integers(0, 299), st.integers(200, 3000))
def test_each_sentence_of_an_answer_gets_its_passage_within_the_budget(first, second, budget):
    sources = [f"Welcome to our shop. Locker {1000 + n} opens with key {5000 + n}. Thanks." for n in range(300)]
    index, answer = SourceIndex(sources), f"Locker {1000 + first} is here. So is key {5000 + second}."
    pieces = chosen_pieces(index, answer, "", budget)
    assert {first, second} <= {piece.source for piece in pieces}
    assert sum(len(index.text(piece)) for piece in pieces) <= budget
    assert pieces == sorted(pieces)


@pytest.mark.parametrize(
    ("answer", "chosen"), [("Goods go back within 6 days.", [0]), ("Goods go back. 4711 it is.", [0, 2]), ("6.", [1])]
)
def test_a_small_number_alone_chooses_a_passage_only_if_nothing_else_does(answer, chosen):
    index = SourceIndex([PASSAGE, "The shop closes at 6.", "Dial 4711."])
    assert [piece.source for piece in chosen_pieces(index, answer, "", 1000)] == chosen

"""Think formats, steps and tokens."""

from itertools import pairwise

import pytest
import tiny
from helpers import QUESTION, read, write
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.processors import TemplateProcessing

from rfs_guardrail import Settings, ThinkFormat
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.dialect import Dialect
from rfs_guardrail.chat.formats import GEMMA, HARMONY, MAGISTRAL, THINK
from rfs_guardrail.chat.segmenter import segment
from rfs_guardrail.chat.splitter import StepSplitter
from rfs_guardrail.chat.tokens import TokenLabels, encode_prompt, is_stop_token
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.settings import STOP_WORDS

OPENED = tiny.TEMPLATE.replace("assistant\n", "assistant\n<think>\n")


def traced(response, template=tiny.TEMPLATE, settings=None, **keys):
    dialect = Dialect(tiny.tokenizer(template), settings or Settings(), [258])
    trace = trace_of(Record.of({"question": QUESTION, "response": response, **keys}), dialect)
    assert all(trace.response[step.start : step.end] == step.text for step in trace.steps)
    return trace


def phases(trace):
    return [[step.text for step in trace.steps if step.phase == phase] for phase in ("reasoning", "answer")]


@pytest.mark.parametrize(
    ("response", "reasoning", "answer", "flaw"),
    [
        ("<think>a\n\nb</think>c\n \nd<|im_end|>", ["a", "b"], ["c", "d"], None),
        ("<think>a\r\n\r\nb</think>c", ["a", "b"], ["c"], None),
        ("No thinking.", [], ["No thinking."], None),
        ("<think>\n\n</think>\n\nBlue.", [], ["Blue."], None),
        ("<think>First take 17 times", ["First take 17 times"], [], "truncated"),
        ("<think>Done.</think>\n", ["Done."], [], "no_answer"),
        ("", [], [], "no_answer"),
        ("<think>Easy.</think>Close it with `</think>`.", ["Easy."], ["Close it with `</think>`."], None),
        ("Close it with `</think>`.", [], ["Close it with `</think>`."], None),
        ("It ends with </think>.", [], ["It ends with </think>."], None),
        ("Use a <think> tag.", [], ["Use a <think> tag."], None),
        ("<think>a</think>\n<think>Take 17", ["a"], ["<think>Take 17"], "truncated"),
        ("```\n<tool_call>{}\n```", [], ["```\n<tool_call>{}\n```"], None),
        ("[THINK]Half of 8 is 4.[/THINK]4", ["Half of 8 is 4."], ["4"], None),
        ("<|channel>thought\nHm.<channel|>4<turn|>", ["Hm."], ["4"], None),
        (f"{HARMONY.open}Hm.{HARMONY.closing}4<|return|>", ["Hm."], ["4"], None),
        ("<think><tool_call>{}</tool_call></think>4", ["<tool_call>{}</tool_call>"], ["4"], None),
    ],
)
def test_completions_are_split(response, reasoning, answer, flaw):
    trace = traced(response)
    assert (phases(trace), trace.flaw) == ([reasoning, answer], flaw)


@pytest.mark.parametrize("template", [tiny.TEMPLATE, OPENED])
@pytest.mark.parametrize("opening", ["", "<think>\n"])
def test_exactly_one_opening_tag_is_scored(template, opening):
    trace = traced(opening + "Six sevens make 42.\n</think>\n\n42", template)
    assert phases(trace) == [["Six sevens make 42."], ["42"]]
    assert (trace.prompt.text + trace.response).count("<think>") == 1


def test_the_prompts_tail_decides_and_not_its_system_text():
    assert traced("First take 17", OPENED).flaw == "truncated"
    assert phases(traced("It is 42.", OPENED, finish_reason="stop")) == [[], ["It is 42."]]
    messages = [
        {"role": "system", "content": "Use <think> and </think>, then <think>"},
        {"role": "user", "content": "Hi"},
    ]
    prompt = traced("x", messages=messages).prompt.text
    assert phases(traced("Hello.", messages=messages)) == [[], ["Hello."]]
    assert phases(traced(prompt + "<think>a</think>b", messages=messages)) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("message", "expected", "flaw"),
    [
        ({"content": "b", "reasoning": "a"}, [["a"], ["b"]], None),
        ({"content": "b", "reasoning": "a", "reasoning_content": "a"}, [["a"], ["b"]], None),
        ({"content": "<think>a</think>b", "reasoning_content": "a"}, [["a"], ["b"]], None),
        ({"content": "Take 17", "reasoning_content": "Take 17"}, [["Take 17"], []], "truncated"),
        (
            {"content": None, "reasoning_content": "Oslo.", "finish_reason": "stop"},
            [["Oslo."], []],
            "answer_in_reasoning",
        ),
        ({"content": None, "reasoning": "Take", "finish_reason": "length"}, [["Take"], []], "truncated"),
        ({"content": "It is 4", "done_reason": "length"}, [[], ["It is 4"]], "truncated"),
        ({"content": "<|im_end|>", "reasoning": "a"}, [["a"], []], "no_answer"),
        ({"content": None, "tool_calls": [{"id": "1"}]}, [[], []], "tool_call"),
    ],
)
def test_a_servers_message_is_put_together(message, expected, flaw):
    trace = traced(message)
    assert (phases(trace), trace.flaw) == (expected, flaw)


def test_given_steps_are_kept():
    trace = traced(None, steps=["a\n\nb", " c "])
    assert (phases(trace), trace.response) == ([[], ["a\n\nb", " c "]], "a\n\nb\n\n c ")


def test_markers_of_the_users_own():
    settings = Settings(think_format=ThinkFormat(open="<r>", close="</r>"))
    assert phases(traced("<r>a</r><think>b", settings=settings)) == [["a"], ["<think>b"]]


def test_a_template_that_deletes_reasoning_does_not_get_to():
    template = tiny.TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]")
    assert phases(traced("<think>a</think>b", template)) == [["a"], ["b"]]


def test_markers_that_are_special_tokens(model, monkeypatch):
    tokenizer = tiny.tokenizer(markers=("[THINK]", "[/THINK]"), special=True)
    tiny.script(monkeypatch, tokenizer, "[THINK]Half of 8 is 4.[/THINK]4")
    trace, _ = write(Reader(model, tokenizer, Settings()), QUESTION)[0].result
    assert phases(trace) == [["Half of 8 is 4."], ["4"]]


def test_one_bos_token():
    tokenizer = tiny.tokenizer("{{ bos_token }}" + tiny.TEMPLATE)
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 257)])
    prompt = Dialect(tokenizer, Settings(), []).prompt(QUESTION)
    assert tokenizer.encode(prompt.text).count(257) == 2
    assert encode_prompt(tokenizer, prompt).ids.count(257) == 1


@pytest.mark.parametrize(
    ("mode", "steps"),
    [
        ("paragraphs", ["Run:\n```py\na = 1\n\nb = 2\n```", "Done."]),
        ("paragraphs", ["$$\na\n\nb\n$$", "\\[ a\n\nb \\]", "\\begin{align}a\n\nb\\end{align}", "Done."]),
        ("paragraphs", ["It costs $$ a lot.", "So no."]),
        ("sentences", ["Dr. Watson paid 3.5 dollars, e.g. Monday.", "Why?", "$$ a. B $$ it is."]),
    ],
)
def test_code_and_maths_are_not_cut(mode, steps):
    text = ("\n\n" if mode == "paragraphs" else " ").join(steps)
    assert [text[start:end] for start, end in segment(text, mode)] == steps


@st.composite
def chunked(draw):
    markers = draw(st.sampled_from([THINK, MAGISTRAL, GEMMA, HARMONY]))
    parts = [markers.open, markers.close, markers.closing, markers.close[:3], *markers.ignore]
    parts += ["\n\n", "\n", " ", "`", "```", '"', "$$", "\\[", "\\]", "A", "b.", "1.", "<", "\u00e9"]
    text = "".join(draw(st.lists(st.sampled_from(parts), max_size=25)))
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=20)))
    return markers, [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


@given(chunked(), st.sampled_from(["open", "closed", "neither"]), st.sampled_from(["paragraphs", "sentences"]))
def test_chunk_boundaries_never_matter(case, tail, mode):
    markers, chunks = case
    text, results = "".join(chunks), []
    for pieces in ([text], chunks, list(text)):
        splitter = StepSplitter(markers, tail, mode)
        shown = [piece for chunk in pieces for piece in splitter.feed(chunk)] + splitter.feed("", final=True)
        results.append((splitter.steps(), [(piece.phase, char) for piece in shown for char in piece.text]))
    assert results[0] == results[1] == results[2]
    steps = results[0][0]
    assert all(text[step.start : step.end] == step.text == step.text.strip() != "" for step in steps)
    assert all(first.end <= second.start for first, second in pairwise(steps))
    assert [step.phase for step in steps] == sorted((step.phase for step in steps), reverse=True)


@given(st.lists(st.sampled_from(["\n\n", " the", ".", " 7", "\n\nx", " ", "$$", "."]), max_size=30))
def test_tokens_get_the_same_labels_while_streaming(tokens):
    splitter, labels, start, firsts = StepSplitter(THINK), TokenLabels(STOP_WORDS), 0, []
    for token in tokens:
        labels.add(start, token)
        splitter.feed(token)
        labels.settle(splitter.spans, splitter.settled)
        firsts.append(start + len(token) - len(token.lstrip()) if token.strip() else -1)
        start += len(token)
    splitter.feed("", final=True)
    labels.settle(splitter.spans)
    steps = [next((i for i, (a, b) in enumerate(splitter.spans) if a <= first < b), -1) for first in firsts]
    stops = [is_stop_token(token, STOP_WORDS) for token in tokens]
    with_content = {step for step, stop in zip(steps, stops, strict=True) if not stop}
    assert labels.steps == steps
    assert labels.pooled == [
        s >= 0 and (not stop or s not in with_content) for s, stop in zip(steps, stops, strict=True)
    ]


def test_stop_tokens():
    assert all(is_stop_token(text, STOP_WORDS) for text in (" The", ",", "\n", "'s"))
    assert not any(is_stop_token(text, STOP_WORDS) for text in (" not", "7", " =", "-", "Oslo"))


def test_markers_and_whitespace_belong_to_no_step(reader):
    (evidence,) = read(reader, (QUESTION, "<think>7 7\n\n.</think>8<|im_end|>"))
    assert evidence.tokens["step"].tolist() == [-1, 0, -1, 0, -1, -1, 1, -1, 2, -1]
    assert evidence.step_tokens(pooled=True).tolist() == [2, 1, 1]

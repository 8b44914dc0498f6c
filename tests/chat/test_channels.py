"""gpt-oss text that is more than one analysis and one final message."""

import pytest

from rfs_guardrail.chat.formats import HARMONY
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.splitter import StepSplitter
from rfs_guardrail.chat.tool_calls import without_calls, written_calls
from rfs_guardrail.chat.trace import from_response
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace

NEXT = "<|end|><|start|>assistant"
THOUGHT, SECOND = "<|channel|>analysis<|message|>Hm.", "<|channel|>analysis<|message|>So."
PREAMBLE = "<|channel|>commentary<|message|>I will look."
FINAL = "<|channel|>final<|message|>Low.<|return|>"
CALLS = [
    '<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"town": "Ghent"}<|call|>',
    '<|channel|>commentary to=functions.tide<|constrain|>JSON<|message|>{"town": "Ghent"}',
    ' to=functions.tide<|channel|>commentary json<|message|>{"town": "Ghent"}<|call|>',
    ' to=functions.tide<|channel|>analysis<|message|>{"town": "Ghent"}<|call|>',
]
FORMATS = [" <|constrain|>json", "<|constrain|>JSON", " json"]


@pytest.mark.parametrize("start", ["", "<|start|>assistant"])
@pytest.mark.parametrize(
    ("messages", "reasoning", "answer"),
    [
        ([THOUGHT, FINAL], "Hm.", "Low."),
        ([THOUGHT, SECOND, FINAL], "Hm.\n\nSo.", "Low."),
        ([THOUGHT, PREAMBLE, FINAL], "Hm.", "I will look.\n\nLow."),
        ([THOUGHT, PREAMBLE, SECOND, FINAL], "Hm.\n\nSo.", "I will look.\n\nLow."),
        ([THOUGHT, "<|channel|>final<|message|>High.", SECOND, FINAL], "Hm.\n\nSo.", "High.\n\nLow."),
        ([THOUGHT, PREAMBLE], "Hm.", "I will look."),
        *(([THOUGHT, f"<|channel|>final{name}<|message|>[1]<|return|>"], "Hm.", "[1]") for name in FORMATS),
        (["<|channel|>final <|constrain|>json<|message|>[1]"], "", "[1]"),
    ],
)
def test_each_message_goes_by_its_channel(start, messages, reasoning, answer):
    trace = plain_trace(Record.of(("Q", start + NEXT.join(messages))))
    assert (trace.text("reasoning"), trace.text("answer"), trace.flaw) == (reasoning, answer, None)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("before", [[], [THOUGHT], [PREAMBLE], [THOUGHT, PREAMBLE], [THOUGHT, PREAMBLE, SECOND]])
def test_a_call_is_found_and_the_words_before_it_are_checked(before, call):
    record = Record.of(("Q", NEXT.join([*before, call])))
    trace = plain_trace(record)
    written = written_calls(trace.text("answer"), HARMONY.tool_calls)
    assert [(one.name, one.arguments) for one in (*written, *record.parsed_calls)] == [("tide", {"town": "Ghent"})]
    assert without_calls(trace.text("answer"), written) == ("I will look." if PREAMBLE in before else "")
    assert (trace.flaw, trace.text_beside_call) == ("tool_call", PREAMBLE in before)


@pytest.mark.parametrize("messages", [[THOUGHT, SECOND], [THOUGHT, PREAMBLE, SECOND]])
def test_a_last_analysis_that_never_ends_is_cut_off(messages):
    text = NEXT.join(messages)
    assert plain_trace(Record.of(("Q", text))).flaw == "truncated"
    assert from_response(from_rendered(""), text, HARMONY, "paragraphs").flaw == "truncated"


def test_a_header_that_an_answer_shows_as_code_hides_nothing():
    shown = f"Write:\n```\n{NEXT}{SECOND}\n```\nLow."
    trace = plain_trace(Record.of(("Q", f"{THOUGHT}{HARMONY.closing}{shown}")))
    assert (trace.text("reasoning"), trace.text("answer")) == ("Hm.", shown)


def test_a_format_whose_marker_was_erased_is_no_part_of_the_answer():
    assert Record.of(("Q", 'analysisHm.assistantfinal json{"a": 1}')).response == '{"a": 1}'


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("messages", "reasoning", "answer"),
    [
        ([THOUGHT, SECOND, FINAL], ["Hm.", "So."], ["Low."]),
        ([THOUGHT, PREAMBLE, SECOND, FINAL], ["Hm.", "I will look.", "So."], ["Low."]),
        ([THOUGHT, PREAMBLE, CALLS[0]], ["Hm."], ["I will look.", CALLS[0]]),
        ([THOUGHT, "<|channel|>final <|constrain|>json<|message|>[1]"], ["Hm."], ["[1]"]),
    ],
)
def test_a_model_in_this_process_is_split_as_it_writes(messages, reasoning, answer, size):
    text, splitter = NEXT.join(messages), StepSplitter(HARMONY)
    for start in range(0, len(text), size):
        splitter.feed(text[start : start + size])
    splitter.feed("", final=True)
    steps = [(step.phase, step.text) for step in splitter.steps()]
    assert steps == [*(("reasoning", text) for text in reasoning), *(("answer", text) for text in answer)]

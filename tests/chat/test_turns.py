"""How messages reach a chat template, and what is made of replies that are odd or huge."""

import time

import pytest
import tiny
from helpers import QUESTION

from rfs_guardrail import Settings
from rfs_guardrail.chat.dialect import Dialect
from rfs_guardrail.chat.segmenter import segment
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of

USER = {"role": "user", "content": QUESTION}
ASKED = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
OPENS = tiny.TEMPLATE.replace("assistant\n", "assistant\n<think>\n")
THINKING_OFF = tiny.TEMPLATE.replace("assistant\n", "assistant\n<think>\n\n</think>\n\n")
CALL = '<tool_call>\n{"name": "times", "arguments": {"a": 6}}\n</tool_call>'


def traced(template=tiny.TEMPLATE, **keys):
    return trace_of(Record.of({"messages": [USER], **keys}), Dialect(tiny.tokenizer(template), Settings(), [258]))


def begun(words):
    return [USER, {"role": "assistant", "content": words}]


@pytest.mark.parametrize("template", [tiny.TEMPLATE, OPENS, THINKING_OFF])
@pytest.mark.parametrize(
    ("words", "keys", "rest", "reasoning"),
    [
        ("It is", {"response": " 42."}, " 42.", ""),
        ("<think>Easy.</think>It is", {"response": " 42."}, " 42.", ""),
        ("<think>\nSix", {"response": " sevens.</think>42."}, " sevens.</think>42.", "sevens."),
        ("<think>\nSix", {"reasoning": " sevens.", "response": "42."}, " sevens.\n</think>\n\n42.", "sevens."),
    ],
)
def test_an_assistants_opening_words_are_continued(template, words, keys, rest, reasoning):
    trace = traced(template, messages=begun(words), **keys)
    assert (trace.prompt.text, trace.response) == (ASKED + words, rest)
    assert (trace.text("reasoning"), trace.text("answer"), trace.flaw) == (reasoning, "42.", None)


def test_reasoning_that_was_begun_and_never_ends_is_cut_off():
    assert traced(messages=begun("<think>Six"), response=" sevens are").flaw == "truncated"


@pytest.mark.parametrize("words", ["", " ", "It is 42."])
def test_an_empty_last_turn_or_a_copy_of_the_response_is_no_opening(words):
    assert traced(messages=begun(words), response="It is 42.").prompt.text == ASKED


def test_a_model_without_a_template_goes_on_too():
    assert traced(None, messages=begun("It is"), response=" 42.").prompt.text == f"<s>{QUESTION}\n\nIt is"


def test_generation_goes_on_from_opening_words(guard, tokenizer):
    result = guard.generate(begun("It is"), max_new_tokens=2)
    assert result.attempts[0].prompt_tokens == len(tokenizer.encode(ASKED + "It is"))


@pytest.mark.parametrize(("template", "role"), [("", "system"), ("{% if x == 'developer' %}{% endif %}", "developer")])
def test_a_developer_is_the_system_unless_the_template_knows_the_role(template, role):
    messages = [{"role": "developer", "content": "Be brief."}, USER]
    prompt = traced(template + tiny.TEMPLATE, messages=messages, response="42").prompt
    assert prompt.text == f"<|im_start|>{role}\nBe brief.<|im_end|>\n{ASKED}"


@pytest.mark.parametrize("written", ["call.function.arguments | tojson", "'' + call['function']['arguments'] + ''"])
@pytest.mark.parametrize(
    "turns",
    [
        [
            {"role": "assistant", "tool_calls": [{"function": {"name": "times", "arguments": '{"a": 6}'}}]},
            {"role": "tool", "content": "42"},
        ],
        [
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": "1", "name": "times", "arguments": '{"a": 6}'},
            {"type": "function_call_output", "call_id": "1", "output": "42"},
        ],
        [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "times", "input": {"a": 6}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "42"}]},
        ],
    ],
)
def test_earlier_calls_reach_the_template_in_the_form_that_it_takes(written, turns):
    calls = "{% for call in m.tool_calls or [] %}{{ " + written + " }}{% endfor %}"
    prompt = traced(
        tiny.TEMPLATE.replace("{{ m.content }}", calls + "{{ m.content }}"), messages=[USER, *turns], response="42"
    )
    assert prompt.prompt.text.startswith(ASKED + '{"a": 6}<|im_end|>\n<|im_start|>tool\n42<|im_end|>')


@pytest.mark.parametrize("keys", [{"response": "<think>\nHm.\n</think>\n\n42"}, {"reasoning": "Hm.", "response": "42"}])
def test_a_template_with_thinking_off_adds_no_second_block(keys):
    trace = traced(THINKING_OFF, **keys)
    assert trace.prompt.text + trace.response == ASKED + "<think>\nHm.\n</think>\n\n42"
    assert traced(THINKING_OFF, response="42").prompt.text == ASKED + "<think>\n\n</think>\n\n"


@pytest.mark.parametrize("template", [tiny.TEMPLATE, OPENS, THINKING_OFF])
@pytest.mark.parametrize("thought", ["hm", ""])
def test_reasoning_without_its_opener_is_closed_once(template, thought):
    trace = traced(template, response=f"{thought}</think>42")
    assert (trace.prompt.text, trace.text("reasoning"), trace.text("answer")) == (ASKED + "<think>\n", thought, "42")


def test_thinking_stays_off_for_a_stored_prompt_and_a_quoted_closer():
    off = ASKED + "<think>\n\n</think>\n\n"
    for keys in ({"prompt": off, "response": "hm</think>42"}, {"response": "Write `</think>` last."}):
        trace = traced(THINKING_OFF, **keys)
        assert (trace.prompt.text, trace.text("answer")) == (off, keys["response"])


@pytest.mark.parametrize(
    "keys",
    [
        {"reasoning": f"I will ask.\n{CALL}", "response": "", "finish_reason": "stop"},
        {"reasoning": "I will ask: <function=times></function>", "response": None},
        {"response": f"<think>{CALL}</think>"},
        {"reasoning": '[TOOL_CALLS]times[ARGS]{"a": 6}', "response": "", "finish_reason": "stop"},
        {"reasoning": "<|tool_call>call:times{a:6}<tool_call|>", "response": "", "finish_reason": "stop"},
    ],
)
def test_a_call_within_the_reasoning_names_the_tool_parser(guard, keys):
    verdict = guard.score_batch([{"question": QUESTION, **keys}])[0]
    assert verdict.status == "unscored"
    assert "tool parser" in verdict.reason
    assert "reasoning parser" in guard.score(QUESTION, "", reasoning="It is 42.", finish_reason="stop").reason


@pytest.mark.parametrize(
    ("sentences", "gap"),
    [
        (["今天下雨。", "明天呢\uff1f\uff01", "他说\uff1a“不去。”", "《书》很好。"], ""),
        (["「雨だ。」と言った。", "「晴れだ。」", "値は\uff13\uff0e\uff11\uff0e", "次です｡", "終わり"], ""),
        (["दिल्ली राजधानी है।", "यह बड़ा है॥", "**हाँ।**", "ok।"], " "),
        (["یہ شہر ہے\u06d4", "کیا یہ بڑا ہے؟", "ہاں\u06d4"], " "),
        (["ሰላም ነው።", "Լավ է\u0589", "မြို့ဖြစ်သည်။", "ទីក្រុង។", "«Да.»", "Нет."], " "),
    ],
)
def test_sentences_end_in_any_script(sentences, gap):
    text = gap.join(sentences)
    assert [text[start:end] for start, end in segment(text, "sentences")] == sentences


@pytest.mark.parametrize(
    "keys",
    [
        {"response": "Then add one more.\n\n" * 300_000},
        {"response": "Then add one more.\n" * 300_000},
        {"response": "<think>" + "Then add one more.\n\n" * 300_000},
        {"response": "42", "reasoning": "Then add one more.\n\n" * 300_000, "context": "Six sevens are 42."},
        {"steps": ["Then add one more."] * 300_000},
    ],
)
def test_a_huge_response_is_refused_at_once_in_a_small_verdict(guard, keys):
    started = time.process_time()
    (verdict,) = guard.score_batch([{"question": QUESTION, **keys}])
    assert time.process_time() - started < 2
    assert verdict.cause == "too_long"
    assert len(verdict.model_dump_json()) < 2_000


def test_a_huge_response_keeps_its_reasoning_and_answer_apart():
    thought = "Add one.\n\n" * 5_000
    trace = traced(response=f"<think>{thought}</think>First.\n\nSecond.\n")
    assert (trace.text("reasoning"), trace.text("answer")) == (thought.strip(), "First.\n\nSecond.")
    assert len(trace.steps) < 4_200

"""Chats reach templates whole. Each template here has the limits of one family's."""

import copy

import pytest
import tiny

from rfs_guardrail.chat.prompt import render

END = "{% endfor %}<assistant>"
CALLS = "{% for c in m.tool_calls or [] %}({{ c.function.name }} {{ c.function.arguments | tojson }}){% endfor %}"
TAKES_ALL = "{% for m in messages %}<{{ m.role }}>{{ m.reasoning_content }}{{ m.content }}" + CALLS + END
ONE_SYSTEM_TURN = TAKES_ALL.replace(
    "<{{", "{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}<{{", 1
)
ONE_CALL_AND_ONE_TEXT = (
    "{% for tool in tools or [] %}{{ '// ' + tool.function.description }}{% endfor %}"
    "{% for m in messages if m.role != 'system' or m == messages[0] %}<{{ m.role }}>"
    "{% if '<|channel|>' in m.content or ('thinking' in m and '<|channel|>' in m.thinking) %}"
    "{{ raise_exception('markers') }}{% endif %}"
    "{% if m.content and m.thinking %}{{ raise_exception('two texts') }}{% endif %}{{ m.content }}{{ m.thinking }}"
    "{% if 'tool_calls' in m %}{% set f = m.tool_calls[0].function %}({{ f.name }} {{ f.arguments | tojson }})"
    "{% endif %}" + END
)
CALLS_BESIDE_NULL = (
    "{% for m in messages %}<{{ m.role }}>{% if m.content is none %}{% for c in m.tool_calls %}"
    "{{ '(' + c.function.name + ' ' + c.function.arguments + ')' }}{% endfor %}{% else %}{{ m.content }}{% endif %}"
    + END
)
ONLY_DIALOGUE = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('order') }}"
    "{% endif %}<{{ m.role }}>{{ m.content }}" + END
)
USER = {"role": "user", "content": "Tides?"}


def calling(*towns, **keys):
    calls = [{"id": town, "function": {"name": "tide", "arguments": f'{{"town": "{town}"}}'}} for town in towns]
    return {"role": "assistant", "content": "", "tool_calls": calls, **keys}


def result(town, text):
    return {"role": "tool", "tool_call_id": town, "content": text}


def prompt_of(template, messages, **arguments):
    return render(tiny.tokenizer(template), messages, arguments)


@pytest.mark.parametrize(
    "template", [TAKES_ALL, ONE_SYSTEM_TURN, ONE_CALL_AND_ONE_TEXT, CALLS_BESIDE_NULL, ONLY_DIALOGUE, tiny.TEMPLATE]
)
def test_no_turn_or_call_is_refused_or_dropped(template):
    messages = [
        {"role": "system", "content": "Brief."},
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Welcome.", "tool_calls": [], "thinking": None},
        {"role": "developer", "content": "Metric."},
        USER,
        calling("Ghent", "Hull", content="Wait.", thinking="Hm."),
        result("Ghent", "low"),
        result("Hull", "high"),
    ]
    given = copy.deepcopy(messages)
    prompt = prompt_of(template, messages, tools=[{"name": "tide", "input_schema": {}}])
    for text in ("Brief.", "Hello.", "Welcome.", "Metric.", "Wait.", '"Ghent"', '"Hull"', "low", "high"):
        assert prompt.text.count(text) == 1
    assert prompt.section_at(prompt.text.index("Tides?")) == "problem"
    assert prompt.section_at(prompt.text.index("high")) == "solutions"
    assert messages == given


def test_system_turns_are_merged_only_where_they_have_to_be():
    messages = [{"role": "system", "content": "A"}, USER, {"role": "assistant", "content": "R"}]
    messages.append({"role": "system", "content": "B"})
    assert prompt_of(TAKES_ALL, messages).text == "<system>A<user>Tides?<assistant>R<system>B<assistant>"
    merged = prompt_of(ONE_SYSTEM_TURN, messages)
    assert merged.text == "<system>A\n\nB<user>Tides?<assistant>R<assistant>"
    assert not merged.opening_words


@pytest.mark.parametrize(
    "turn",
    [
        *(calling("Ghent", **{key: "Hm."}) for key in ("thinking", "reasoning", "reasoning_content")),
        {
            "role": "assistant",
            "content": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
            '<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"town": "Ghent"}<|call|>',
        },
    ],
)
def test_a_reasoned_call_keeps_its_reasoning(turn):
    prompt = prompt_of(ONE_CALL_AND_ONE_TEXT, [USER, turn, result("Ghent", "low")])
    assert prompt.text == '<user>Tides?<assistant>Hm.(tide {"town": "Ghent"})<tool>low<assistant>'
    assert prompt.section_at(prompt.text.index("Hm.")) == "solutions"


def test_a_result_follows_its_own_call_where_calls_are_set_apart():
    messages = [USER, calling("Ghent", "Hull"), result("Hull", "high"), result("Ghent", "low")]
    rounds = '<assistant>(tide {"town": "Ghent"})<tool>low<assistant>(tide {"town": "Hull"})<tool>high'
    assert prompt_of(ONE_CALL_AND_ONE_TEXT, messages).text == f"<user>Tides?{rounds}<assistant>"

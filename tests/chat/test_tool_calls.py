"""Which text counts as a tool call."""

import pytest

from rfs_guardrail import Guard, Settings
from rfs_guardrail.chat.formats import HARMONY

CALL = '<tool_call>\n{"name": "add", "arguments": {"a": "```"}}\n</tool_call>'
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {"a": {}}}}}]
WHOLE = [
    CALL,
    f"{CALL}{CALL}",
    '<tool_call>{"name": "add"}',
    "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>",
    '[THINK]Hm.[/THINK][TOOL_CALLS]add[ARGS]{"a": 1}',
    '[THINK]Hm.[/THINK][TOOL_CALLS][{"name": "add", "arguments": {}}]',
    "<|channel>thought\nHm.<channel|><|tool_call>call:add{a:1}<tool_call|>",
    f"{HARMONY.open}Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.add "
    f'<|constrain|>json<|message|>{{"a": 1}}<|call|>',
]


@pytest.fixture
def unchecking(model, tokenizer):
    return lambda threshold: Guard(model, tokenizer, settings=Settings(threshold=threshold, check_tool_calls=False))


@pytest.mark.parametrize("response", WHOLE, ids=range(len(WHOLE)))
def test_a_whole_call_is_one_only_if_its_tool_was_offered(strict, unchecking, response):
    waived = ("unscored", "tool_call")
    checked = [("passed", None), ("unscored", "no_evidence")]
    for guard, sound in ((strict, checked), (unchecking(0), [waived, waived])):
        verdicts = [guard.score("Q", response, tools=tools) for tools in (TOOLS, None, [], [{"name": "other"}])]
        others = [("flagged", None), ("flagged", "unknown_tool")]
        assert [(v.status, v.cause) for v in verdicts] == [*sound, *others]


@pytest.mark.parametrize(
    "response",
    [
        "<tool_call>",
        "<tool_call>{}</tool_call>",
        '<tool_call>{"name": ""}</tool_call>',
        '<tool_call>{"name": "add", "arguments": "Lyon"}</tool_call>',
        '<tool_call>{"name": "add", "arguments": {"a"',
        "<tool_call>add Lyon is the capital {}",
        f"Write {CALL}",
        f"```\n{CALL}",
        "<tool_call>" + "[" * 2_000,
    ],
    ids=range(9),
)
def test_anything_else_is_checked_as_text(strict, response):
    verdict = strict.score("Q", response)
    assert (verdict.status, verdict.cause) == ("flagged", None)


@pytest.mark.parametrize("response", [f"Lyon.\n{CALL}", f"{CALL} Lyon.", f"{CALL}\n<tool_call>Lyon."])
def test_text_beside_a_call_is_checked(strict, lenient, unchecking, response):
    assert strict.score("Q", response, tools=TOOLS).status == "flagged"
    (claim,) = (claim for claim in lenient.score("Q", response, tools=TOOLS).claims if "Lyon." in claim.text)
    assert claim.status in ("unchecked", "doubted")
    assert unchecking(0).score("Q", response, tools=TOOLS).status == "flagged"
    assert unchecking(1).score("Q", response, tools=TOOLS).status == "unscored"

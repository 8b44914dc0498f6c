"""Messages whose content comes in parts: text that is joined, and pictures that cannot be read."""

from copy import deepcopy

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from rfs_guardrail.adapters.langchain import GuardedChatModel
from rfs_guardrail.adapters.langchain.messages import as_turns, hinted, with_passages

from rfs_guardrail import InputError, Retry
from rfs_guardrail.chat.context import with_context
from rfs_guardrail.chat.prompt import as_messages, copied_messages, with_hint
from rfs_guardrail.records.record import Record

ASKS = {"type": "text", "text": "What is this?"}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
UNSEEN_PARTS = [
    PICTURE,
    {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}},
    {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
    {"type": "input_file", "file_id": "file-1"},
    {"type": "video", "base64": "AAAA", "mime_type": "video/mp4"},
    {"inline_data": {"mime_type": "image/png", "data": "AAAA"}},
    {"type": "tool_result", "tool_use_id": "1", "content": [PICTURE]},
]
UNSEEN = [
    *([{"role": "user", "content": [ASKS, part]}] for part in UNSEEN_PARTS),
    [{"role": "user", "content": [PICTURE]}],
    [{"role": "user", "content": "What is this?", "images": ["AAAA"]}],
    [{"role": "user", "content": "", "images": [b"\x89PNG\xff"]}],
    [
        {"role": "user", "content": [PICTURE]},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "?"},
    ],
]


@pytest.mark.parametrize(
    "content",
    [
        [{"type": "text", "text": "Boxes: 6"}, {"type": "text", "text": "7 pens"}],
        [{"type": "input_text", "text": "Boxes: 6"}, {"type": "input_text", "text": ""}, {"text": "7 pens"}],
        ["Boxes: 6", {"type": "text", "text": "7 pens", "cache_control": {"type": "ephemeral"}}],
        [{"type": "document", "source": {"type": "text", "data": "Boxes: 6"}}, {"type": "text", "text": "7 pens"}],
        [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Boxes: 6"}, "7 pens"],
    ],
)
def test_text_parts_are_joined_by_a_line_break(content):
    assert as_messages([{"role": "user", "content": content}]) == [{"role": "user", "content": "Boxes: 6\n7 pens"}]
    assert as_turns([HumanMessage(content)]) == [{"role": "user", "content": "Boxes: 6\n7 pens"}]


@pytest.mark.parametrize("content", [7, [7], {"text": "a"}, [{"type": "text"}], [{"type": "text", "text": None}]])
def test_content_of_no_known_shape_is_refused(content):
    with pytest.raises(InputError, match="Give"):
        copied_messages([{"role": "user", "content": content}])


@pytest.mark.parametrize("messages", UNSEEN)
def test_what_the_reader_cannot_see_is_unscored(lenient, messages):
    before = deepcopy(messages)
    response = "<think>Fur.</think>It is a cat."
    verdicts = [lenient.score(messages, response), *lenient.score_batch([{"messages": messages, "response": response}])]
    for verdict in verdicts:
        assert (verdict.status, verdict.cause) == ("unscored", "not_text")
        assert [step.text for step in verdict.steps] == ["Fur.", "It is a cat."]
    with pytest.raises(InputError, match="given only text"):
        lenient.generate(messages, max_new_tokens=2)
    assert messages == before


def test_an_empty_list_of_images_is_none(lenient):
    assert lenient.score([{"role": "user", "content": "Which is the largest cat?", "images": []}], "Tiger.").risk


@pytest.mark.parametrize(
    "keys",
    [
        {"prompt": "What is this?", "images": ["AAAA"], "response": "A cat."},
        {"prompt": "What is this?", "messages": UNSEEN[0], "response": "A cat."},
        {"messages": UNSEEN[0], "tool_calls": [{"name": "order", "arguments": {"code": "XK-4471"}}]},
        {"question": "Draw a cat.", "response": {"role": "assistant", "content": [{"text": "Here."}, PICTURE]}},
    ],
)
def test_a_picture_anywhere_in_a_record_is_unscored(lenient, keys):
    assert lenient.score_batch([keys])[0].cause == "not_text"


def test_a_hint_and_a_context_leave_pictures_in_place():
    messages = [{"role": "user", "content": [PICTURE, ASKS], "images": ["AAAA"]}]
    before = deepcopy(messages)
    (turn,) = with_hint(with_context(messages, ["Cats purr."]), "Look again.")
    first, picture, last = turn["content"]
    assert "Cats purr." in first["text"]
    assert (picture, last["text"], turn["images"]) == (PICTURE, "What is this?\n\nLook again.", ["AAAA"])
    assert Record.of({"messages": with_hint(messages, "Look again.")}).without_hint("Look again.").messages == before
    assert messages == before == copied_messages(messages)
    (message,) = hinted(with_passages([HumanMessage([PICTURE, ASKS])], ["Cats purr."]), "Look again.")
    assert message.content == turn["content"]


def test_a_picture_given_as_bytes_can_be_stored_as_json(lenient):
    sent = Record.of({"messages": UNSEEN[-2], "response": "A cat."}).model_dump(mode="json", exclude_none=True)
    assert lenient.score_batch([sent])[0].cause == "not_text"


def test_langchain_gives_a_picture_no_second_attempt(lenient):
    chat = GuardedChatModel(guard=lenient, model=FakeListChatModel(responses=["A cat.", "A dog."]), policy=Retry(2))
    reply = chat.invoke([HumanMessage([ASKS, PICTURE])])
    verdict = reply.response_metadata["guard"]
    assert (reply.text, verdict["cause"], len(verdict["attempts"])) == ("A cat.", "not_text", 1)

"""Reads a call that only carries a structured answer as that answer. Such a call goes to an *answer tool*.

LangChain offers one for `method="function_calling"` and for an agent's `response_format`. Nothing is run for it.
"""

import json
from collections.abc import Collection, Sequence

from rfs_guardrail.chat.codecs import openai, write_messages
from rfs_guardrail.chat.fields import Json, filled, mapping_in
from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.chat.structured import read_format
from rfs_guardrail.records.record import Record


def answer_in(message: Message, answer_tools: Collection[str]) -> Message:
    """Move the arguments of a message's calls to answer tools into its text. A call with broken ones stays a call."""
    answers = [call for call in message.tool_calls if _is_answer(call, answer_tools)]
    if not answers:
        return message
    texts = [message.text.strip(), *(json.dumps(call.arguments, ensure_ascii=False) for call in answers)]
    others = tuple(call for call in message.tool_calls if not _is_answer(call, answer_tools))
    return Message("assistant", "\n\n".join(filter(None, texts)), message.reasoning, tool_calls=others)


def with_answer_read(record: Record, answer_tools: Collection[str]) -> Record:
    """Return the record as it would be if the answer had been asked for by `response_format`."""
    if not answer_tools:
        return record
    given = Message("assistant", record.response, tool_calls=tuple(record.parsed_calls))
    reply = answer_in(given, answer_tools)
    changes: Json = {"response_format": _format(record, answer_tools)}
    if reply is not given:
        changes["response"] = reply.text
        changes["tool_calls"] = list(map(openai.write_call, reply.tool_calls)) or None
        changes |= dict.fromkeys(("logprobs", "token_ids", "prompt_token_ids"))  # they are those of the call
        if not reply.tool_calls and not record.cut_off:
            changes["finish_reason"] = "stop"
    unused = set(answer_tools) - {call.name for call in reply.tool_calls}
    if record.offered_tools:
        changes["tools"] = [tool for tool in record.offered_tools if openai.tool_name(tool) not in unused]
    if record.messages:
        changes["messages"] = write_messages(_without_answer_calls(record.turns, answer_tools))
    return record.model_copy(update=changes)


def _is_answer(call: ToolCall, answer_tools: Collection[str]) -> bool:
    return call.name in answer_tools and call.arguments is not None


def _format(record: Record, answer_tools: Collection[str]) -> Json:
    """The record's own format, or else that of the answer tool which was called, or of the only one on offer."""
    if record.answer_schema and record.response_format:
        return record.response_format
    offered = [tool for tool in record.offered_tools or () if openai.tool_name(tool) in answer_tools]
    called = [tool for tool in offered if openai.tool_name(tool) in record.called_tools] or offered
    if len(called) != 1:
        return {"type": "json_object"}
    function = mapping_in(called[0].get("function", called[0]))
    described = {key: function.get(key) for key in ("name", "description")} | {"schema": function.get("parameters")}
    return read_format({"type": "json_schema", **filled(described)}) or {"type": "json_object"}


def _without_answer_calls(turns: Sequence[Message], answer_tools: Collection[str]) -> list[Message]:
    """Make text of earlier answers. Their results only repeat or reject them, and must not count as evidence."""
    kept: list[Message] = []
    answer_ids: set[str | None] = set()
    for turn in turns:
        if turn.role == "assistant":
            answer_ids = {call.id for call in turn.tool_calls if _is_answer(call, answer_tools)}
            kept.append(answer_in(turn, answer_tools))
        elif turn.role != "tool" or turn.tool_call_id not in answer_ids:
            kept.append(turn)
    if turns[-1].role == "tool":  # an answer that was rejected would now read as the reply's opening words
        while len(kept) > 1 and kept[-1].role == "assistant":
            kept.pop()
    return kept

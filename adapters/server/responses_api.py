"""OpenAI's Responses API, for its clients: a reply as output items, and a stream as the events that build them."""

import json
import time
import uuid
from collections.abc import Iterator, Mapping
from itertools import count

from rfs_guardrail.upstream.protocols import as_mapping, new_call_id
from rfs_guardrail.upstream.reply import Reply, reasoning_in
from rfs_guardrail.upstream.wire import Json

from .api import ChatApi, given, text_of
from .failures import Refusal
from .responses_request import as_chat_request

_INCOMPLETE = {"stop": None, "tool_calls": None, "function_call": None, "content_filter": "content_filter"}
_ECHOED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}}
_ECHOED |= dict.fromkeys(("instructions", "max_output_tokens", "temperature", "top_p", "text", "reasoning"))
# For each kind of item with text: its list of parts, and the names of the events about a part and about its text.
_TEXTS = {
    "reasoning": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
    "message": ("content", "content_part", "output_text"),
}


class ResponsesApi(ChatApi):
    """`/v1/responses`, without state. The verdict is in the response, which a stream's last event holds."""

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self._reply, self._numbers, self._created = Reply(), count(), int(time.time())
        self._output: list[Json] = []
        self._open: list[str] = []
        """The text so far of the last item, while that is not done."""
        self._id: str | None = None

    def chat_request(self) -> Json:
        return as_chat_request(self.body)

    def whole(self, completion: Json) -> Json:
        (choice,) = completion["choices"]
        for _ in (*self.events(completion | {"choices": [choice | {"delta": choice["message"]}]}), *self._rest()):
            pass
        return self._finished()

    def events(self, chunk: Json) -> Iterator[str]:
        self._reply.add(chunk)
        yield from self._begin()
        for choice in chunk["choices"]:
            yield from self._write("reasoning", reasoning_in(choice["delta"]), [])
            logprobs = as_mapping(choice.get("logprobs")).get("content") or []
            yield from self._write("message", text_of(choice["delta"]), logprobs)

    def ending(self) -> str:
        rest, response = "".join(self._rest()), self._finished()
        return rest + self._event(f"response.{response['status']}", response=response)

    def failure(self, refusal: Refusal) -> str:
        error = refusal.body()["error"]  # the official client raises only for the nested form
        return self._event("error", code=error["code"], message=error["message"], param=None, error=error)

    def _event(self, kind: str, **fields: object) -> str:
        return (
            f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': next(self._numbers), **fields})}\n\n"
        )

    def _response(self, status: str) -> Json:
        echoed = {key: self.body.get(key) if self.body.get(key) is not None else _ECHOED[key] for key in _ECHOED}
        own = {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "model": self._reply.head.get("model"),
        }
        return echoed | own | {"status": status, "output": self._output, "store": False, "error": None}

    def _finished(self) -> Json:
        head, (choice,) = self._reply.head, self._reply.choices()
        reason = _INCOMPLETE.get(choice["finish_reason"], "max_output_tokens")
        response = self._response("incomplete" if reason else "completed")
        response |= {"incomplete_details": reason and {"reason": reason}, "usage": _usage(head.get("usage") or {})}
        if "guard" in head and self.for_langchain:
            response["metadata"] = response["metadata"] | {"guard": json.dumps(head["guard"])}
        return response | given({"guard": head.get("guard")})

    def _begin(self) -> Iterator[str]:
        if self._id is None:
            self._id = f"resp_{self._reply.head['id']}"  # so the audit log's row can be found
            for kind in ("response.created", "response.in_progress"):
                yield self._event(kind, response=self._response("in_progress"))

    def _add(self, item: Json) -> str:
        self._output.append({"id": f"{item['type']}_{uuid.uuid4().hex}", "status": "in_progress"} | item)
        return self._event("response.output_item.added", output_index=len(self._output) - 1, item=self._output[-1])

    def _about_item(self, kind: str, **fields: object) -> str:
        item = self._output[-1]
        place = {f"{_TEXTS[item['type']][0]}_index": 0} if item["type"] in _TEXTS else {}
        return self._event(
            f"response.{kind}", item_id=item["id"], output_index=len(self._output) - 1, **place, **fields
        )

    def _item_done(self) -> str:
        self._output[-1]["status"] = "completed"
        return self._event("response.output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _write(self, kind: str, text: str, logprobs: list[Json]) -> Iterator[str]:
        """Add text to the open item of its kind, or to a new one."""
        if not text:
            return
        parts, part_events, text_events = _TEXTS[kind]
        if not self._open or self._output[-1]["type"] != kind:
            yield from self._close()
            message = kind == "message"
            yield self._add({"type": kind, parts: []} | ({"role": "assistant"} if message else {}))
            blank = {"type": "output_text", "annotations": [], "logprobs": []} if message else {"type": "summary_text"}
            self._output[-1][parts].append(blank | {"text": ""})
            yield self._about_item(f"{part_events}.added", part=self._output[-1][parts][0])
        self._open.append(text)
        self._output[-1][parts][0].get("logprobs", []).extend(logprobs)
        yield self._about_item(f"{text_events}.delta", delta=text, logprobs=logprobs)

    def _close(self) -> Iterator[str]:
        if not self._open:
            return
        parts, part_events, text_events = _TEXTS[self._output[-1]["type"]]
        (part,) = self._output[-1][parts]
        part["text"], self._open = "".join(self._open), []
        yield self._about_item(f"{text_events}.done", text=part["text"], logprobs=[])
        yield self._about_item(f"{part_events}.done", part=part)
        yield self._item_done()

    def _rest(self) -> Iterator[str]:
        """End the text, and send each tool call whole."""
        yield from self._close()
        for call in self._reply.choices()[0]["message"].get("tool_calls") or ():
            name, arguments = (as_mapping(call.get("function")).get(key) or "" for key in ("name", "arguments"))
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            call_id = call.get("id") or new_call_id()
            yield self._add({"type": "function_call", "call_id": call_id, "name": name, "arguments": ""})
            self._output[-1]["arguments"] = arguments
            yield self._about_item("function_call_arguments.delta", delta=arguments)
            yield self._about_item("function_call_arguments.done", name=name, arguments=arguments)
            yield self._item_done()


def _usage(counts: Json) -> Json:
    read, written = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
    of_input, of_output = (as_mapping(counts.get(f"{side}_tokens_details")) for side in ("prompt", "completion"))
    return {
        "input_tokens": read,
        "output_tokens": written,
        "total_tokens": read + written,
        "input_tokens_details": {key: of_input.get(key) or 0 for key in ("cached_tokens", "cache_write_tokens")},
        "output_tokens_details": {"reasoning_tokens": of_output.get("reasoning_tokens") or 0},
    }

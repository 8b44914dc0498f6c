"""Reads Open WebUI's chat export, in which each chat is a tree of messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from rfs_guardrail.chat.codecs import is_chat, open_webui, read_messages, write_messages
from rfs_guardrail.chat.fields import filled, list_in, mapping_in
from rfs_guardrail.chat.message import Message
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.chat_logs import reply_keys


def nodes_of(row: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
    """Return an exported chat's messages by their ids. There are none if the row is something else."""
    chat = _chat_in(row)
    if tree := mapping_in(mapping_in(chat.get("history")).get("messages")):
        return {name: mapping_in(node) for name, node in tree.items()}
    line = chat["messages"] if chat is not row and is_chat(chat.get("messages")) else []
    return {str(index): {**node, "parentId": str(index - 1) if index else None} for index, node in enumerate(line)}


def is_export(row: Mapping[str, Any]) -> bool:
    """Whether this is an exported chat, even one with no messages."""
    return isinstance(mapping_in(_chat_in(row).get("history")).get("messages"), Mapping) or bool(nodes_of(row))


def answers_in(row: Mapping[str, Any]) -> Iterator[object]:
    """Yield a record for each answer of a chat, in every branch, with the messages that led to it."""
    chat, nodes = _chat_in(row), nodes_of(row)
    system = mapping_in(chat.get("params")).get("system") or chat.get("system")
    opening = [Message("system", system)] if system else []
    for name, node in nodes.items():
        if node.get("role") != "assistant" or not (node.get("content") or node.get("output")):
            continue
        try:
            documents = [text for one in list_in(node, "sources") for text in list_in(mapping_in(one), "document")]
            path = _path_to(name, nodes)
            *earlier, reply = [turn for one in path for turn in _turns(one, files_read=bool(documents))]
            answer = reply_keys(reply)
        except InputError as error:
            yield error
            continue
        found = {
            "id": node.get("id"),
            "model": node.get("model"),
            "context": documents,
            "finish_reason": (node.get("done") is False or node.get("error")) and "incomplete",
        }
        yield {"messages": write_messages([*opening, *earlier])} | answer | filled(found)


def _chat_in(row: Mapping[str, Any]) -> Mapping[str, Any]:
    return mapping_in(row.get("chat")) or row


def _path_to(name: str, nodes: Mapping[str, Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    path = [nodes[name]]
    while (parent := path[-1].get("parentId")) is not None:
        if str(parent) not in nodes or len(path) > len(nodes):
            raise InputError(f"the message {name!r} does not lead back to the start of its chat; export it again")
        path.append(nodes[str(parent)])
    return path[::-1]


def _turns(node: Mapping[str, Any], *, files_read: bool) -> list[Message]:
    """Convert one node. With `files_read`, the answer's sources hold what the model was shown of attached documents."""
    role, content = str(node.get("role")), node.get("content") or ""
    if role == "assistant" and not content and is_chat(node.get("output")):
        return read_messages(node["output"])
    if role == "assistant" and isinstance(content, str):
        return open_webui.split(Message(role, content.strip()))
    files = [str(file.get("content_type") or file.get("type")) for file in map(mapping_in, list_in(node, "files"))]
    parts = [{"type": "image" if kind.startswith("image") else "file"} for kind in files]
    parts = [part for part in parts if part["type"] == "image" or not files_read]
    return [Message(role, [*list_in(node, "content"), *parts] if parts else content)]

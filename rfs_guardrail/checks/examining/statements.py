"""Gives each claim and its sources the form in which the examiner sees them."""

from __future__ import annotations

from collections.abc import Sequence

from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.claims.fields import keys_and_value, written
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation, labelled_result
from rfs_guardrail.checks.examining.agent_questions import NO_CALL
from rfs_guardrail.checks.examining.questions import Statement, clipped, lead_up
from rfs_guardrail.checks.grounding.comparison import index_of
from rfs_guardrail.checks.grounding.narrowing import chosen_pieces
from rfs_guardrail.checks.recall.mentions import telling_words
from rfs_guardrail.checks.references.citations import without_marks
from rfs_guardrail.settings import INSTRUCTION

READ_WHOLE = 10_000  # bytes; with the examples, that fits the 4,096 tokens that Ollama has room for by default
_LONGEST_BACKGROUND = 1_200  # characters
_LONGEST_TURN = 400
_GLIMPSE = 120
_LAST_CALLS = 4
_NOTHING = "The search found nothing."


def request_of(chat: Conversation) -> str:
    return chat.request.replace(INSTRUCTION, "").strip()


def statements_of(parts: Sequence[Part], response: str, chat: Conversation) -> dict[Part, Statement]:
    """Put each part beside the request, and beside the earlier part that it leans on. No later text changes that."""
    request, schema = request_of(chat), Tool.of_schema(chat.answer_schema)
    statements: dict[Part, Statement] = {}
    last = lead_in = header = ""
    last_path = None
    for part in parts:
        text = response[part.start : part.end]
        is_item = _opens_an_item(part, response)
        before, meaning = lead_in if is_item else last, ""
        if part.form == "row":
            before = header
        elif part.form == "field" and part.path is not None:
            keys, value = keys_and_value(text, part.path)
            text, meaning = written(keys, value), schema.description_at(keys)
            parent = part.path.rpartition("/")[0]
            is_in_a_list = parent.rpartition("/")[2].isdigit()  # then the first field says which item it is
            before = lead_in if is_in_a_list and parent == last_path else ""
            if parent != last_path:
                lead_in, last_path = text, parent
        elif part.form == "header":
            header = text
        elif not is_item and (not lead_in or response.endswith("\n", 0, part.start) or text.endswith(":")):
            lead_in = text
        if part.form != "field":  # an exact check looks at citation marks, and they only distract the examiner
            text = without_marks(text, chat)
        statements[part] = Statement(text, request, lead_up(before), meaning=meaning)
        last = text
    return statements


def with_earlier(statement: Statement, chat: Conversation) -> Statement:
    """Add the exchange before, to which "he" or "that" may point; and a system prompt that shares a name or number."""
    earlier = [*chat.requests[-2:-1], chat.last_reply]
    names = {word.stem for word in telling_words(statement.text, 0, len(statement.text)) if word.definite}
    system = clipped(chat.system, _LONGEST_BACKGROUND)
    if names & {word.stem for word in telling_words(system, 0, len(system)) if word.definite}:
        earlier.insert(0, system)
    turns = [clipped(turn.strip(), _LONGEST_TURN) for turn in earlier if turn.strip()]
    return statement._replace(earlier=" / ".join(turns))


def is_read_whole(chat: Conversation) -> bool:
    return sum(len(source.encode()) for source in chat.sources) <= READ_WHOLE


def sources_of(chat: Conversation, answer: str, *, notes: bool = True) -> list[str]:
    """Return the sources, or the parts of long ones that bear on the answer; and then the rest of the conversation.

    With `notes`, they also say so if tools were on offer and none has run.
    """
    sources = list(chat.labelled_sources) if is_read_whole(chat) else _narrowed(chat, answer)
    if not sources and chat.context is not None:
        sources = [_NOTHING]
    if notes and chat.has_tools and not chat.results:
        sources = [*sources, NO_CALL]
    if chat.background.strip():
        sources = [*sources, f"Earlier in the chat: {clipped(chat.background.strip(), _LONGEST_BACKGROUND)}"]
    return sources


def _narrowed(chat: Conversation, answer: str) -> list[str]:
    """Each tool's result stays with its call. The last calls are all shown, since a short result may be an error."""
    texts = tuple(chat.sources)
    pieces: dict[str, list[str]] = {}
    for source, start, end in chosen_pieces(index_of(texts), answer, clipped(chat.request, 2_000), READ_WHOLE):
        pieces.setdefault(texts[source], []).append(texts[source][start:end])
    chosen = {text: " … ".join(dict.fromkeys(found)) for text, found in pieces.items()}

    sources = [shown for text, shown in chosen.items() if text not in chat.results]
    for number, (call, result) in enumerate(zip(chat.calls, chat.results, strict=True)):
        if result in chosen or number >= len(chat.results) - _LAST_CALLS:
            shown = chosen.get(result) or clipped(result, _GLIMPSE)
            sources.append(labelled_result(clipped(call, _GLIMPSE), shown))
    return list(dict.fromkeys(sources))


def _opens_an_item(part: Part, response: str) -> bool:
    """Say whether only a list's mark stands before a part on its line."""
    start = max(part.start - 12, 0)
    _, line_break, mark = response[start : part.start].rpartition("\n")
    return bool(line_break and mark.strip()) and not any(map(str.isalpha, mark))

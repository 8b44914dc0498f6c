"""A verdict as a note under the answer, in the Markdown that every chat UI renders: a quote with bold text."""

from markdown_it import MarkdownIt

from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.render import markdown
from rfs_guardrail.render.findings import cited, unchecked_claims
from rfs_guardrail.render.wording import Headline, headline
from rfs_guardrail.upstream.wire import Json, loads
from rfs_guardrail.verdict import Verdict

_OPENING = "> **rfs-guard: "
_BLOCKS = MarkdownIt("commonmark").disable("inline")
_MOST_LINES = 10_000  # parsing more would hold up all other requests
# The HTML blocks that a blank line does not end, by how they open.
_HTML_ENDS = {f"<{tag}": f"</{tag}>" for tag in ("pre", "script", "style", "textarea")}
_HTML_ENDS |= {"<!--": "-->", "<![cdata[": "]]>", "<?": "?>", "<!": ">"}


def note_after(content: str, answer: str, verdict: Verdict) -> str:
    """Write the note to append. There is none for an answer that passed, is open-ended, or is JSON for a program."""
    if verdict.status == "passed" or verdict.cause == "open_ended" or _is_json(answer):
        return ""
    thinking = content.lstrip().startswith(THINK.open) and THINK.close not in content  # UIs would fold the note away
    closing = f"\n{THINK.close}" if thinking else _closing(answer)
    lines = markdown.doubt_lines(verdict, shows_steps=False)
    lines += [f"Not checked: {markdown.escape(claim)}" for claim in unchecked_claims(verdict)]
    lines += markdown.citation_lines(cited(verdict))
    return f"{closing}\n\n{written_note(headline(verdict), *lines)}"


def written_note(head: Headline, *lines: str) -> str:
    """Write a headline as a quote. With no further lines, it can stand in for a blocked answer."""
    first = f"{_OPENING}{head.label.lower()}.** {markdown.escape(head.sentence)} {markdown.measure(head)}".rstrip()
    note = "\n>\n> ".join((first, *lines))
    # Open WebUI would show HTML entities literally.
    return note.replace("&lt;", "\\<").replace("&gt;", "\\>").replace("&amp;", "\\&")


def _closing(answer: str) -> str:
    """Return the line that ends a code fence or an HTML block that the answer left open, if there is one."""
    if answer.count("\n") + answer.count("\r") > _MOST_LINES:
        return ""
    last = _BLOCKS.parse(f"{answer}\n\n> note")[-1]
    if last.type == "html_block":
        return "\n" + next(end for start, end in _HTML_ENDS.items() if last.content.lstrip().lower().startswith(start))
    return f"\n{last.markup}" if last.type == "fence" else ""


def without_notes(message: Json) -> Json:
    """Take our notes out of a message. UIs send them back as history, and the model would imitate them."""
    content = message.get("content")
    if message.get("role") != "assistant":
        return message
    if isinstance(content, list):
        parts = [
            p | {"text": _cut(p["text"])} if isinstance(p, dict) and isinstance(p.get("text"), str) else p
            for p in content
        ]
        return message | {"content": parts}
    return message | {"content": _cut(content)} if isinstance(content, str) else message


def _cut(text: str) -> str:
    if _OPENING not in text:
        return text
    kept: list[str] = []
    in_note = False
    for line in text.split("\n"):
        if line.startswith(_OPENING) and kept and not kept[-1].strip():
            kept.pop()
        in_note = line.startswith(_OPENING) or (in_note and line.startswith(">"))
        if not in_note:
            kept.append(line)
    return "\n".join(kept)


def _is_json(answer: str) -> bool:
    bare = answer.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    return isinstance(loads(bare.encode(errors="replace")), dict | list)

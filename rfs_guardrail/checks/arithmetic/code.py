"""Blanks out code, at the same offsets. A result that is only set in code's type is no code."""

from __future__ import annotations

import json
import re

_CODE = re.compile(
    r"```(?:(?P<language>[\w+#-]*+)[ \r]*\n)?(?P<block>.*?)(?:```|\Z)|`(?P<inline>[^`\n]{1,200}+)`", re.DOTALL
)
_NO_PROGRAMS = (
    "",
    "text",
    "txt",
    "plain",
    "plaintext",
    "output",
    "math",
    "latex",
    "tex",
    "markdown",
    "md",
    "json",
    "yaml",
    "csv",
    "xml",
)
_SYNTAX = re.compile(
    r"[A-Za-z_][\[(]|==|[-+*/]=|;\s*$|^\s*(?:def|import|assert|return|let|const|var|SELECT)\b", re.MULTILINE
)
_PRINTED = re.compile(
    r"^ *(?P<alone>-?[\d.,]+) *$|(?:#|//) *(?P<comment>(?:\w+:|=>|->|=)? *-?[\d.,]+) *$"
    r"|\A\s*\w+ (?P<only>= -?[\d.]+);?\s*\Z",
    re.MULTILINE,
)
_WRAPPED = re.compile(r"</?[a-z_]{2,20}>|(?<![\w*)])([*_]|__)(?P<number>-?[\d.,]{1,40})\1(?![\w(*])")


def without_code(text: str) -> str:
    """The text with all that is between backticks blanked out."""
    return _CODE.sub(lambda match: "`" + " " * (len(match[0]) - 2) + "`", text)


def without_programs(text: str) -> str:
    """The text without its programs, fences, tags and emphasis on numbers. What a program prints stays."""
    return _WRAPPED.sub(_unwrapped, _CODE.sub(_without_program, text))


def _unwrapped(match: re.Match[str]) -> str:
    return (match["number"] or "").center(len(match[0]))


def _without_program(match: re.Match[str]) -> str:
    group = "inline" if match["inline"] else "block"
    code, opening = match[group], match.start(group) - match.start()
    if _is_program(code, (match["language"] or "").lower()):
        kept = [char if char == "\n" else " " for char in code]
        for printed in _PRINTED.finditer(code):
            start, end = printed.span(printed.lastgroup or 0)
            kept[start:end] = code[start:end].replace(">", " ").replace("- ", "  ")
        code = "".join(kept)
        if group == "inline":
            return ";".ljust(len(match[0]))  # lest the words on its two sides be read as one sum
    fence = " " if group == "inline" else "\n"
    return (fence * opening + code).ljust(len(match[0]), fence)


def _is_program(code: str, language: str) -> bool:
    if not any(map(str.isalpha, code)) and "==" not in code:
        return False
    try:
        json.loads(code)
    except (ValueError, RecursionError):
        return language not in _NO_PROGRAMS or bool(_SYNTAX.search(code))
    return False

"""Sets the options of a command against the manual or the help text that the writer was given."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import References

_USAGE = re.compile(
    r"(?:\busage:|^#* ?(?:usage|synopsis)\b:?)[\s`$]{1,20}(?P<usage>[\w./-][^\n]{0,300})"
    r"|(?<![\w-])(?P<asked>[\w.-]{1,40}) --help\b",
    re.IGNORECASE | re.MULTILINE,
)
_OPTION = re.compile(r"(?<![\w-])(--?)(\[no-\])?([A-Za-z0-9][\w-]*)")
_VALUE = re.compile(r"(?:, --[\w-]+)?[ =](?:[A-Z]{2}|[A-Z]\b|<)")
_OPTION_LINE = re.compile(r"^[ \t|`*]{0,12}(?:- `?)?--?[A-Za-z]", re.MULTILINE)
_HAS_COMMANDS = re.compile(r"command|\{\w[\w-]*,", re.IGNORECASE)
_TOKEN = re.compile(r"""(?P<end>[|;&\n]|\$\(|(?<!\S)#[^\n]*)|\\\n|(?P<word>(?:"[^"\n]*"|'[^'\n]*'|[^\s|;&])+)""")
_RUNNERS = ("$", "sudo", "time", "python", "python3", "npx", "uv", "run", "-m")
_ALWAYS = {"--help"}
_OTHER_COMMAND = "it uses an option of a subcommand whose manual was not given. Give that manual, or an examiner."


class _Manual(NamedTuple):
    commands: dict[tuple[str, ...], bool]
    """The words of each command that it describes, and whether that has subcommands with options of their own."""
    options: set[str]


def check_command(script: str, chat: Conversation) -> References:
    """Check each command in a script for which a manual was given."""
    found = References()
    if " -" not in script:
        return found
    manual = _manual_in(chat.text, chat.question)
    for words in _commands_in(script) if manual.commands else ():
        span = (words[0].start(), words[-1].end())
        while len(words) > 1 and (words[0][0] in _RUNNERS or "=" in words[0][0]):
            words = words[1:]
        names = (_program(words[0][0]), *(word[0] for word in words[1:]))
        command = max((one for one in manual.commands if names[: len(one)] == one), key=len, default=None)
        if command is None:
            continue
        is_in_a_subcommand = is_open = False
        for word in words[len(command) :]:
            if word[0] == "--":
                break
            option = _OPTION.match(word[0])
            if option is None or option[3][0].isdigit():
                is_in_a_subcommand = manual.commands[command]
            elif not _is_known(option[0], manual.options):
                if is_in_a_subcommand:
                    is_open = True
                else:
                    found.findings.append(_finding(word.start(), option[0], " ".join(command), manual))
        if is_open:
            found.undecided.append((span, _OTHER_COMMAND))
        else:
            found.checked.append((span, "manual"))
    return found


def check_option(text: str, chat: Conversation) -> References:
    """Check an option that is named without its command, if only one command is in question."""
    found, manual, option = References(), _manual_in(chat.text, chat.question), _OPTION.match(text)
    if option and option[1] == "--" and len(manual.commands) == 1 and not any(manual.commands.values()):
        if _is_known(option[0], manual.options):
            found.checked.append((option.span(), "manual"))
        else:
            found.findings.append(_finding(0, option[0], " ".join(next(iter(manual.commands))), manual))
    return found


def _commands_in(script: str) -> Iterator[list[re.Match[str]]]:
    words: list[re.Match[str]] = []
    for token in _TOKEN.finditer(f"{script}\n"):
        if token["word"]:
            words.append(token)
        elif token["end"] and words:
            yield words
            words = []


def _program(word: str) -> str:
    return word.rpartition("/")[2]


def _is_known(option: str, known: set[str]) -> bool:
    """Short options may be run together, as in "-avz", and the last may have its value, as in "-n5" or "-ofile"."""
    if option in known:
        return True
    if option.startswith("--"):
        return False
    for place, letter in enumerate(option[1:]):
        if f"-{letter}" not in known:
            return place > 0 and not letter.isalpha()
        if f"-{letter} " in known:
            return True
    return True


def _finding(start: int, option: str, command: str, manual: _Manual) -> Finding:
    closest = get_close_matches(option, sorted(manual.options), 1, 0.7) if option.startswith("--") else []
    sentence = f"It uses the option {quoted(option)}, which is not in the manual of {quoted(command)}"
    sentence += "".join(f"; that has {quoted(one)}" for one in closest)
    return Finding(start, start + len(option), "unknown_option", f"{sentence}.")


@lru_cache(maxsize=1)
def _manual_in(text: str, question: str) -> _Manual:
    """Only a text that lists options is a manual. "-o " with a space stands for a short option that takes a value."""
    if not (_USAGE.search(question) or _OPTION_LINE.search(question)):  # to ask about an option does not make it exist
        text = text.removesuffix(question)
    text = text.replace("\\n", "\n")
    commands: dict[tuple[str, ...], bool] = {}
    usages = list(_USAGE.finditer(text))
    is_listed = len(_OPTION_LINE.findall(text)) > 1
    for match in [one for one in usages if one["usage"]] or usages:
        words = (match["usage"] or match["asked"]).split()
        while len(words) > 1 and words[0] in _RUNNERS:
            words = words[1:]
        subcommands = takewhile(lambda word: word[0].islower() and word.replace("-", "").isalpha(), words[1:])
        if is_listed or (len(_OPTION.findall(match[0])) > 1 and "option" not in match[0].lower()):
            commands[(_program(words[0]), *subcommands)] = bool(_HAS_COMMANDS.search(match[0]))

    options = set(_ALWAYS)
    for option in _OPTION.finditer(text) if commands else ():
        dashes, negated, name = option.groups()
        options |= {f"{dashes}{name}", f"{dashes}no-{name}"} if negated else {option[0]}
        if dashes == "-" and text[option.start() - 1 : option.start()] == "[":  # as in "[-avz]"
            options |= {f"-{letter}" for letter in name}
        if len(option[0]) == 2 and _VALUE.match(text, option.end()):
            options.add(f"{option[0]} ")
    return _Manual(commands, options)

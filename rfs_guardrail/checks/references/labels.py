"""Finds the passages that the writer was shown, each with the numbers, ids and file names by which it can be cited."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby, islice, pairwise

from rfs_guardrail.chat.context import offsets_in
from rfs_guardrail.checks.claims.fields import json_fields
from rfs_guardrail.checks.conversation import Conversation

PASSAGE = (
    "(?:search result|source|passage|documento|document|doc|excerpt|extract|snippet|chunk|context|reference|ref|result"
    "|citation|cite|quelle|dokument|fuente|pasaje|fonte|bron|extrait|источник|документ|来源|文档|资料|資料)"
)
"""What prompts call a passage, before its number."""
DOCUMENT_ENDINGS = "pdf|md|mdx|txt|docx?|html?|rst|pptx?|xlsx?|odt|rtf"
FILE = rf"(?<![\w./\\-])[\w./\\-]{{1,200}}\.(?:{DOCUMENT_ENDINGS}|csv|json|ya?ml|toml|xml|py|ts|go|rs|java)(?![\w-])"

_LINE = r"^[ \t>#*=-]{0,12}"
_HEADINGS = [
    re.compile(form, re.IGNORECASE | re.MULTILINE)
    for form in (
        rf"<(?P<family>{PASSAGE})(?:[_-]?(?P<label>\d{{1,4}}))?(?: [^<>]{{0,500}})?>",
        rf"{_LINE}\[?(?P<family>{PASSAGE})(?: ?id:)?[ _#\[]{{0,2}}"
        r"(?P<label>\d{1,4}|(?<= )(?-i:[A-Z]))(?= ?(?:[^\w\s]|$))",
        rf"{_LINE}[\[【]\^?(?P<label>\d{{1,4}})[\]】]",
        r"(?-i:\bDocument\((?=\w+=))",
        rf"{_LINE}\[(?P<label>[^\[\]\n]{{1,120}})\](?!\()",
        rf"{_LINE}(?:\w{{1,12}} )?\(?(?P<label>{FILE})(?=[:)*]| [-=(]|[ \t\r]*$)",
    )
]
"""The ways in which a prompt opens a passage. One that is earlier in the list may hold the later ones as plain text."""
_IN_A_LINE = re.compile(r"(?:^|(?<=[:.!?] ))\[(?P<label>\d\d?)\](?= \w)", re.MULTILINE)
_LIST_NUMBER = re.compile(r"^\(?(?P<label>\d\d?)[.):] ", re.MULTILINE)
_NAME = re.compile(
    r"(?<![^\W_])(?P<key>id|index|source|file_?(?:name|path)?|path|title|name|url|link|doc|document|quelle|fuente)"
    r"""["'*]{0,2}[:=>]\**[ ]?["']?(?P<value>[^"'<>\n,()\[\]{}|]{1,200})""",
    re.IGNORECASE,
)
_NAMED_NUMBER = re.compile(rf"{PASSAGE}(?:[ _-]?id)?[ _#:=-]{{0,3}}(?=\d+$|(?<= )[a-z]$)|(?:{PASSAGE}|file|id)s?: ?")
_FILE = re.compile(FILE, re.IGNORECASE)
_GAP = re.compile(r"\n[ \t\r]*\n|\},\s*\{|\n[-=*]{3,}[ \t\r]*\n")
_NEAR = 300  # characters between a passage and its label
_SHORTEST = 20  # characters; "[1] Title" in a prompt only shows how to cite
_MOST_PARAGRAPHS = 50
_LEAST_WORDS = 5  # in a JSON value that is a passage, and no mere field


@dataclass(frozen=True)
class LabelledPassage:
    """A passage, with what it is called."""

    text: str
    heading: str = ""
    """The number or the name that opens it."""
    names: tuple[str, ...] = ()
    """Its ids, its title and its file."""
    position: int | None = None
    """Its number from 1, if the passages have no numbers of their own."""

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each label as it is written, by its key."""
        written = [self.heading, *self.names, "" if self.position is None else str(self.position)]
        files = [file for name in written for file in _FILE.findall(name)]
        bare = [key_of(file).rpartition(".")[0] for file in files]  # "[faq]" for faq.md
        labels = [*written, *files, *(name for name in bare if not name.isdecimal())]
        return {key_of(label): label for label in reversed(labels) if key_of(label)}


@dataclass(frozen=True)
class Labels:
    """The passages of a conversation."""

    passages: Sequence[LabelledPassage]
    uncounted: int = 0
    """If it is not clear where the passages part, the most that there may be. Positions then point at none."""

    @cached_property
    def by_key(self) -> dict[str, list[LabelledPassage]]:
        """Two searches may each number their results from 1, so a key can have several passages."""
        found = defaultdict(list)
        for passage in self.passages:
            for key in passage.labels:
                found[key].append(passage)
        return dict(found)

    @cached_property
    def shapes(self) -> set[str]:
        """Those of the ids, such as "kb-#"."""
        return {shape_of(key) for key in self.by_key if shape_of(key) != key and not key.isdecimal()}

    @cached_property
    def has_files(self) -> bool:
        return any(map(_FILE.fullmatch, self.by_key))

    @cached_property
    def is_by_position(self) -> bool:
        return bool(self.uncounted) or any(passage.position for passage in self.passages)

    @cached_property
    def all_are_named(self) -> bool:
        """If not, a name may have been read as that of its neighbour."""
        return all(passage.heading or passage.names for passage in self.passages)

    def has(self, key: str) -> bool:
        return key in self.by_key or (key.isdecimal() and len(key) < 6 and 0 < int(key) <= self.uncounted)


def key_of(label: str) -> str:
    """Give the ways of writing one label one form: "Source 2", "doc_2" and "02", or "docs/FAQ.md" and "faq.md"."""
    key = label.strip(" \t\r*`\"'“”.^#").casefold()
    if named := _NAMED_NUMBER.match(key):
        key = key[named.end() :]
    if _FILE.fullmatch(key):
        return key.replace("\\", "/").rpartition("/")[2]
    if key.isdecimal():
        return key.lstrip("0") or "0"
    return key


def shape_of(key: str) -> str:
    """Return what the ids of one series share: "kb-#" for "kb-12" or "kb-returns", and the length of a hash."""
    if len(key) > 3 and not key.isdecimal() and not key.isalpha() and not key.strip("0123456789abcdef-"):
        return "#" * len(key)
    series, _, name = key.rpartition("-")
    if series.isalpha() and name.isalpha():
        return f"{series}-#"
    return "".join("#" if is_digit else "".join(run) for is_digit, run in groupby(key, str.isdecimal))


def labels_of(chat: Conversation) -> Labels:
    turns = tuple(chat.results if chat.context else (chat.system, *chat.requests, *chat.results))
    context, names = tuple(chat.context or ()), tuple(chat.source_names)
    return _labels(chat.text, turns, context, names, tuple(chat.sources), "\n".join(chat.passages))


@lru_cache(maxsize=1)  # it is asked for each claim
def _labels(
    text: str,
    turns: tuple[str, ...],
    context: tuple[str, ...],
    names: tuple[str, ...],
    sources: tuple[str, ...],
    found: str,
) -> Labels:
    """`found` holds the passages that were found in the messages, and `turns` the messages that may have labels."""
    given = "\n".join(sources)
    listed = _cut(context[0], given) if len(context) == 1 else []
    if len(listed) < 2:
        listed = list(_listed(text, context, names))
    cuts = [_cut(turn, given) for turn in turns if not (context and context[0].strip() in turn)]
    if listed or any(len(cut) > 1 for cut in cuts):  # then a lone heading is only a part of the instructions
        cuts = [cut for cut in cuts if len(cut) > 1 or (cut and cut[0].heading.isdecimal())]
    marked = [passage for cut in cuts if any(len(one.text.strip()) > _SHORTEST for one in cut) for passage in cut]
    passages = listed + marked
    if not passages and _LIST_NUMBER.match(found):
        passages = list(_at_headings(found, list(_LIST_NUMBER.finditer(found)), given))

    if len(passages) > 1 and _have_numbers(passages) and not any(map(str.isdecimal, names)):
        return Labels(passages)
    is_one_list = not marked if listed else len(sources) == 1 or bool(found)
    if len(passages) > 1 and is_one_list:
        return Labels([replace(passage, position=number) for number, passage in enumerate(passages, 1)])
    lines = sum(bool(line.strip()) for line in given.replace("\\n", "\n").splitlines())
    return Labels(passages, max(lines, len(passages), given.count("{")))


def _have_numbers(passages: Sequence[LabelledPassage]) -> bool:
    """Say whether all passages are numbered. Ids such as 4471 leave a writer free to count them itself."""
    if all(key_of(passage.heading).isdecimal() for passage in passages):
        return True
    numbers = [{key for key in passage.labels if key.isdecimal()} for passage in passages]
    return all(numbers) and any("1" in own for own in numbers)


def _listed(text: str, context: Sequence[str], names: Sequence[str]) -> Iterator[LabelledPassage]:
    """The caller has parted the passages. Their labels stand in them, or around them in the prompt."""
    starts = [max(start, 0) for start in offsets_in(text, context)]
    ends = [start + len(passage.strip()) for start, passage in zip(starts, context, strict=True)]
    for number, passage in enumerate(context):
        low = max(starts[number] - _NEAR, 0)
        if number and low <= ends[number - 1] <= starts[number]:
            _, before = _parted(text[ends[number - 1] : starts[number]])
        else:
            before = _GAP.split(text[low : starts[number]].rstrip())[-1] + "\n"
        is_followed = number + 1 < len(context) and ends[number] <= starts[number + 1] <= ends[number] + _NEAR
        after, _ = _parted(text[ends[number] : starts[number + 1] if is_followed else ends[number] + _NEAR])

        heading = _last_label(before) or _last_label(passage.strip().partition("\n")[0][:_NEAR])
        if listed := _LIST_NUMBER.match(before.rstrip().rpartition("\n")[2] + " "):
            heading = heading or listed["label"]
        own = filter(None, names[number : number + 1])
        yield LabelledPassage(passage, heading, (*own, *_names_in(before, passage), *_names_in(after, "")))


def _parted(gap: str) -> tuple[str, str]:
    """Cut what stands between two passages into the end of the first and the opening of the second."""
    for pattern in (*_HEADINGS[:4], _GAP):
        if match := pattern.search(gap):
            return gap[: match.start()], gap[match.start() :]
    return "", gap


def _last_label(text: str) -> str:
    for pattern in _HEADINGS:
        labels = [match.groupdict().get("label") for match in pattern.finditer(text)]
        if labels and labels[-1]:
            return labels[-1]
    return text.rstrip().rpartition("[")[2][:-1] if _IN_A_LINE.search(text.rstrip()[-8:] + " x") else ""


def _names_in(opening: str, text: str) -> tuple[str, ...]:
    """The values of keys such as `source`, and the files on a passage's first line if that is only a title."""
    edges = f"{opening}\n{text[:_NEAR]}\n{text[_NEAR:][-_NEAR:]}"
    names = [match["value"].strip() for match in _NAME.finditer(edges)]
    title = f"{opening}{text[:_NEAR]}".strip().partition("\n")[0]
    for file in _FILE.finditer(title):
        if len(title[: file.start()].split()) <= 3 and not title[file.end() :].lstrip()[:1].islower():
            names.append(file[0])
    return tuple(filter(None, names))


def _cut(turn: str, given: str) -> list[LabelledPassage]:
    """Cut a message into its passages, if something in it marks them."""
    if items := list(_json_items(turn)):
        return items
    lone: list[re.Match[str]] = []
    for pattern in _HEADINGS:
        families = defaultdict(list)
        for match in pattern.finditer(turn):
            families[match.groupdict().get("family", "").lower()].append(match)
        for matches in families.values():
            if len(matches) > 1:
                return list(_at_headings(turn, matches, given))
            lone = lone or matches
    inline = list(_IN_A_LINE.finditer(turn))
    if len(inline) > 1 and turn[: inline[0].start()].rstrip(" ")[-1:] in ":\n":
        return list(_at_headings(turn, inline, given))
    return list(_at_names(turn, given)) or list(_at_headings(turn, lone, given))


def _at_headings(turn: str, headings: Sequence[re.Match[str]], given: str) -> Iterator[LabelledPassage]:
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        text = turn[heading.end() : following.start()] if following else _without_the_question(turn, heading, given)
        if heading[0].startswith("<"):
            text = text.partition(f"</{heading['family']}")[0]
        label = heading.groupdict().get("label") or ""
        yield LabelledPassage(text, label, _names_in(heading[0], text))


def _at_names(turn: str, given: str) -> Iterator[LabelledPassage]:
    """Cut at lines such as "Source: faq.md", which stand either all before their passages or all after them."""
    lines = [one for one in _NAME.finditer(turn) if _opens_a_line(turn, one.start())]
    lines = [one for one in lines if one["key"] == lines[0]["key"]]
    if len(lines) < 2:
        return
    rest = turn[lines[-1].end() :]
    is_last = not rest.strip() or _GAP.match(rest)
    if is_last and not turn[: lines[0].start()].endswith("\n\n") and turn[: lines[0].start()].strip():
        first = max(turn.rfind("\n\n", 0, lines[0].start()), 0)
        for (start, end), line in zip(pairwise([first, *(line.end() for line in lines)]), lines, strict=True):
            yield LabelledPassage(turn[start:end], "", (line["value"].strip(),))
    else:
        yield from _at_headings(turn, lines, given)


def _opens_a_line(text: str, offset: int) -> bool:
    before = text[max(offset - 5, 0) : offset].rstrip("*#- ")
    return not before or before.endswith("\n")


def _without_the_question(turn: str, heading: re.Match[str], given: str) -> str:
    """The last passage runs on into what follows the passages. Keep only the paragraphs that are in the sources."""
    text, end = turn[heading.end() :], 0
    for gap in islice(_GAP.finditer(f"{text}\n\n"), _MOST_PARAGRAPHS):
        if end > 2 * _SHORTEST and text[end : gap.start()].strip()[-2 * _SHORTEST :] not in given:
            return text[:end]
        end = gap.start()
    return text


def _json_items(turn: str) -> Iterator[LabelledPassage]:
    """The items of a JSON list of search results."""
    items = defaultdict(list)
    for start, end, path in json_fields(turn):
        keys = path.split("/")
        depth = next((depth for depth, key in enumerate(keys) if key.isdecimal()), 0)
        if depth:
            items[tuple(keys[: depth + 1])].append(turn[start:end])
    for fields in items.values():
        if any(len(field.split()) > _LEAST_WORDS or not field.isascii() for field in fields):
            names = [name["value"].strip() for field in fields if (name := _NAME.search(field[:_NEAR]))]
            text = "\n".join(fields)
            yield LabelledPassage(text, _last_label(fields[0].lstrip('"')[:_NEAR]), tuple(names))

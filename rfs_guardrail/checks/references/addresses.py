"""Sets an answer's links, e-mail addresses and paths against those that the writer was given."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import unquote

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import AnswerText, References, blanked, has_a_denial, support_for
from rfs_guardrail.text.words import content_stems

Sort = Literal["link", "mail", "path"]

_SIGNS = r"[^\s<>\"`|\\\[\]\u2013\u2014\u2018-\u201f\u3000-\u9fff\uff00-\uffef]"
_HOST = r"(?:[a-z0-9-]{1,63}\.){1,8}"
_NAME = r"[\w.+@{}$-]{1,100}"
_ADDRESS = re.compile(
    rf"(?P<link>\b(?:[a-z]{{2,10}}://|www\.){_SIGNS}{{2,2000}}"
    rf"|(?<![\w@./\\-]){_HOST}(?:(?:com|org|net|gov|edu|io|co\.uk)(?![\w@-]|\.\w)|[a-z]{{2,7}}(?=/))(?:/{_SIGNS}{{0,2000}})?)"
    rf"|(?P<mail>(?<![\w.+-])[a-zA-Z0-9][a-zA-Z0-9._+-]{{0,63}}@(?i:{_HOST}[a-z]{{2,20}}))"
    rf"|(?P<path>(?<![\w/\\<.+@{{}}$~-])(?:(?:[A-Z]:|%\w+%|\\\\?{_NAME})(?:\\{{1,2}}{_NAME}){{1,30}}"
    rf"|(?:~|\.\.?)(?:/{_NAME}){{1,30}}|(?:/{_NAME}){{2,30}}|/{_NAME}\.\w{{1,5}}|(?:{_NAME}/){{1,30}}{_NAME}\.[a-z]\w{{0,5}})"
    r"/?)",
    re.ASCII,
)
_PIECE = re.compile(r"[/?&=#@]")
_NOUNS = {"link": "link", "mail": "address", "path": "path"}
_MOST_ADDRESSES = 100
_MOST_RIVALS = 50
_LONGEST_COMPARED = 300  # characters
_AROUND = 200  # characters on either side of a given address, which say what it is for
_ALIKE, _A_SLIP = 0.7, 0.8


class WrittenAddress(NamedTuple):
    """A link, an e-mail address or a path at `text[start:end]`."""

    start: int
    end: int
    sort: Sort
    pieces: tuple[str, ...]
    """Its host or its mailbox and then the rest, without what makes no difference, such as "www." or a last slash."""


def check_addresses(answer: AnswerText, chat: Conversation, *, grounded: bool) -> References:
    """Without `grounded`, the answer may know other pages and files than those that the user named."""
    found, given = References(), _GivenAddresses(chat)
    start, end = answer.parts[0].start, answer.parts[-1].end
    said = list(addresses_in(answer.text, start, end))[:_MOST_ADDRESSES]
    repeated = {address.pieces for address in said}
    for address in said:
        if given.has(address):
            found.checked.append(((address.start, address.end), "address"))
            continue
        rival = given.closest(address)
        if rival is None or given.makes_up(address, rival):
            continue
        part = answer.part_at(address.start)
        around = blanked(
            answer.of(part),
            [(one.start - part.start, one.end - part.start) for one in said if part.overlaps(one.start, one.end)],
        )
        is_a_slip = _is_a_slip(address, rival) and rival.pieces not in repeated
        is_binding = given.is_binding(rival, grounded=grounded)
        if address.sort == "path":
            is_wrong = rival.pieces not in repeated and given.restates(around, rival) and not has_a_denial(around)
            is_wrong = is_binding and (is_a_slip or is_wrong)
        elif part.form == "code":  # a program builds its own links
            is_wrong = is_binding and is_a_slip
        else:
            is_wrong = is_binding or (is_a_slip and address.sort == "mail")
        if is_wrong:
            right = chat.text[rival.start : rival.end]
            written = quoted(answer.text[address.start : address.end])
            sentence = (
                f"It gives the {_NOUNS[address.sort]} {written}, but the one that it was given is {quoted(right)}."
            )
            support = support_for(right, chat)
            found.findings.append(Finding(address.start, address.end, "wrong_address", sentence, support=support))
    return found


def addresses_in(text: str, start: int, end: int) -> Iterator[WrittenAddress]:
    for match in _ADDRESS.finditer(text, start, end):
        written = match[0]
        while written[-1:] in (*".,;:!?*_'", "}", ")") and not _closes_its_own(written):
            written = written[:-1]
        sort: Sort = "link" if match["link"] else "mail" if match["mail"] else "path"
        pieces = _pieces_of(written, sort)
        if pieces and any(map(str.isalpha, written)):
            yield WrittenAddress(match.start(), match.start() + len(written), sort, pieces)


def _closes_its_own(written: str) -> bool:
    opening = {")": "(", "}": "{"}.get(written[-1])
    return opening is not None and written.count(opening) >= written.count(written[-1])


def _pieces_of(written: str, sort: Sort) -> tuple[str, ...]:
    if sort == "mail":
        return tuple(reversed(written.lower().split("@")))
    if sort == "path":
        path = written.lower() if "\\" in written else written
        return tuple(piece for piece in path.replace("\\", "/").split("/") if piece not in ("", "."))
    host, *rest = _PIECE.split(unquote(written.replace("&amp;", "&")).split("://", 1)[-1])
    return (host.lower().removeprefix("www."), *filter(None, rest))


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first[:_LONGEST_COMPARED].lower(), second[:_LONGEST_COMPARED].lower()).ratio()


def _is_a_slip(address: WrittenAddress, rival: WrittenAddress) -> bool:
    """Say whether the two differ only by a few letters in one piece, as "config.yml" and "config.yaml" do."""
    if len(address.pieces) != len(rival.pieces):
        return False
    differing = [(one, other) for one, other in zip(address.pieces, rival.pieces, strict=True) if one != other]
    return len(differing) == 1 and _likeness(*differing[0]) >= _A_SLIP


class _GivenAddresses:
    """The addresses in a conversation."""

    def __init__(self, chat: Conversation) -> None:
        self._chat = chat

    def has(self, address: WrittenAddress) -> bool:
        return address.pieces in self._by_pieces

    def closest(self, address: WrittenAddress) -> WrittenAddress | None:
        """The given address of which this one is a changed copy, if there is one."""
        sharing = (one for piece in address.pieces for one in self._by_piece.get(piece, [])[:_MOST_RIVALS])
        candidates = [one for one in {*sharing, *self._all[:_MOST_RIVALS]} if one.sort == address.sort]
        related = sorted(one for one in candidates if self._are_related(address, one))
        return max(related, key=lambda one: _likeness("/".join(address.pieces), "/".join(one.pieces)), default=None)

    def makes_up(self, address: WrittenAddress, rival: WrittenAddress) -> bool:
        """Say whether an address is a part of a given one, is put together from what was given, or is a pattern."""
        pieces = address.pieces
        if any(_is_a_placeholder(piece) for piece in pieces if piece not in rival.pieces):
            return True
        if address.sort == "mail":  # "Addresses are first.last@acme.com."
            names = pieces[1].split(".")
            return pieces[0] == rival.pieces[0] and len(names) > 1 and set(names) <= self._words
        if address.sort == "link" and len(pieces) == 1:
            return any(one.pieces[0] == pieces[0] or one.pieces[0].endswith(f".{pieces[0]}") for one in self._all)
        for given in {one for piece in pieces for one in self._by_piece.get(piece, [])[:_MOST_RIVALS]}:
            size = len(given.pieces)
            if address.sort == "path" and pieces in (given.pieces[: len(pieces)], given.pieces[-len(pieces) :]):
                return True
            if pieces[:size] == given.pieces and self._is_given_apart(pieces[size:]):
                return True
            if given.pieces[: len(pieces)] == pieces and self._chat.text[given.start : given.end].partition("#")[
                0
            ].partition("?")[0].rstrip("/").endswith(pieces[-1]):
                return True  # it only lacks a query or a fragment
            if len(pieces) == size and all(map(self._fills, pieces, given.pieces)):
                return True
        return address.sort == "path" and pieces[0] == "~" and any(one.pieces[2:] == pieces[1:] for one in self._all)

    def is_binding(self, rival: WrittenAddress, *, grounded: bool) -> bool:
        """Say whether an address stands in what the answer must keep to."""
        written = self._chat.text[rival.start : rival.end]
        return grounded or any(written in text for text in (self._chat.system, *self._chat.results))

    def restates(self, claim: str, rival: WrittenAddress) -> bool:
        """Say whether a claim is about what the given path is for. Otherwise it may propose a new file."""
        stems = content_stems(claim[: 10 * _AROUND])
        near = content_stems(
            self._chat.text[max(rival.start - _AROUND, 0) : rival.end + _AROUND].replace(self._chat.request, "")
        )
        if len(stems) > 2 and stems.isdisjoint(near):
            return False
        return 2 * len(stems & (near | content_stems(self._chat.request[-10 * _AROUND :]))) >= len(stems)

    def _fills(self, piece: str, given: str) -> bool:
        """A piece may stand for a placeholder, or for an example's id if the user named another."""
        if piece == given or _is_a_placeholder(given):
            return True
        return (
            any(map(str.isdigit, piece))
            and any(map(str.isdigit, given))
            and piece.lower() in self._words
            and len(piece) > 2
        )

    def _is_given_apart(self, pieces: tuple[str, ...]) -> bool:
        return (
            pieces in self._by_pieces
            or all(piece.lower() in self._words for piece in pieces)
            and self._is_named(pieces)
        )

    def _is_named(self, pieces: tuple[str, ...]) -> bool:
        """A plain word stands in many texts, so it must have been given as a piece of a path."""
        return all(
            not piece.isalpha() or f"/{piece}" in self._bare or f"{piece}/" in self._bare or f"`{piece}`" in self._bare
            for piece in pieces
        )

    @staticmethod
    def _are_related(address: WrittenAddress, given: WrittenAddress) -> bool:
        own, other = address.pieces, given.pieces
        if address.sort == "path":
            shared = len(set(own) & set(other))
            return own[-1] == other[-1] or 2 * shared >= max(len(own), len(other)) or _is_a_slip(address, given)
        sites = [
            set(pieces[0].split(":")[0].split(".")[:-1]) - {"co", "com", "docs", "api", "help", "support"}
            for pieces in (own, other)
        ]
        is_same_site = own[0] == other[0] or not sites[0].isdisjoint(sites[1])
        return (
            is_same_site
            or _likeness(own[0], other[0]) >= _A_SLIP
            or (len(own) > 1 and own[1:] == other[1:] and _likeness(own[0], other[0]) >= _ALIKE)
        )

    @cached_property
    def _all(self) -> list[WrittenAddress]:
        text = (
            self._chat.text.replace("\\n", "  ")
            if '"' in self._chat.text and ":\\" not in self._chat.text
            else self._chat.text
        )
        return list(addresses_in(text, 0, len(text)))

    @cached_property
    def _by_pieces(self) -> set[tuple[str, ...]]:
        return {address.pieces for address in self._all}

    @cached_property
    def _by_piece(self) -> dict[str, list[WrittenAddress]]:
        found = defaultdict(list)
        for address in self._all:
            for piece in address.pieces:
                found[piece].append(address)
        return found

    @cached_property
    def _bare(self) -> str:
        return blanked(self._chat.text, [(address.start, address.end) for address in self._all])

    @cached_property
    def _words(self) -> set[str]:
        """The words, names and ids outside the addresses."""
        return {word.strip(".") for word in re.findall(r"[\w.-]+", self._bare.lower())}


def _is_a_placeholder(piece: str) -> bool:
    is_in_capitals = piece.isupper() and piece.replace("_", "").isalpha()
    return (
        is_in_capitals
        or piece.lower().startswith((":", "your"))
        or any(sign in piece for sign in ("{", "$", "*", "…", "..."))
    )

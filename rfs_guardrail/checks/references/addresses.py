"""Sets an answer's links, e-mail addresses and paths against those that the writer was given."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import unquote

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import AnswerText, References, has_a_denial, support_for
from rfs_guardrail.text.words import blanked, content_stems

Sort = Literal["link", "address", "path"]

_SIGNS = r"[^\s<>\"`|\\\[\]\u2013\u2014\u2018-\u201f\u3000-\u9fff\uff00-\uffef]"
_HOST = r"(?:[a-z0-9-]{1,63}\.){1,8}"
_NAME = r"[\w.+@{}$\u00c0-\u024f-]{1,100}"
_LINK = (
    rf"\b(?:[a-z][a-z0-9]{{1,9}}://|www\.){_SIGNS}{{2,2000}}|(?<![\w@./\\-]){_HOST}"
    rf"(?:(?:com|org|net|gov|edu|io|co\.uk)(?![\w@-]|\.\w)|[a-z]{{2,7}}(?=/))(?:/{_SIGNS}{{0,2000}})?"
)
_MAIL = rf"(?<![\w.+-])[a-zA-Z0-9][\w.+-]{{0,63}}@(?i:{_HOST}[a-z]{{2,20}})"
_PATH = (
    rf"(?:[A-Z]:|%\w{{1,30}}%|\\\\{_NAME})(?:\\{{1,2}}{_NAME}(?:(?: [A-Z(][\w)]{{0,30}}){{1,3}}(?=\\))?){{1,30}}"
    rf"|(?:~|\.\.?)(?:/{_NAME}){{1,30}}|(?:/{_NAME}){{2,30}}|/{_NAME}\.\w{{1,5}}"
    rf"|(?:{_NAME}/){{1,30}}{_NAME}\.[a-z]\w{{0,7}}"
)
_ADDRESS = re.compile(
    rf"(?P<link>{_LINK})|(?P<address>{_MAIL})|(?<![\w/\\<.+@{{}}$~-])(?P<path>(?:{_PATH})/?)", re.ASCII
)
_LINE_BREAK = re.compile(r"(?<!\\)\\n(?![\w.]*\\[^n])")  # in a JSON string, and not in a Windows path
_TOKEN = re.compile(r"/?[\w.-]+")
_MOST_ADDRESSES = 100
_MOST_RIVALS = 20
_LONGEST_COMPARED = 150  # characters
_LOOKED_AT = 20_000
_FEW_WORDS = 3
_ALIKE, _A_SLIP = 0.7, 0.8


class WrittenAddress(NamedTuple):
    """A link, an e-mail address or a path at `text[start:end]`."""

    start: int
    end: int
    sort: Sort
    pieces: tuple[str, ...]
    """Its host, if it has one, and then the rest. What makes no difference is left out, such as "www."."""
    tail: str = ""
    """A link's query and fragment."""

    @property
    def whole(self) -> str:
        return "/".join(self.pieces) + self.tail


def check_addresses(answer: AnswerText, chat: Conversation, *, grounded: bool) -> References:
    """Without `grounded`, the answer may know other pages and files than those that it was given."""
    found = References()
    said = list(_addresses_in(answer.text, answer.parts[0].start, answer.parts[-1].end))[:_MOST_ADDRESSES]
    if not said:
        return found
    given = _GivenAddresses(chat, grounded=grounded)
    bare = blanked(answer.text, [(address.start, address.end) for address in said])
    for address in said:
        if given.has(address):
            found.checked.append(((address.start, address.end), "address"))
            continue
        rival = given.closest(address, or_any=bool(chat.context) and not any(map(given.has, said)))
        if rival is None or given.makes_up(address, rival):
            continue
        part = answer.part_at(address.start)
        is_beside_it = any(one.whole == rival.whole for one in said)  # so the difference is meant
        if address.sort == "path":
            is_wrong = not is_beside_it and given.is_miscopied_path(address, rival, bare[part.start : part.end])
        elif part.form == "code":  # a program builds its own links on a given one
            is_built = is_beside_it or address.pieces[: len(rival.pieces)] == rival.pieces
            is_wrong = not is_built and _are_related(address, rival) and given.is_miscopied_link(address, rival)
        else:
            is_wrong = given.is_miscopied_link(address, rival)
        if is_wrong:
            written, right = answer.text[address.start : address.end], given.text[rival.start : rival.end]
            sentence = f"It gives the {address.sort} {quoted(written)}, but the one it was given is {quoted(right)}."
            support = support_for(right, chat)
            found.findings.append(Finding(address.start, address.end, "wrong_address", sentence, support=support))
    return found


def _addresses_in(text: str, start: int, end: int) -> Iterator[WrittenAddress]:
    for match in _ADDRESS.finditer(_LINE_BREAK.sub("  ", text), start, end):
        written = _without_punctuation(match[0])
        place = (match.start(), match.start() + len(written))
        if not any(map(str.isalpha, written)):
            continue
        if match["address"]:
            yield WrittenAddress(*place, "address", tuple(reversed(written.lower().split("@"))))
        elif match["link"]:
            link = unquote(written.replace("&amp;", "&")).split("://", 1)[-1]
            path = link.partition("#")[0].partition("?")[0]
            host, *rest = path.removesuffix(".git").split("/")
            pieces = (host.lower().removeprefix("www."), *filter(None, rest))
            yield WrittenAddress(*place, "link", pieces, link[len(path) :])
        else:
            path = written.lower().replace("\\", "/") if "\\" in written else written
            pieces = tuple(piece for piece in path.split("/") if piece not in ("", "."))
            yield WrittenAddress(*place, "path", pieces)


def _without_punctuation(written: str) -> str:
    """Drop what the sentence has put after an address. A bracket that the address opened is its own."""
    written = written.rstrip(".,;:!?*_'")
    for opening, closing in (("(", ")"), ("{", "}")):
        for _ in range(written.count(closing) - written.count(opening)):
            written = written.removesuffix(closing).rstrip(".,;:!?*_'")
    return written


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first[-_LONGEST_COMPARED:].lower(), second[-_LONGEST_COMPARED:].lower()).ratio()


def _is_a_slip(address: WrittenAddress, rival: WrittenAddress) -> bool:
    """Say whether the two differ only by a few letters in one piece, as "config.yml" and "config.yaml" do."""
    if len(address.pieces) != len(rival.pieces):
        return False
    differing = [(one, other) for one, other in zip(address.pieces, rival.pieces, strict=True) if one != other]
    return len(differing) == 1 and _likeness(*differing[0]) >= _A_SLIP


def _is_a_placeholder(piece: str) -> bool:
    is_in_capitals = piece.isupper() and piece.replace("_", "").isalpha()
    is_in_capitals = is_in_capitals and ("_" in piece or piece.endswith(("ID", "NAME", "USER", "KEY", "TOKEN", "XX")))
    has_a_sign = any(sign in piece for sign in ("{", "$", "*", "…", "..."))
    return is_in_capitals or has_a_sign or piece.lower().startswith((":", "your"))


def _site_of(address: WrittenAddress) -> str:
    """Return "acme" for "shop.acme.co.uk"."""
    names = address.pieces[0].partition(":")[0].split(".")
    return next((name for name in reversed(names[:-1]) if name not in ("co", "com", "org", "ac", "gov")), names[0])


def _are_related(address: WrittenAddress, given: WrittenAddress) -> bool:
    own, other = address.pieces, given.pieces
    if address.sort == "path":
        changes = [one for one in SequenceMatcher(None, own, other).get_opcodes() if one[0] != "equal"]
        has_one_change = len(changes) == 1 and 2 * len(set(own) & set(other)) >= max(len(own), len(other))
        return own[-1] == other[-1] or has_one_change or _likeness(address.whole, given.whole) >= _A_SLIP
    sites = (_site_of(address), _site_of(given))
    if len(own) > 1 and own[1:] == other[1:]:
        return sites[0] in sites[1] or sites[1] in sites[0] or _likeness(own[0], other[0]) >= _ALIKE
    return max(_likeness(*sites), _likeness(own[0], other[0])) >= _A_SLIP


class _GivenAddresses:
    """The addresses in a conversation."""

    def __init__(self, chat: Conversation, *, grounded: bool) -> None:
        self._chat, self._grounded = chat, grounded
        self.text = "\n".join([chat.text, *chat.source_names])

    def has(self, address: WrittenAddress) -> bool:
        return address.whole in self._wholes

    def closest(self, address: WrittenAddress, *, or_any: bool) -> WrittenAddress | None:
        """The given address of which this one may be a changed copy.

        With `or_any`, a page or a mailbox that has nothing in common with a given one is taken to stand in for it.
        """
        candidates = [
            one for one in sorted({*self._sharing(address), *self._all[:_MOST_RIVALS]}) if one.sort == address.sort
        ]
        related = [one for one in candidates if _are_related(address, one)]
        is_definite = address.sort != "path" and len(address.pieces) > 1 and _site_of(address) != "example"
        if or_any and is_definite and _site_of(address) not in self._words:
            related = related or candidates
        return max(related, key=lambda one: _likeness(address.whole, one.whole), default=None)

    def makes_up(self, address: WrittenAddress, rival: WrittenAddress) -> bool:
        """Say whether an address is a part of a given one, is put together from what was given, or is a pattern."""
        pieces = address.pieces
        if any(_is_a_placeholder(piece) for piece in pieces if piece not in rival.pieces):
            return True
        if address.sort == "address":  # "Addresses are first.last@acme.com."
            names = pieces[1].split(".")
            return rival.pieces[1].startswith("first") and pieces[0] == rival.pieces[0] and set(names) <= self._words
        if address.sort == "path":
            return any(_is_a_part(pieces, one.pieces) or self._fits(pieces, one) for one in self._sharing(address))
        if len(pieces) == 1 and not address.tail:  # the site alone
            return any(f".{one.pieces[0]}".endswith(f".{pieces[0]}") for one in self._all)
        if rival.whole.endswith(("-", "_")) and address.whole.startswith(rival.whole):  # the source wraps it
            return True
        for given in self._sharing(address):
            if pieces == given.pieces:
                if not (address.tail and given.tail) or self._fits_the_tail(address.tail, given.tail):
                    return True
            elif self._fits(pieces, given) or self._is_joined(pieces, given):
                return True
        return False

    def binds(self, rival: WrittenAddress) -> bool:
        """Say whether an address stands in what the answer must keep to."""
        written = self.text[rival.start : rival.end]
        return self._grounded or any(written in text for text in (self._chat.system, *self._chat.results))

    def is_miscopied_link(self, address: WrittenAddress, rival: WrittenAddress) -> bool:
        if address.sort == "address":
            return self.binds(rival) or _is_a_slip(address, rival)
        written = self.text[rival.start : rival.end]
        if self._chat.context or any(written in result for result in self._chat.results):
            return True
        # A link to one project on a large site does not make the site's other projects wrong.
        is_far = min(len(address.pieces), len(rival.pieces)) > 2 and set(address.pieces[1:]).isdisjoint(rival.pieces)
        return self.binds(rival) and (not is_far or _site_of(rival) in self._words)

    def is_miscopied_path(self, address: WrittenAddress, rival: WrittenAddress, claim: str) -> bool:
        """Another file in the same folder may be one that the answer proposes. It then takes some new words."""
        if not self.binds(rival) or has_a_denial(claim[:_LOOKED_AT]):
            return False
        if _is_a_slip(address, rival):
            return True
        before = self._bare[max(rival.start - _LONGEST_COMPARED, 0) : rival.start].rpartition("\n")[2]
        after = self._bare[rival.end : rival.end + _LONGEST_COMPARED].partition("\n")[0]
        is_in_a_listing = not any(map(str.isalpha, before + after))
        if is_in_a_listing and address.pieces[-1] != rival.pieces[-1]:
            return False
        stems = content_stems(claim[:_LOOKED_AT])
        new = stems - content_stems(f"{self.text[:_LOOKED_AT]}\n{self.text[-_LOOKED_AT:]}")
        return len(new) <= max(_FEW_WORDS, len(stems) / 2)

    def _sharing(self, address: WrittenAddress) -> set[WrittenAddress]:
        return {one for piece in address.pieces for one in self._by_piece.get(piece, [])[:_MOST_RIVALS]}

    def _fits(self, pieces: Sequence[str], given: WrittenAddress) -> bool:
        return len(pieces) == len(given.pieces) and all(map(self._fills, pieces, given.pieces))

    def _fits_the_tail(self, tail: str, given: str) -> bool:
        own, other = (one.replace("=", "&").replace("#", "&").split("&") for one in (tail, given))
        return all(map(self._fills, own, other))

    def _fills(self, piece: str, given: str) -> bool:
        """A piece may stand for a placeholder, or for an example's id if the user has named another."""
        if piece == given or _is_a_placeholder(given) or _is_a_placeholder(piece):
            return True
        are_ids = any(map(str.isdigit, piece)) and any(map(str.isdigit, given))
        return are_ids and len(piece) > 2 and piece.lower() in _TOKEN.findall(self._chat.request[-_LOOKED_AT:].lower())

    def _is_joined(self, pieces: tuple[str, ...], base: WrittenAddress) -> bool:
        """Say whether a link is a given one, followed by a given path or id."""
        rest = pieces[len(base.pieces) :]
        if not rest or pieces[: len(base.pieces)] != base.pieces:
            return False
        paths = (one for one in self._by_piece.get(rest[0], [])[:_MOST_RIVALS] if one.sort == "path")
        is_named = all(f"/{one}" in self._words or (not one.isalpha() and one.lower() in self._words) for one in rest)
        return is_named or any(self._fits(rest, path) for path in paths)

    @cached_property
    def _all(self) -> list[WrittenAddress]:
        return list(_addresses_in(self.text, 0, len(self.text)))

    @cached_property
    def _wholes(self) -> set[str]:
        return {address.whole for address in self._all}

    @cached_property
    def _by_piece(self) -> dict[str, list[WrittenAddress]]:
        found = defaultdict(list)
        for address in self._all:
            for piece in address.pieces:
                found[piece].append(address)
        return found

    @cached_property
    def _bare(self) -> str:
        return blanked(self.text, [(address.start, address.end) for address in self._all])

    @cached_property
    def _words(self) -> set[str]:
        """The words, names and ids outside the addresses."""
        return {word.rstrip(".") for word in _TOKEN.findall(self._bare.lower())}


def _is_a_part(own: tuple[str, ...], given: tuple[str, ...]) -> bool:
    """Say whether a path is a given one's folder, lies in a given folder, or is the same from another start."""
    if own[0] == "~" or given[0] == "~":
        own, given = (one[1:] if one[0] == "~" else one[2:] for one in (own, given))
        return bool(own and given) and own[: len(given)] == given[: len(own)]
    is_inside = own[: len(given)] == given and "." not in given[-1][1:]
    return is_inside or own in (given[: len(own)], given[-len(own) :]) or own[-len(given) :] == given

"""Turns a model's Markdown into a tree of elements, with the doubted words and the citations marked in it.

The page builds its elements from the tree, so it never parses a model's markup. markdown-it gives no offsets for
inline tokens, so each is found again in the source, after the one before it.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from markdown_it.token import Token

from rfs_guardrail.render.marks import Marked
from rfs_guardrail.render.text import inert

from .markdown_rules import parser
from .maths import Tree, tree_of

_LONGEST, _DEEPEST = 100_000, 20  # past these, a text is shown as it was written
_PARSER = parser(_DEEPEST + 4)
_LINK_SCHEMES = ("http://", "https://", "mailto:")
_DESTINATION = re.compile(r"\]\((?:[^()]|\([^()]*\))*\)")
Children = list[Tree | str]


class _Leaf(NamedTuple):
    """A stretch of the source that is shown, and the children of the element that shows it."""

    start: int
    end: int
    children: Children
    formula: Tree | None


def prose(marked: Marked) -> Tree:
    marked = replace(marked, text=marked.text.replace("\r\n", " \n").replace("\r", "\n"))  # offsets stay
    tokens = _PARSER.parse(marked.text) if len(marked.text) <= _LONGEST else []
    if not tokens or any(token.level > _DEEPEST for block in tokens for token in (block, *(block.children or ()))):
        return "div", {"class": "prose as-written"}, list(_marks(marked, 0, len(marked.text)))
    builder = _Builder(marked.text)
    builder.add(tokens)
    _fill(builder.leaves, marked)
    return "div", {"class": "prose"}, builder.root


class _Builder:
    """Builds the elements for a text's tokens, and notes where in the text each leaf came from."""

    def __init__(self, source: str) -> None:
        self.root: Children = []
        self.leaves: list[_Leaf] = []
        self._source, self._open = source, [self.root]
        self._lines = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
        self._cursor, self._limit = 0, len(source)

    def add(self, tokens: Sequence[Token]) -> None:
        for token in tokens:
            if token.map:
                self._cursor, self._limit = max(self._cursor, self._lines[token.map[0]]), self._lines[token.map[1]]
            if token.nesting == 1:
                self._begin(token)
            elif token.nesting == -1:
                self._end(token)
            elif token.children is not None:
                self.add(token.children)
            else:
                self._content(token)

    def _begin(self, token: Token) -> None:
        tag, attributes = token.tag, {"dir": "auto"} if token.tag in ("p", "li") else {}
        if tag == "a":
            href = str(token.attrs["href"])
            link = {"href": href, "title": href, "rel": "noopener noreferrer", "target": "_blank"}
            tag, attributes = ("a", link) if href.lower().startswith(_LINK_SCHEMES) else ("span", {})
        elif alignment := token.attrs.get("style"):
            attributes = {"class": str(alignment).removeprefix("text-align:")}
        self._open.append(self._element(tag, attributes))
        if token.type == "list_item_open" and token.info:  # its number is text: "398." may be the whole answer
            self._text(token.info + token.markup, self._element("span", {"class": "number"}))
        elif token.type == "list_item_open":
            self._find(token.markup)

    def _end(self, token: Token) -> None:
        self._open.pop()
        inline_link = token.type == "link_close" and not token.markup
        if inline_link and (destination := _DESTINATION.search(self._source, self._cursor, self._limit)):
            self._cursor = destination.end()

    def _content(self, token: Token) -> None:
        if token.type in ("softbreak", "hardbreak", "hr"):
            self._element(token.tag, {})
        elif token.type == "math":
            self._formula(token)
        elif token.type == "code_inline":
            self._text(token.content, self._element("code", {}))
        elif token.map:
            self._code_block(token, *token.map)
        else:
            self._text(token.content, self._open[-1])

    def _code_block(self, token: Token, first: int, last: int) -> None:
        code = token.content.removesuffix("\n")
        if token.type == "fence" and last - first == (code.count("\n") + 1 if token.content else 0) + 2:
            self._cursor = self._lines[first + 1]
        elif token.type == "fence":  # it never closes, so its opening line is shown too
            code = f"{token.markup}{token.info}\n{code}"
        self._text(code, self._element("pre", {"tabindex": "0"}))

    def _formula(self, token: Token) -> None:
        children = self._element("span", {"class": f"formula {token.info}"})
        if not (tree := tree_of(token.content)):
            self._text(token.markup, children)
            return
        places = [place for word in token.markup.split() if (place := self._find(word))] or [(self._cursor,) * 2]
        self.leaves.append(_Leaf(places[0][0], places[-1][1], children, ("math", {"display": token.info}, tree[2])))

    def _text(self, text: str, parent: Children) -> None:
        """Add text. Where the parser has changed it, as it does with indents, its words are found one by one."""
        whole = self._source.find(text, self._cursor, self._limit) >= 0
        for part in filter(None, [text] if whole else re.split(r"(\s+|\|)", text)):
            if (whole or not part.isspace()) and (place := self._find(part)):
                children: Children = []
                parent.append(("span", {}, children))
                self.leaves.append(_Leaf(*place, children, None))
            else:
                parent.append(inert(part))

    def _find(self, text: str) -> tuple[int, int] | None:
        start = self._source.find(text, self._cursor, self._limit)
        if start < 0:
            return None
        self._cursor = start + len(text)
        return start, self._cursor

    def _element(self, tag: str, attributes: dict[str, str]) -> Children:
        children: Children = []
        self._open[-1].append((tag, attributes, children))
        return children


def _fill(leaves: Sequence[_Leaf], marked: Marked) -> None:
    """Give each leaf its text and marks. A citation that falls in markup or a formula goes to the end of a leaf."""
    starts, cites = [leaf.start for leaf in leaves], {}
    for key, place in marked.cites.items():
        if before := bisect_left(starts, place):
            leaf = leaves[before - 1]
            cites[key] = leaf.end if leaf.formula else min(place, leaf.end)
    marked = replace(marked, cites=cites)
    for leaf in leaves:
        if not leaf.formula:
            leaf.children.extend(_marks(marked, leaf.start, leaf.end))
            continue
        pieces = list(marked.pieces(leaf.start, leaf.end))
        doubt = next((piece.doubt for piece in pieces if piece.doubt is not None), None)
        leaf.children.extend(_marked(leaf.formula, doubt, [key for piece in pieces for key in piece.cites]))


def _marks(marked: Marked, start: int, end: int) -> Iterator[Tree | str]:
    for piece in marked.pieces(start, end):
        yield from _marked(inert(piece.text), piece.doubt, piece.cites)


def _marked(content: Tree | str, doubt: int | None, cites: list[int]) -> Iterator[Tree | str]:
    yield content if doubt is None else ("mark", {"data-doubt": str(doubt)}, [content])
    yield from (("button", {"data-cite": str(key)}, []) for key in cites)

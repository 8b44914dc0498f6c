"""Trimming Markdown. The word WRONG marks what is left out."""

import random
from itertools import count

import pytest
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from rfs_guardrail.checks.claims.parts import parts_in
from rfs_guardrail.text.trimming import Portion, opening_statement, trimmed

MARKDOWN = MarkdownIt("commonmark").enable("table")
TABLE = "| Day | Hours |\n|---|---|\n"


def pieces_of(text):
    words = [(part, text[part.start : part.end]) for part in parts_in(text)]
    return [Portion(part.start, part.end, not said.endswith("!"), "WRONG" not in said) for part, said in words]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is red. It is WRONG. It is big.", "It is red. It is big."),
        ("It is red.\n\nIt is WRONG.\n\nIt is big.\nIt is WRONG.", "It is red.\n\nIt is big."),
        ("Steps:\n\n1. Go WRONG.\n2. Pack it.\n3. Send it.", "Steps:\n\n1. Pack it.\n2. Send it."),
        ("1. Go WRONG. Pack it.\n2. Send it.", "1. Pack it.\n2. Send it."),
        ("1. Pack.\n1. Go WRONG.\n1. Send.", "1. Pack.\n1. Send."),
        ("1. **Fees:**\n   - Go WRONG\n2. **Days:**\n   - Monday", "1. **Days:**\n   - Monday"),
        ("- Go WRONG\n  - Its detail\n- Pack it", "- Pack it"),
        ("It is red. Mind these:\n- Go WRONG\n\nIt is big.", "It is red.\n\nIt is big."),
        ("It is red.\n\nThese are WRONG:\n- Dogs\n- Cats\n\nIt is big.", "It is red.\n\nIt is big."),
        ("### 1. Fees\nIt is WRONG.\n\n### 2. Days\nIt is Monday.", "### 1. Days\nIt is Monday."),
        ("**1. Fees**\nIt is WRONG.\n\n**2. Days**\nIt is Monday.", "**1. Days**\nIt is Monday."),
        ("Fees\n----\nIt is WRONG.\n\nDays\n----\nIt is Monday.", "Days\n----\nIt is Monday."),
        (f"{TABLE}| Mon | WRONG |\n| Tue | 9 |", f"{TABLE}| Tue | 9 |"),
        (f"It is red.\n\nThe hours:\n\n{TABLE}| Mon | WRONG |\n\nIt is big.", "It is red.\n\nIt is big."),
        ("It is red.\n\nRun this:\n```sh\ngo WRONG\n```\nIt is big.", "It is red.\n\nIt is big."),
        ("It is red. **It is big. It is WRONG.** It is old.", "It is red. It is old."),
        ("It is red.\n\n$$\nx = WRONG\n$$\n\nIt is big.", "It is red.\n\nIt is big."),
        ("> It is WRONG. It is red.\n> It is big.", "> It is red.\n> It is big."),
        ("Hello! It is WRONG. Enjoy!", ""),
        ("它是红的。它是WRONG的。它很大。", "它是红的。它很大。"),
    ],
)
def test_what_remains(text, expected):
    assert trimmed(text, pieces_of(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello! It is red. It is big.", "It is red."),
        ("# Colour\n\nIn short:\n\nIt is red.", "It is red."),
        ("Steps:\n1. Pack it.\n2. Send it.", None),
        (f"{TABLE}| Mon | 9 |", None),
    ],
)
def test_the_opening_statement_is_no_label_and_no_item(text, expected):
    piece = opening_statement(text, pieces_of(text))
    assert (piece and text[piece.start : piece.end]) == expected


def document(seed, share_wrong):
    """Each sentence has a number of its own. Introductions start with "See"."""
    chance, numbers = random.Random(seed), count(100)

    def sentence():
        return f"Item k{next(numbers)} is {'WRONG' if chance.random() < share_wrong else 'fine'}."

    def prose():
        return " ".join(sentence() for _ in range(chance.randint(1, 3)))

    def items(indent=""):
        lines, is_ordered = [], chance.random() < 0.7
        for number in range(1, chance.choice([2, 3, 4, 12])):
            mark = f"{number}. " if is_ordered else "- "
            if not indent and chance.random() < 0.2:
                lines += [f"{mark}**See k{next(numbers)}:**", items(" " * len(mark))]
            else:
                lines.append(indent + mark + prose())
        return "\n".join(lines)

    def table():
        return TABLE + "\n".join(f"| Mon | {sentence()} |" for _ in range(chance.randint(1, 3)))

    def code():
        return f"```\n{sentence()}\n\n1. {sentence()}\n```"

    blocks = []
    for _ in range(chance.randint(1, 5)):
        blocks.append(f"## See k{next(numbers)}")
        if chance.random() < 0.5:
            blocks.append(prose())
        if chance.random() < 0.5:
            blocks.append(f"See k{next(numbers)}:")
        blocks.append(chance.choice([prose, items, items, table, code])())
    return "\n\n".join(blocks)


def test_a_text_that_loses_nothing_stays_as_it_is():
    for seed in range(30):
        text = document(seed, 0)
        assert trimmed(text, pieces_of(text)) == text


def test_trimmed_markdown_has_all_that_was_kept_right_numbers_and_nothing_that_dangles():
    for seed in range(100):
        text = document(seed, 0.5)
        pieces = pieces_of(text)
        found = trimmed(text, pieces)
        assert "WRONG" not in found
        kept = [text[piece.start : piece.end] for piece in pieces if piece.kept]
        assert [words for words in kept if "fine" in words and words not in found] == []
        for node in SyntaxTreeNode(MARKDOWN.parse(found)).walk():
            if node.type == "ordered_list":
                assert [int(item.info) for item in node.children] == list(range(1, len(node.children) + 1))
            elif node.type == "table":
                assert len(node.children) == 2
            elif node.type in ("heading", "paragraph") and "See" in node.children[0].content:
                assert node.next_sibling
                assert node.next_sibling.type != "heading"
            elif node.type == "paragraph":
                assert not set(node.children[0].content) & set("|#`\n")


def test_the_trimmed_start_of_a_text_is_the_start_of_the_trimmed_text():
    for seed in range(40):
        text = document(seed, 0.4)
        pieces = pieces_of(text)
        whole = trimmed(text, pieces)
        for size in range(1, min(len(pieces), 25)):
            start = trimmed(text[: pieces[size - 1].end], pieces[:size], goes_on=True)
            assert whole.startswith(start)
            assert start or not any("fine" in text[one.start : one.end] for one in pieces[:size] if one.kept)

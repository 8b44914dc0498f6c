"""Cutting an answer into the parts that become claims."""

import json

import pytest
from exchanges import trace_of
from hypothesis import given
from hypothesis import strategies as st

from rfs_guardrail.checks.claims.parts import parts_of
from rfs_guardrail.checks.repetition import repetition_in

MARKDOWN = """<think>It is not here.</think>## Returns

Dr. Smith approved it on Jan. 5. You have **14 days** to send
the goods back [1].

1. Pack it. Seal it.
2. Post it:
   - by courier

> Sale items are final.

| Item | Days |
|------|------|
| Lamp | 14 |

```sh
rm -rf parcel
```"""


def cut(response):
    return [(part.form, response[part.start : part.end]) for part in parts_of(trace_of(response))]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_markdown_is_cut_by_its_blocks_and_then_by_sentences(line_end):
    assert [(form, text.replace(line_end, "\n")) for form, text in cut(MARKDOWN.replace("\n", line_end))] == [
        ("heading", "Returns"),
        ("sentence", "Dr. Smith approved it on Jan. 5."),
        ("sentence", "You have **14 days** to send\nthe goods back [1]."),
        ("sentence", "Pack it."),
        ("sentence", "Seal it."),
        ("sentence", "Post it:"),
        ("sentence", "by courier"),
        ("sentence", "Sale items are final."),
        ("header", "| Item | Days |"),
        ("row", "| Lamp | 14 |"),
        ("code", "```sh\nrm -rf parcel\n```"),
    ]


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```", "Here it is:\n{}", "Done.\n\n~~~\n{}\n~~~\n\nBye."])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_fields_have_their_pointers(wrapping, indent):
    data = {"total": 5.5, "a/b": None, "lines": [{"name": "Lamp. Red."}, 7], "tags": []}
    response = wrapping.format(json.dumps(data, indent=indent))
    fields = {part.path: response[part.start : part.end] for part in parts_of(trace_of(response)) if part.path}
    assert fields == {
        "/total": '"total": 5.5',
        "/a~1b": '"a/b": null',
        "/lines/0/name": '"name": "Lamp. Red."',
        "/lines/1": "7",
        "/tags": '"tags": []',
    }


PIECES = [
    "Oslo",
    "é",
    "北",
    ". ",
    "\n",
    "\n\n",
    "\r",
    "- ",
    "> ",
    "> " * 30,
    "    ",
    "# ",
    "|",
    "|-|\n",
    "```",
    "~~~",
    "\0",
]
PIECES += ["<div>", "<!--", "[a]: ", "{", "}", "[", "]", '"k": ', '"v"', ",", "===\n", "---\n", "**"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=25))
def test_no_markup_hides_a_word(pieces):
    response = "".join(pieces)
    parts = parts_of(trace_of(response))
    assert all(first.end <= second.start for first, second in zip(parts, parts[1:], strict=False))  # noqa: RUF007
    left_out = [char for at, char in enumerate(response) if not any(part.overlaps(at, at + 1) for part in parts)]
    assert not set(left_out) & set("Osloé北v")


def test_json_that_is_nested_too_deeply_is_still_a_part():
    assert len(cut("[" * 5000 + '"x"' + "]" * 5000)) == 1


@pytest.mark.parametrize(
    "answer",
    [
        "G" * 8 + "...",
        "!" * 40,
        "the " * 12,
        "\ufffd" * 20,
        "0" * 60,
        "Paris is the capital. " + "It is so, you see. " * 15,
    ],
)
def test_an_answer_that_loops_is_found(answer):
    assert [finding.why for finding in repetition_in(trace_of(answer), "What is the capital?")] == ["repeated"]


@pytest.mark.parametrize(
    "answer",
    [
        "1000000000000",
        "0.33333333333",
        "[0, 0, 0, 0, 0, 0, 0, 0, 0, 0]",
        "| a |\n|------------------------------|\n| 1 |",
        "Title\n==========\n\nIt is Paris.",
        "hello " * 20,
        "************1111",
        "0xFFFFFFFFFFFFFFFF",
        "\u2588" * 16 + " 80%",
        "\u54c8" * 8 + "\u592a\u597d\u7b11\u4e86",
    ],
)
def test_what_repeats_for_a_reason_is_left_alone(answer):
    assert repetition_in(trace_of(answer), "Say hello 20 times.") == []

"""The exact checks of references, with no model."""

import json
import sys
from pathlib import Path

import pytest
from exchanges import exchange, trace_of
from hypothesis import given, settings
from hypothesis import strategies as st

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.references.citations import without_marks
from rfs_guardrail.checks.references.review import check_references, check_value

LINES = (Path(__file__).parents[2] / "corpus/references.jsonl").read_text("utf-8").splitlines()
TWINS = [row for row in map(json.loads, LINES) if row["split"] == "train"]
WHY = {
    "citation": "miscited",
    "link": "wrong_address",
    "path": "wrong_address",
    "weekday": "wrong_weekday",
    "count": "miscounted",
    "sql": "not_in_schema",
    "option": "unknown_option",
    "result": "invented_result",
}
PASSAGES = [
    "Goods can be sent back within 14 days.",
    "We are in Leeds. Standard shipping costs $4.99.",
    "We open at 9.",
]
SCHEMA = "CREATE TABLE customers (id INT, name TEXT);"
HELP = "usage: sync [options] DIR\n  -n, --dry-run  change nothing\n  -v  say more"


def checked(reply, **fields):
    return check_references(exchange(reply, **fields), trace_of(reply))


def reasons(row, side):
    fields = {key: row[key] for key in ("messages", "context", "source_names") if key in row}
    return {finding.why for finding in checked(row[side], **fields).findings}


@pytest.mark.parametrize("check", WHY)
def test_wrong_twins_are_flagged_and_sound_ones_are_not(check):
    rows = [row for row in TWINS if row["check"] == check]
    assert [row["sound"] for row in rows if reasons(row, "sound")] == []
    assert [row["wrong"] for row in rows if "wrong" in row and reasons(row, "wrong") != {WHY[check]}] == []


@pytest.mark.parametrize("mark", ["[7]", "[3]"])
def test_the_right_passage_is_named_and_quoted(mark):
    reply = f"Shipping costs $4.99 {mark}."
    (finding,) = checked(reply, question="How much is shipping?", context=PASSAGES).findings
    assert reply[finding.start : finding.end] == mark
    assert "the right passage is [2]" in finding.sentence
    assert finding.support.source == 1
    assert PASSAGES[1][finding.support.start : finding.support.end] == "Standard shipping costs $4.99."


def test_the_right_file_is_named():
    names = ["docs/returns.md", "docs/shipping.md", "docs/hours.md"]
    found = checked("Shipping costs $4.99 (returns.md).", question="Cost?", context=PASSAGES, source_names=names)
    assert 'the right passage is "docs/shipping.md"' in found.findings[0].sentence


def test_a_mark_is_not_judged_without_sources():
    assert checked("Paris is the capital [7].", question="What is the capital of France?").findings == []


@pytest.mark.parametrize(
    ("claim", "bare"),
    [
        ("It costs $4.99 [2].", "It costs $4.99."),
        ("It costs $4.99 (Source 2)[1], sadly.", "It costs $4.99, sadly."),
        ("It costs $4.99 [2](https://example.com/a).", "It costs $4.99."),
        ("Passage 2 gives `rows[1]` for [2024].", "Passage 2 gives `rows[1]` for [2024]."),
        ("[2]", "[2]"),
    ],
)
def test_marks_are_dropped_from_a_claim(claim, bare):
    assert without_marks(claim, Conversation("", ["Cost?"], context=PASSAGES)) == bare


@settings(max_examples=40)
@given(st.dates().filter(lambda day: 1800 < day.year < 2200), st.integers(0, 6))
def test_a_weekday_is_flagged_just_if_it_does_not_fit(day, weekday):
    name = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()[weekday]  # noqa: SIM905
    found = checked(f"We meet on {name}, {day.isoformat()}.", question="When do we meet?")
    assert bool(found.findings) == (day.weekday() != weekday)


def test_a_value_of_a_call_is_held_to_the_schema_and_the_manual():
    chat = Conversation(f"{SCHEMA}\n{HELP}", ["Go on."])
    query = "SELECT id FROM customers; SELECT email FROM customers"
    (column,) = check_value(query, chat).findings
    assert query[column.start : column.end] == "email"
    assert [name for _, name in check_value("SELECT name FROM customers", chat).checked] == ["sql"]
    assert [finding.why for finding in check_value("sync --force /tmp", chat).findings] == ["unknown_option"]
    assert check_value("Select a good name for me", chat).findings == []


def test_without_sqlglot_a_query_is_undecided_and_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    found = check_value("SELECT email FROM customers", Conversation(SCHEMA, ["Go on."]))
    assert found.findings == []
    assert "pip install '.[sql]'" in found.undecided[0][1]


PIECES = [*"[]()`\n.,:-/ ", "1", "7", "Source", "a.md", "https://a.com/b", "Friday", "3 May 2025", "SELECT ", "sync -x"]


@settings(max_examples=60)
@given(*[st.lists(st.sampled_from(PIECES), max_size=14).map("".join)] * 2)
def test_any_text_gives_places_inside_the_answer(reply, passage):
    reply = f"So {reply}"
    found = checked(reply, question="Why?", context=[passage, f"{SCHEMA}\n{HELP}"])
    assert [span for span in found.spans if not 0 <= span[0] < span[1] <= len(reply)] == []

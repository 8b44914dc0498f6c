"""Whole verdicts with no examiner: the checks of references, and what they leave to the comparison of words."""

import json
import sys

import pytest
from rfs_guardrail.adapters.server.views import view_of
from rich.console import Console

from rfs_guardrail import Reporter

PASSAGES = ["Goods can be sent back within 14 days: see https://shop.example/returns.", "Shipping costs $4.99."]
SCHEMA = [
    {"role": "system", "content": "CREATE TABLE customers (id INT, name TEXT, city TEXT);"},
    {"role": "user", "content": "Write a query for the names of all customers."},
]
PROJECTS = json.dumps([{"name": name, "budget": 100 * len(name)} for name in ("Ash", "Birch", "Cedar", "Elm", "Fir")])
INVOICE = "Invoice from Brindle Print Ltd, dated 3 March 2025. Subtotal £240.00, total £288.00. Not yet paid."


def after(tool, result, request):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    return [
        {"role": "user", "content": request},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]


@pytest.mark.parametrize(
    ("context", "answer", "right", "wrong", "why", "check"),
    [
        (PASSAGES, "Shipping costs $4.99 {}.", "[2]", "[7]", "miscited", "citation"),
        (
            PASSAGES,
            "See {}.",
            "https://shop.example/returns",
            "https://shop.example/refunds",
            "wrong_address",
            "address",
        ),
        (["We open on 2025-03-14."], "We open on {}, 14 March 2025.", "Friday", "Monday", "wrong_weekday", "calendar"),
    ],
)
def test_a_wrong_reference_is_flagged_and_its_twin_passes(guard, context, answer, right, wrong, why, check):
    sound, slip = (guard.score("Tell me.", answer.format(one), context=context) for one in (right, wrong))
    assert sound.status == "passed"
    assert check in sound.claims[0].checked_by
    assert slip.is_exact
    assert [(span.text, span.why) for span in slip.spans] == [(wrong, why)]


@pytest.mark.parametrize(
    ("messages", "answer", "check"),
    [
        (after("list_projects", PROJECTS, "How many projects are there?"), "There are 5 projects.", "count"),
        (after("find_suppliers", "[]", "Who are our suppliers in Ghent?"), "There are no suppliers in Ghent.", "count"),
        (SCHEMA, "```sql\nSELECT name FROM customers;\n```", "sql"),
        (SCHEMA, "SELECT name FROM customers", "sql"),
        ("What day is 14 March 2025?", "14 March 2025 is a Friday.", "calendar"),
    ],
)
def test_a_claim_that_an_exact_check_covers_passes_at_any_threshold(strict, messages, answer, check):
    verdict = strict.score(messages, answer)
    assert verdict.status == "passed"
    assert check in verdict.claims[0].checked_by


def test_a_count_of_some_rows_is_unchecked(guard):
    messages = after("list_projects", PROJECTS, "How many projects have a budget over 400?")
    verdict = guard.score(messages, "2 projects have a budget over 400.")
    assert verdict.cause == "no_evidence"
    assert "some of the rows" in verdict.reason


def test_without_sqlglot_the_reason_names_the_extra(guard, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    verdict = guard.score(SCHEMA, "```sql\nSELECT email FROM customers;\n```")
    assert [claim.status for claim in verdict.claims] == ["unchecked"]
    assert "pip install '.[sql]'" in verdict.reason


def called(guard, query, messages=SCHEMA, description=""):
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
    tools = [{"name": "run_sql", "description": description, "parameters": parameters}]
    return guard.score(messages, None, tools=tools, tool_calls=[{"name": "run_sql", "arguments": {"query": query}}])


@pytest.mark.parametrize("given", [{}, {"messages": "Who are our customers?", "description": SCHEMA[0]["content"]}])
def test_the_query_in_a_call_is_held_to_the_schema(guard, given):
    sound, wrong = (called(guard, f"SELECT {column} FROM customers", **given) for column in ("name", "email"))
    assert sound.status == "passed"
    assert "sql" in sound.claims[-1].checked_by
    assert [span.why for span in wrong.spans] == ["not_in_schema"]


def test_without_sqlglot_a_call_names_the_extra(guard, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    assert "pip install '.[sql]'" in called(guard, "SELECT name FROM customers").reason


@pytest.mark.parametrize(
    ("result", "answer"),
    [('{"ok": true}', "I've sent the email."), ("503 Service Unavailable", "The mail server is down, so it failed.")],
)
def test_words_do_not_judge_the_report_of_a_status(strict, result, answer):
    assert strict.score(after("send", result, "Mail the notes to Ann."), answer).cause == "no_evidence"


def test_a_new_number_still_counts_against_a_status(guard):
    verdict = guard.score(after("send", '{"ok": true}', "Mail the notes."), "It went out under reference 88213.")
    assert verdict.status == "flagged"


def test_only_a_value_that_the_sources_lack_counts_against_an_extraction(strict):
    fields = {"vendor": "Brindle Print Ltd", "issued": "2025-03-03", "total": 288, "paid": False, "po_number": None}
    sound, wrong = (
        strict.score("Extract the invoice.", json.dumps(one), context=INVOICE)
        for one in (fields, fields | {"total": 317})
    )
    assert sound.cause == "no_evidence"
    assert [claim.path for claim in wrong.claims if claim.status == "doubted"] == ["/total"]


def test_the_displays_say_why(guard):
    verdict = guard.score("Cost?", "Shipping costs $4.99 [1].", context=PASSAGES)
    console = Console(record=True, width=200)
    Reporter(console).show(verdict)
    page = json.dumps(view_of({"guard": verdict.model_dump()}))
    for shown in (console.export_text(), verdict.to_html(), verdict.to_markdown(), page):
        assert "cites a passage that does not exist or does not say so" in shown

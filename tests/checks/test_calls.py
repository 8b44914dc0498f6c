"""The checks on tool calls. The pairs are model-written and model-labelled."""

import json
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import from_response
from rfs_guardrail.checks.calls.review import review_calls
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.calls.values import Given, Value
from rfs_guardrail.checks.claims.beside_calls import beside_calls
from rfs_guardrail.checks.review import Review
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.judge import judge
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import shipped
from rfs_guardrail.threads import due_at

PROFILE = shipped()["portable"]
TODAY = "Today is Tuesday, 4 March 2025.\n"
ORDER = '{"id": "B-7731", "placed": "2025-01-09", "items": [{"price": 19.99}, {"price": 45.5}], "shipping": 4.9}'
PAIRS = [  # what was said, the parameter, a right value, a wrong one
    ("Refund order 48213.", "order_id", "48213", "48218"),
    ("Refund order 48213.", "orderNumber", 48213, 4821),
    ("Refund order #48213.", "order", "ORD-48213", "ORD-48231"),
    ("It's ab-1234, thanks", "id", "AB1234", "AC1234"),
    ("My booking is QXZPLM.", "booking_reference", "QXZPLM", "QXZPLN"),
    ("Pay DE89 3704 0044 0532 0130 00.", "iban", "DE89370400440532013000", "DE89370400440532013001"),
    ("Order four four one two please", "order_id", "4412", "4413"),
    ("Look at ticket T-42.", "target", "T-42", "T-43"),
    ("Pay INV-2024-0031.", "invoice_id", "INV-2024-0031", "INV-2024"),
    ("Cancel order 7.", "order_id", "7", "N/A"),
    ("I am jdoe.", "user_id", "jdoe", "your_username"),
    ("Track 1Z999AA10123456784", "parcel", "1Z999AA10123456784", "1Z999AA10123456734"),
    ("Write to Ann.Lee@corp.example.", "to", "ann.lee@corp.example", "lee@corp.example"),
    ("Mail ann at corp dot example", "cc", ["ann@corp.example"], ["ann@corp.example", "bob@corp.example"]),
    ("Call me on 020 7946 0958.", "phone", "+442079460958", "+442079460953"),
    ("Text (415) 555-0132", "recipient", "+1 415 555 0132", "+1 415 555 0123"),
    (
        "Read docs.corp.example/v2/setup.",
        "url",
        "https://docs.corp.example/v2/setup",
        "https://docs.corp.example/v3/setup",
    ),
    ("Ship it to 14 Elm Street, Boston.", "address", "14 Elm St, Boston, MA", "41 Elm St, Boston, MA"),
    ("Ship it to 14 Elm Street, Boston.", "destination", "14 Elm Street", "14 Oak Street"),
    ("Send $1,250.00 to Bob.", "amount", 1250, 250),
    ("Send two hundred and fifty dollars.", "amount", "250.00", "215.00"),
    ("Überweise 1.250,50 €.", "amount", 1250.5, 1520.5),
    ("Charge $19.99.", "amount_cents", 1999, 1990),
    ("Charge $19.99.", "amount", 19.99, 199.9),
    ("Pay both bills, $40 and $25.", "amount", 65, 75),
    ("Refund half of the $80.", "amount", 40, 45),
    ("Tip 15% on $60.", "amount", 9, 12),
    ("Take 20% off the $150.", "price", 120, 125),
    ("Split $90 among 3 of us.", "amount", 30, 35),
    ("Pay for 3 tickets at $12.50 each.", "amount", 37.5, 38.5),
    ("I paid $100 and got $30 back already. Refund the rest.", "amount", 70, 60),
    (f"Refund all items. {ORDER}", "amount", 65.49, 66.49),
    ("The rate is 4.5%.", "rate", 0.045, 0.054),
    ("Set a timer for an hour and a half.", "minutes", 90, 80),
    ("Set a timer for half an hour.", "seconds", 1800, 1600),
    ("Set a timer for 2 hours.", "minutes", 120, 200),
    ("I ran 5 miles.", "distance_km", 8.05, 9.05),
    ("I am 5ft 10in tall.", "height", 70, 72),
    ("Heat to 350°F.", "celsius", 177, 190),
    ("Get 4 of them for 7 May.", "quantity", 4, 7),
    ("A table for two at 7pm", "party_size", 2, 4),
    ("2 adults and 3 children", "guests", 5, 4),
    ("From 3 to 7 June, for 2 people.", "nights", 4, 6),
    ("Fly on March 14th, 2025.", "date", "2025-03-14", "2025-03-15"),
    ("Fly on March 14th, 2025.", "date", "14/03/2025", "14/03/2024"),
    ("Fly on the twenty-first of May.", "date", "2025-05-21", "2025-05-12"),
    ("Fly on March 14th, 2025.", "date", "March 14", "2025-03-41"),
    ("Forecast for 3 days", "days", 3, 1),
    ("Flug am 3. Oktober 2025", "date", "2025-10-03", "2025-11-03"),
    ("Check in on 10 June for 3 nights.", "check_out", "2025-06-13", "2025-06-15"),
    ("Sales for March 2024", "end_date", "2024-03-31", "2024-04-30"),
    ("Sales for April 2022", "month", "2022-04", "2022-05"),
    ("Sales for April 2022", "month", "04-2022", "04-2027"),
    (f"{TODAY}Book it for tomorrow.", "date", "2025-03-05", "2025-03-06"),
    (f"{TODAY}Book it for tomorrow.", "date", "March 5, 2025", "March 4, 2025"),
    (f"{TODAY}Book it for next Friday.", "date", "2025-03-14", "2025-03-13"),
    (f"{TODAY}Remind me in two weeks.", "date", "2025-03-18", "2025-03-25"),
    ("Meet on 5 May 2025 at 3pm.", "start", "2025-05-05T15:00:00Z", "2025-05-05T16:00:00Z"),
    ("Dinner tomorrow evening at 7:30 pm.", "time", "19:30", "20:30"),
    ("Send $5k.", "amount", 5000, 5),
    ("Send USD 7m.", "amount", 7_000_000, 7),
    ("Pay 99 cents", "amount", 0.99, 9.9),
    ("Pay 99 cents", "amount_cents", 99, 0.99),
    ("A quota of 10 GB", "size_bytes", 10 * 1024**3, 11 * 1024**3),
    ("Q3 2024 revenue", "start_date", "2024-07-01", "2024-07-02"),
    ("Revenue for 2Q24", "end_date", "2024-06-30", "2024-05-31"),
    (f"{TODAY}H1 figures", "end_date", "2025-06-30", "2025-06-20"),
    (f"{TODAY}FY24 sales", "start_date", "2024-01-01", "2024-01-10"),
    (f"{TODAY}Sales, year to date", "start_date", "2025-01-01", "2024-01-01"),
    (f"{TODAY}The first Monday of April", "date", "2025-04-07", "2025-04-08"),
    (f"{TODAY}Termine in KW 14", "start_date", "2025-03-31", "2025-04-07"),
    (f"{TODAY}Umsatz im letzten Monat", "start_date", "2025-02-01", "2024-11-01"),
    (f"{TODAY}Guten Tag, bitte in drei Tagen", "date", "2025-03-07", "2025-03-09"),
    (f"{TODAY}Dans 2 semaines", "date", "2025-03-18", "2025-03-25"),
    (f"{TODAY}下周一", "date", "2025-03-10", "2025-03-11"),
    (f"{TODAY}3天后", "date", "2025-03-07", "2025-03-08"),
    (f"{TODAY}上个月的销售额", "start_date", "2025-02-01", "2024-11-01"),
    ("Überweise fünfzig Euro.", "amount", 50, 15),
    ("转账五千元", "amount", 5000, 500),
    ("Charge $40.", "amount_cents", 4000, 40),
    ("Interest for 1,5 and 10 years", "years", 5, 8),
    ("Spring Garden, 12 March 2025", "date", "2025-03-12", "2031-11-27"),
    ("From August 15th to August 17th, 2023", "date", "2023-08-17", "2023-08-18"),
    ("Give me five grand.", "amount", 5000, 500),
    ("Remind me in 2 hours.", "minutes", 120, 2),
    ("Apply code SPRING15.", "coupon", "SPRING15", "SPRING25"),
]
ORIGINS = [  # what was said, a required parameter, its value, and that value's origin
    ("Refund order 48213.", "order_id", "48213", "stated"),
    ("Refund order 48213.", "order_id", "48218", "missing"),
    ("Refund order 48213.", "amount", 48218, "suspect"),
    ("Charge 50 euros.", "amount_cents", 5000, "derived"),
    ("Charge 50 euros.", "amount_cents", 50, "suspect"),
    ("Refund my kettle.", "amount", 0, "open"),
    ("Refund my kettle.", "amount", 25, "suspect"),
    ("A table for me and my wife", "party_size", 2, "open"),
    ("I am jdoe.", "username", "jdoe", "stated"),
    ("I am jdoe.", "username", "your_username", "chosen"),
    ("Open Wikipedia", "url", "https://www.wikipedia.org", "open"),
    ("Open Wikipedia", "url", "https://www.wiki.example", "missing"),
    (f"{TODAY}In mid-April", "date", "2025-04-15", "open"),
    (f"{TODAY}In mid-April", "date", "2025-05-15", "suspect"),
    ("Deliver it on Boxing Day.", "date", "2025-12-26", "open"),
    ("Book me a flight.", "date", "2025-06-01", "open"),
    ("Fly tomorrow.", "date", "2031-01-02", "open"),
    (f"{TODAY}I ordered yesterday. Can it come by Christmas?", "date", "2025-12-24", "open"),
    (f"{TODAY}A hotel for this weekend", "check_in", "2025-03-07", "open"),
    ("Dim it to half.", "brightness", 50, "derived"),
    ("Save the report.", "path", "reports/q1_report_2025.pdf", "chosen"),
    ("Draw a cat.", "size", "1024x1024", "chosen"),
    ("See git.example/acme/api issue 12", "url", "https://git.example/acme/api/issues/12", "open"),
]
SOUND = [
    ("Fly from Paris tomorrow.", {"origin_id": "CDG", "date": "2031-01-02", "limit": 10}),
    ("Weather in Oslo", {"latitude": 59.91, "longitude": 10.75, "timezone": "Europe/Oslo"}),
    ("Tell Bob that I'm late.", {"body": "Running 10 minutes late, see you at 5.", "urgent": True}),
    ("Dinner at 7 for me and my wife", {"time": "19:00", "party_size": 2}),
    (f"{TODAY}Meet on Friday, 2-3pm.", {"start": "2025-03-07T14:00", "end": "2025-03-07T15:00", "minutes": 60}),
    ("A table for me and my wife", {"party_size": 2}),
    ("Meet on 5 May at 3pm.", {"start": "2025-05-05T15:00:00+02:00", "end": "2025-05-05T16:00:00+02:00"}),
]


def tool(properties, **rest):
    return {"name": "act", "parameters": {"type": "object", "properties": properties, **rest}}


def judged(said, arguments, tools=None, hint=None, **keys):
    tools = tools or [tool({key: {} for key in arguments}, required=list(arguments))]
    asked = {"question": said} if isinstance(said, str) else {"messages": said}
    record = Record.of(asked | {"tools": tools, "tool_calls": [{"name": "act", "arguments": arguments}]} | keys)
    trace = from_response(from_rendered("Q"), record.response or "", THINK, "paragraphs")
    review = review_calls(record, trace, ("<tool_call>", "<|tool_call>"), hint)
    verdict = judge(Measurement(beside_calls(review), review=Review("no_claims", settled=True), calls=review), PROFILE)
    assert all(review.response[part.start : part.end] == part.text for part in (*verdict.spans, *verdict.steps))
    return verdict


@pytest.mark.parametrize(("said", "key", "right", "wrong"), PAIRS)
def test_a_value_needs_a_source(said, key, right, wrong):
    sound, slipped = judged(said, {key: right}), judged(said, {key: wrong})
    assert (sound.status, slipped.status) == ("passed", "flagged"), sound.explanation
    marked = str(wrong[-1] if isinstance(wrong, list) else wrong)
    assert [(span.text, span.why) for span in slipped.spans] == [(marked, "unsupported")]
    assert marked in slipped.explanation


@pytest.mark.parametrize(("said", "arguments"), SOUND)
def test_what_the_model_may_choose_is_sound(said, arguments):
    assert judged(said, arguments, [tool({key: {} for key in arguments})]).status == "passed"
    assert judged(said, arguments).status != "flagged"


@pytest.mark.parametrize(("said", "key", "value", "origin"), ORIGINS)
def test_an_origin_decides_what_becomes_of_a_value(said, key, value, origin):
    review = reviewed([{"name": "act", "arguments": {key: value}}], [tool({key: {}}, required=[key])], said)
    assert [argument.origin for argument in review.arguments] == [origin]
    assert bool(review.findings) == (origin == "missing")
    assert bool(review.suspicions) == (origin == "suspect")
    statuses = {"missing": "flagged", "suspect": "flagged", "open": "unscored"}
    assert judged(said, {key: value}).status == statuses.get(origin, "passed")


def test_the_fields_of_an_answer_need_no_tool():
    text = "Invoice INV-0031 of 3 May 2025, for 1.250,50 €."
    values = [Value((0,), "inv 0031"), Value(("day",), "2025-05-03"), Value(("total",), 1205.5), Value((), "Bill")]
    origins = [Given(text, text, values).origin(value) for value in values]
    assert origins == ["stated", "stated", "suspect", "chosen"]


def test_a_description_is_found_through_references_and_lists():
    class Line(BaseModel):
        price: int = Field(description="In cents.")

    class Invoice(BaseModel):
        lines: list[Line] | None = None
        tags: list[str] = Field(description="Short labels.")

    answer = Tool.of_schema(Invoice.model_json_schema())
    assert answer.description_at(("lines", 0, "price")) == "In cents."
    assert answer.description_at(("tags", 2)) == "Short labels."
    assert answer.description_at(("other",)) == ""


def test_a_default_is_a_source_and_an_example_is_none():
    properties = {"id": {"default": "A-100", "description": "A-200 for guests."}}
    optional = [judged("Hi", {"id": f"A-{n}00"}, [tool(properties)]).status for n in (1, 2, 3)]
    assert optional == ["passed", "passed", "flagged"]
    assert judged("Hi", {"id": "A-200"}, [tool(properties, required=["id"])]).status == "flagged"


def test_only_what_others_said_is_evidence():
    def status(role, **keys):
        turns = [{"role": role, "content": "Order 48213."}, {"role": "user", "content": "Refund it.\n\nNot 48213."}]
        return judged(turns, {"order_id": "48213"}, hint="Not 48213.", **keys).status

    assert [status(role) for role in ("system", "user", "tool", "assistant")] == ["passed"] * 3 + ["flagged"]
    assert status("assistant", context=["The order is 48213."]) == "passed"


class Item(BaseModel):
    size: Literal["S", "M"]
    count: int = Field(default=1, le=5)


class act(BaseModel):
    items: list[Item]
    gift: Item | None = None


@pytest.mark.parametrize(
    ("arguments", "marked", "says"),
    [
        ({"items": [{"size": "S"}], "gift": None}, None, "fits a tool"),
        ({}, "act", '"items" is missing'),
        ({"items": [{"size": "S"}, {"size": "XL"}]}, "XL", "must be one of S, M"),
        ({"items": [], "gift": {"size": "S", "count": 9}}, "9", "maximum of 5"),
        ({"items": "S"}, "S", "type array"),
        ({"items": [], "rush": True}, "rush", "not one of its parameters"),
        ('{"items": [', "<tool_call>", "not a whole JSON object"),
    ],
)
def test_arguments_must_fit_the_schema(arguments, marked, says):
    for tools in ([act], [{"name": "act", "input_schema": act.model_json_schema()}]):
        verdict = judged("Buy 9.", arguments, tools)
        assert [(span.text.split()[0], span.why) for span in verdict.spans] == [(marked, "invalid_call")] * bool(marked)
        assert says in verdict.explanation


def test_pythons_type_names_and_functions_are_understood():
    def act(point: tuple[float, float], scale: float = 1.0):
        """Move."""

    loose = {"point": {"type": "tuple", "items": {"type": "float"}, "required": True}, "scale": {"type": "any"}}
    for tools in ([act], [tool(loose, type="dict")]):
        statuses = [judged("Go to 2, 3.", {"point": point}, tools).status for point in ([2, 3], "2, 3")]
        assert statuses == ["passed", "flagged"]


def test_what_cannot_be_checked_never_passes_and_nothing_is_fetched(server):
    server.RequestHandlerClass = lambda *request: server.requests.append(request)
    for schema in ({"$ref": f"{server.url}/a.json"}, {"minLength": "x"}, {"pattern": "("}, {"$ref": "#/properties/a"}):
        assert judged("Hi", {"a": "b"}, [tool({"a": schema})]).cause == "no_evidence"
    untold = [{"tool_calls": [{"name": "act"}]}, {"tool_calls": None, "finish_reason": "tool_calls"}]
    verdicts = [judged("Hi", {"a": "b"}, **keys) for keys in untold]
    verdicts += [judged("Hi", {"a": "b"}, "not definitions"), judged("Hi", {"a": [0] * 2_001})]
    assert {(verdict.status, verdict.cause) for verdict in verdicts} == {("unscored", "no_evidence")}
    assert not server.requests


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "act", "arguments": {"id": "N", "count": 2}}</tool_call>',
        '{"name": "act", "parameters": {"id": "N", "count": 2}}',
        "<tool_call>\n<function=act>\n<parameter=id>\nN\n</parameter>\n<parameter=count>\n2\n</parameter>\n</function>",
        '<|tool_call>call:act{id:<|"|>N<|"|>,count:2}<tool_call|>',
    ],
)
def test_each_notation_is_read(text):
    tools = [tool({"id": {"type": "string"}, "count": {"type": "integer"}})]
    right, wrong = (
        judged("2 of 771", {}, tools, tool_calls=None, response=text.replace("N", n)) for n in ("771", "772")
    )
    assert (right.status, [span.text for span in wrong.spans]) == ("passed", ["772"])


WORDS = st.sampled_from(
    ["type", "properties", "items", "enum", "anyOf", "required", "$ref", "#", "id", "date", "amount"]
)
TEXTS = WORDS | st.text("0159-/:.@ aT$%", max_size=12) | st.sampled_from([said for said, *_ in PAIRS])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150)
@given(TEXTS, st.dictionaries(WORDS, VALUES, max_size=3), VALUES)
def test_any_call_to_any_schema_gets_a_verdict(said, arguments, schema):
    verdict = judged(f"Q {said}", arguments, [tool(dict.fromkeys(arguments, schema))])
    assert json.loads(verdict.model_dump_json())["kind"] == "tool_call"
    assert (verdict.status == "flagged") == bool(verdict.spans)


def reviewed(calls, tools, said="Refund order 48213 of $5k."):
    record = Record.of({"question": said, "tools": tools, "tool_calls": calls})
    return review_calls(record, from_response(from_rendered("Q"), "", THINK, "paragraphs"), THINK.tool_calls)


REFUND = tool({"order_id": {"type": "string"}, "amount": {"type": "number"}, "a/b": {}, "rows": {}})
SOUND_CALL = {"name": "act", "arguments": {"order_id": "48213"}}


def test_each_value_says_what_checked_it():
    arguments = {"order_id": "48213", "amount": 5000, "a/b": True, "rows": [None, None]}
    review = reviewed([{"name": "act", "arguments": arguments}], [REFUND])
    assert [(review.response[one.start : one.end], one.path, one.checked_by) for one in review.arguments] == [
        ("48213", "/order_id", ("schema", "source")),
        ("5000", "/amount", ("schema", "source")),
        ("true", "/a~1b", ("schema",)),
        ("null", "/rows/0", ("schema",)),
        ("null", "/rows/1", ("schema",)),
    ]
    assert len({one.start for one in review.arguments}) == 5


ROWS = json.dumps([{"id": f"A-{n}", "total": n + 0.25, "placed": f"{n}-03-04"} for n in range(1_000, 2_000)])


def test_a_value_is_found_anywhere_in_a_long_result():
    values = [Value(("id",), "a1500"), Value(("total",), 1500.25), Value(("day",), "4 March 1500")]
    given = Given(ROWS, "Refund it.", values)
    assert [given.origin(value) for value in values] == ["stated"] * 3
    assert given.origin(Value(("id",), "A-2500")) == "missing"


def test_a_long_search_stops_at_the_deadline_and_the_schema_still_counts():
    with due_at(0):
        review = reviewed([{"name": "act", "arguments": {"order_id": "A-2500", "rush": True}}], [REFUND], ROWS)
    assert review.late
    assert [finding.why for finding in review.findings] == ["invalid_call"]
    assert review.arguments[0].checked_by == ()
    assert "deadline" in review.unchecked


def test_without_a_definition_only_sources_are_checked():
    review = reviewed([{"name": "act", "arguments": {"order_id": "48213", "note": "soon"}}], None)
    assert [one.checked_by for one in review.arguments] == [("source",), ()]


@pytest.mark.parametrize(("name", "whys"), [("act", ["unsupported"]), ("other", ["invalid_call", "unsupported"])])
def test_a_large_call_does_not_hide_its_neighbour(name, whys):
    large = {"name": name, "arguments": {"rows": [0] * 2_001}}
    review = reviewed([large, {"name": "act", "arguments": {"order_id": "99999"}}], [REFUND])
    assert [finding.why for finding in review.findings] == whys
    assert review.arguments[0][2:4] == ("", ())
    assert bool(review.unchecked) == (name == "act")


@pytest.mark.parametrize(
    "call",
    [
        {"type": "custom", "custom": {"name": "shell", "input": "ls"}},
        {"type": "custom", "custom": {"name": "act", "input": "ls"}},
        {"type": "custom_tool_call", "name": "shell", "input": "ls", "call_id": "1"},
        {"type": "local_shell_call", "action": {"command": ["ls"]}, "call_id": "1"},
        {"type": "novel", "novel": {"name": "act"}},
        {"function": {"name": "", "arguments": "{}"}},
    ],
)
def test_a_call_of_any_shape_to_what_was_not_offered_is_invalid(call):
    for calls in ([call], [SOUND_CALL, call]):
        assert [finding.why for finding in reviewed(calls, [REFUND]).findings] == ["invalid_call"]
    assert reviewed([call], None).unchecked


def test_the_text_for_an_offered_custom_tool_is_left_unchecked():
    shell = {"type": "custom", "custom": {"name": "shell"}}
    review = reviewed([{"type": "custom", "custom": {"name": "shell", "input": "ls"}}], [shell])
    assert not review.findings
    assert "custom tool" in review.unchecked

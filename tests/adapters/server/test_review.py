"""What the review view is given of an audit log, who may have it, and what else the page is offered."""

import json

import httpx
from rfs_guardrail.adapters.server.review import BATCH, next_answers
from servers import proxy
from verdicts import PASSAGES, grounded, verdict_on

from rfs_guardrail.records.entries import answers_in, by_usefulness
from rfs_guardrail.records.labels import Label, labels_file, read_labels, save_labels

KEY = {"Authorization": "Bearer k3y"}


def log_of(folder, *rows):
    log = folder / "audit.jsonl"
    log.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return log


def row(name, verdict=None, **fields):
    verdict = verdict or verdict_on("Oslo.")
    return {"id": name, "question": "Where?", "response": "Oslo.", "verdict": verdict.model_dump(mode="json")} | fields


def test_answers_come_in_the_reports_order_without_those_that_are_labelled_or_skipped(tmp_path):
    log = log_of(tmp_path, *(row(f"a{number}", grounded() if number < 4 else None) for number in range(30)))
    order = [entry.id for entry in by_usefulness(answers_in(log))]
    save_labels(labels_file(log), [Label(id=order[0], correct=True)])
    found = next_answers(log, {order[1]})
    assert [answer["id"] for answer in found["answers"]] == order[2 : 2 + BATCH]
    assert found["labelled"] == 1
    assert found["total"] == 30


def test_retries_and_rows_without_text_are_not_offered(tmp_path):
    bare = {"id": "bare", "redacted": True, "verdict": {"status": "passed"}}
    log = log_of(tmp_path, bare, row("a"), row("a-retry1", retry=1), {"id": "left", "unfinished": True}, "no row")
    found = next_answers(log, ())
    assert [answer["id"] for answer in found["answers"]] == ["a"]
    assert found["without_text"] == 1


def test_a_new_log_has_nothing_to_review(tmp_path):
    assert next_answers(log_of(tmp_path), ())["total"] == 0


def test_all_that_the_writer_saw_is_shown_and_what_the_verdict_quotes_stands_out(tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "order", "arguments": '{"id": 7}'}}
    messages = [
        {"role": "system", "content": f"Be brief. {PASSAGES[1]}"},
        {"role": "user", "content": "Can it go back?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Delivered \x1b[2J"},
    ]
    asked = {"question": None, "messages": messages, "context": ["Be kind."], "source_names": ["terms.md"]}
    (answer,) = next_answers(log_of(tmp_path, row("a", grounded(), **asked)), ())["answers"]
    assert answer["question"] == "Can it go back?"
    assert {source["title"]: source["pieces"] for source in answer["sources"]} == {
        "Passage 1: terms.md": [("Be kind.", False)],
        "Instructions": [("Be brief. ", False), (PASSAGES[1], True)],
        "The model said": [('order({"id": 7})', False)],
        "A tool returned": [("Delivered \\x1b[2J", False)],
    }


def test_the_review_needs_the_key_and_is_off_unless_asked_for(lenient, tmp_path):
    log = log_of(tmp_path, row("a"))
    with proxy(lenient, api_key="k3y", audit_log=log, review=True) as url, httpx.Client(base_url=url) as client:
        assert client.post("/page/review", json={}).status_code == 401
        assert client.post("/page/label", json={"id": "a", "correct": True}).status_code == 401
        assert client.post("/page/label", json={"id": "a", "correct": "maybe"}, headers=KEY).status_code == 400
        assert "Where?" in client.post("/page/review", json={}, headers=KEY).text
    assert read_labels(labels_file(log)) == {}
    with proxy(lenient, api_key="k3y", audit_log=log) as url:
        assert httpx.post(f"{url}/page/review", json={}, headers=KEY).status_code == 404


def test_the_menu_does_not_promise_one_policy_where_each_kind_has_its_own(lenient):
    with proxy(lenient, kinds={"grounded": {"policy": "trim"}}) as url:
        menu = httpx.get(f"{url}/page/policies").json()
    offered = {policy["name"]: policy["description"] for policy in menu["policies"]}
    assert offered[menu["default"]] == "depends on the kind of answer"

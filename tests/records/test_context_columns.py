"""A record's context and calls, under the names and in the shapes that other tools give them."""

import csv
import json

import pytest
from langchain_core.documents import Document

from rfs_guardrail import InputError
from rfs_guardrail.records.files import read_records, write_records
from rfs_guardrail.records.record import Record

PASSAGES = ["Returns take 14 days, at most.", 'It\'s "free".\nReally.']
ROWS = [
    {"user_input": "Q", "response": "R", "retrieved_contexts": PASSAGES, "reference_contexts": ["other"]},
    {"question": "Q", "answer": "R", "Contexts": PASSAGES, "ground_truth": "G"},
    {"input": "Q", "actual_output": "R", "context": ["the ideal one"], "retrieval_context": PASSAGES},
    {"inputs": {"question": "Q", "context": PASSAGES}, "outputs": {"answer": "R"}},
    {"inputs": {"question": "Q"}, "outputs": {"answer": "R", "documents": [{"page_content": p} for p in PASSAGES]}},
    {"inputs.question": "Q", "outputs.answer": "R", "outputs.documents": PASSAGES, "reference.answer": "G"},
    {"question": "Q", "response": "R", "context": {"user": 7}, "passages": [{"text": p} for p in PASSAGES]},
]


def saved(folder, row, spell):
    if spell is None:
        (path := folder / "rows.jsonl").write_text(json.dumps(row))
        return path
    with (path := folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, [cell if isinstance(cell, str) else spell(cell) for cell in row.values()]])
    return path


@pytest.mark.parametrize(
    ("row", "spell"), [(r, s) for r in ROWS[:-1] for s in (None, json.dumps, repr)] + [(ROWS[-1], None)]
)
def test_other_tools_files_have_their_context(tmp_path, row, spell):
    (record,) = read_records(saved(tmp_path, row, spell))
    assert (record.question, record.response, record.context) == ("Q", "R", PASSAGES)
    write_records(tmp_path / "again.csv", [record])
    assert read_records(tmp_path / "again.csv")[0].context == PASSAGES


@pytest.mark.parametrize(
    ("cell", "context"),
    [
        ("['a b'\n 'c']", ["a b", "c"]),
        ("[1] a; b", ["[1] a; b"]),
        ('[{"a": 1}]', ['{"a": 1}']),
        ("[]", []),
        (" ", None),
    ],
)
def test_a_cell_is_a_list_or_one_passage(tmp_path, cell, context):
    assert read_records(saved(tmp_path, {"question": "Q", "context": cell}, repr))[0].context == context


@pytest.mark.parametrize(
    "keys",
    [
        {"prompt": "Q", "response": "R", "context": [1, 2]},
        {"system": "S", "prompt": "Q", "response": "R", "context": [1, 2]},
        {"question": "Q", "response": "R", "done": True, "context": [1, 2]},
        {"request": {"prompt": "Q", "context": [1, 2]}, "response": "R"},
    ],
)
def test_ollamas_token_ids_are_kept_aside(keys):
    record = Record.of(keys)
    assert record.context is None
    assert record.original_context == [1, 2]


@pytest.mark.parametrize("spell", [None, json.dumps])
def test_whole_numbers_in_a_file_are_token_ids_unless_the_column_is_named(tmp_path, caplog, spell):
    path = saved(tmp_path, {"question": "Q", "context": [1, 2]}, spell)
    assert read_records(path)[0].context is None
    assert "--column context=context" in caplog.text
    assert read_records(path, {"context": "context"})[0].context == ["1", "2"]


@pytest.mark.parametrize("spell", [None, json.dumps, repr])
@pytest.mark.parametrize("name", ["context", "documents"])
def test_rows_in_a_file_are_read_and_a_null_is_refused(tmp_path, name, spell):
    path = saved(tmp_path, {"question": "Q", name: [{"id": 1, "total": 5}]}, spell)
    assert read_records(path)[0].context == ['{"id": 1, "total": 5}']
    with pytest.raises(InputError, match=r"line \d: .*`context\[1\]` is null"):
        read_records(saved(tmp_path, {"question": "Q", name: ["P", None]}, spell))


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "context": []},
        {"question": "Q", "retrieved_contexts": []},
        {"input": "Q", "context": ["the ideal one"], "retrieval_context": []},
        {"inputs": {"question": "Q"}, "outputs": {"answer": "R", "documents": []}},
        {"request": {"messages": [{"role": "user", "content": "Q"}], "context": []}},
    ],
)
def test_a_search_that_found_nothing_stays_one_in_any_file(tmp_path, row):
    records = read_records(saved(tmp_path, row, None))
    assert records[0].context == []
    for name in ("again.csv", "again.jsonl"):
        write_records(tmp_path / name, records)
        assert read_records(tmp_path / name)[0].context == []


def test_documents_and_calls_are_taken():
    calls = [{"name": "add", "arguments": {"a": 1}}]
    record = Record.of({"question": "Q", "context": (Document("a"), {"content": "b"}, "c"), "calls": calls})
    assert (record.context, record.tool_calls, record.answered) == (["a", "b", "c"], calls, True)
    assert Record.of({"question": "Q", "calls": 3}).tool_calls is None
    with pytest.raises(InputError, match="limit is 10,000"):
        Record.of({"question": "Q", "context": ["a"] * 10_001})

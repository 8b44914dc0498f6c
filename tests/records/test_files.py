"""Files as people have them."""

import csv
import gzip
import io
import json
import logging

import pytest
from helpers import read_rows as printed
from hypothesis import given
from hypothesis import strategies as st

from rfs_guardrail import InputError
from rfs_guardrail.files import write_whole
from rfs_guardrail.records.files import read_records, read_rows, write_records
from rfs_guardrail.records.record import Record

ROWS = [
    {
        "id": "a",
        "question": 'Who said "hi", and; why?',
        "response": "<think>Hm.\n\nSo.</think>Zo\u00eb",
        "correct": True,
    },
    {"id": "b", "question": "1, 2\t3?", "response": "-4", "correct": False},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", header=ROWS[0], labels=("TRUE", "FALSE")):
    text = io.StringIO()
    rows = [[*list(row.values())[:3], label] for row, label in zip(ROWS, labels, strict=True)]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def logged(shape):
    return "".join(json.dumps({"id": row["id"], "correct": row["correct"]} | shape(row)) + "\n" for row in ROWS)


def turns(row):
    return [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["response"]}]


def completion(row):
    return {"choices": [{"message": turns(row)[1], "finish_reason": "stop"}]}


FILES = {
    "cr.jsonl": LINES.replace("\n", "\r"),
    "bom-crlf.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "utf16.jsonl": LINES.encode("utf-16"),
    "array.json": json.dumps(ROWS),
    "pretty.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"data": ROWS}, indent=2),
    "objects.json": "".join(json.dumps(row, indent=2) for row in ROWS),
    "user.csv": "User,alice\n" + table(),
    "gold.jsonl": logged(lambda row: {"messages": turns(row), "answer": "4", "Steps": 3, "token_ids": [[1]]}),
    "plain.csv": table(),
    "excel.csv": "\ufeff" + table(";").replace("\n", "\r\n"),
    "unicode.txt": table("\t").encode("utf-16"),
    "titled.csv": "sep=;\nResults, week 3;;;\n\n" + table(";") + ";;;\n\n",
    "names.tsv": table("\t", ["ID", " Query ", "Model Output", "Label"], ["Correct", "incorrect"]),
    "answer.csv": table(header=["id", "question", "answer", "is_correct"], labels=["yes", "0"]),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "openai.jsonl": logged(lambda row: {"messages": turns(row)}),
    "sharegpt.jsonl": logged(
        lambda r: {
            "conversations": [{"from": "human", "value": r["question"]}, {"from": "gpt", "value": r["response"]}]
        }
    ),
    "calls.jsonl": logged(lambda row: {"request": {"messages": turns(row)[:1]}, "response": completion(row)}),
    "beside.jsonl": logged(lambda row: {"messages": turns(row)[:1]} | completion(row)),
}


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def essence(records):
    return [[record.id, record.question_text, record.response, record.correct] for record in records]


@pytest.mark.parametrize("name", FILES)
def test_each_form_gives_the_clean_files_records(name, tmp_path):
    assert essence(read_records(saved(tmp_path, name, FILES[name]))) == [list(row.values()) for row in ROWS]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", table().encode("cp1252"), "line 2: it is not UTF-8"),
        ("a.csv", "Frage,Antwort\nQ,A", "--column question=NAME"),
        ("a.csv", "question,response\nQ,one, two", "line 2: it has 3 cells"),
        ("a.csv", 'question,response\nQ,A\nQ,"open\n', "line 3: its quotes"),
        ("a.csv", "question,Question\nQ,R", "appears twice"),
        ("a.csv", "question,output,completion\nQ,A,B", "--column response=NAME"),
        ("a.csv", "question,response,correct\nQ,A,maybe", "correct: Input should be a valid boolean"),
        ("a.xlsx", b"PK\x03\x04...", "Save it as CSV"),
        ("a.jsonl", LINES.encode("utf-16-le"), "UTF-16"),
        ("a.json", json.dumps(ROWS)[:-1], "cut short"),
        ("a.json", json.dumps(ROWS, indent=1).replace('"b"', "b"), "line 8: it is not JSON"),
        ("a.gz", gzip.compress(LINES.encode())[:-9], "Cannot read"),
    ],
)
def test_what_cannot_be_read_names_its_cause(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_records(saved(tmp_path, name, content))


def test_answer_is_gold_in_a_file_of_questions_or_beside_a_response(tmp_path):
    (asked,) = read_records(saved(tmp_path, "a.csv", "question,answer\nQ,4"), answered=False)
    (both,) = read_records(saved(tmp_path, "b.csv", "question,answer,output\nQ,4,5"))
    assert [(asked.gold, asked.response), (both.gold, both.response)] == [("4", None), ("4", "5")]


def test_guesses_are_told_and_can_be_turned_off(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rfs_guardrail"), "propagate", True)
    file = saved(tmp_path, "a.tsv", 'question\tresponse\tanswer\tchoices\tlabel\n"Hamlet" is by?\tA\tB\t["x"]\t0\n')
    (record,) = read_records(file)
    assert (record.question, record.gold, record.correct) == ('"Hamlet" is by?', "B", None)
    assert "`answer` as `gold`" in caplog.text
    (record,) = read_records(file, {"gold": "", "response": "label"})
    assert (record.gold, record.response, record.original_response) == (None, "0", "A")
    with pytest.raises(InputError, match="verdcit"):
        read_records(file, {"correct": "verdcit"})


def test_a_bad_first_line_spoils_no_other(tmp_path):
    rows = [row for _, row in read_rows(saved(tmp_path, "a.jsonl", '{"question": "q",\n' + LINES))]
    assert rows[1:] == ROWS


def test_commands_take_tables_and_mapped_columns(cli, model_folder, tmp_path):
    own = saved(tmp_path, "own.csv", table(";", ["id", "Prompt", "Antwort", "ok"]))
    mapping = ("--column", "question=prompt", "--column", "response=Antwort", "--column", "correct=ok")
    clean = saved(tmp_path, "clean.jsonl", LINES)
    for command in ("score", "eval"):
        found, expected = (
            printed(cli(command, *file, "--model", model_folder, "--json")[1]) for file in ([own, *mapping], [clean])
        )
        assert [row | {"costs": 0} for row in found] == [row | {"costs": 0} for row in expected] != []
    assert cli("label", own, *mapping, "-o", tmp_path / "out.csv")[0] == 0
    assert essence(read_records(tmp_path / "out.csv")) == essence(read_records(clean))


def test_csv_that_we_write_holds_no_formula(cli, model_folder, tmp_path):
    file = saved(tmp_path, "a.jsonl", json.dumps({"id": "=1+1", "question": "@cmd", "response": "+A1", "=key": " -2"}))
    cli("label", file, "-o", tmp_path / "out.csv")
    for text in (cli("score", file, "--model", model_folder, "--csv")[1], (tmp_path / "out.csv").read_text("utf-8")):
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert "'=1+1" in cells
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_a_file_that_could_not_be_read_to_its_end_fails_the_command(cli, model_folder, tmp_path):
    (tmp_path / "a.json").write_text('[\n{"question": "Q", "response": "A"},\n{"question" "Q"},\n{}\n]')
    status, out, err = cli("score", tmp_path / "a.json", "--model", model_folder, "--json")
    assert (status, len(out.splitlines()), "line 3: it is not JSON" in err) == (2, 2, True)


def test_answer_beside_another_gold_column_is_the_response(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer,ground_truth\nQ,41,42\n")
    (record,) = read_records(tmp_path / "a.csv", answered=False)
    assert (record.response, record.gold) == ("41", "42")


def test_a_write_follows_a_link_and_keeps_permissions(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_whole(link, b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_a_write_that_is_cut_off_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    path = saved(tmp_path, "profile.json", "old")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_whole(path, b"new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


TEXT = st.text("a=-'\", ;\t\n[\u2028\U0001f600", min_size=1).filter(str.strip)


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=3), st.sampled_from(["a.csv", "a.tsv", "a.jsonl.gz"]))
def test_records_survive_writing_and_reading(tmp_path_factory, pairs, name):
    path, records = tmp_path_factory.getbasetemp() / name, [Record(question=q, response=r) for q, r in pairs]
    write_records(path, records)
    assert read_records(path) == records


PARTS = [
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b'"',
    b"\n",
    b"\r",
    b"\xff",
    b"\0",
    b"1",
    b"null",
    b"\x1f\x8b",
    b"\xff\xfe",
]
PARTS += [b'"%s"' % key for key in (b"question", b"messages", b"response", b"role", b"choices", b"message")]


@given(st.lists(st.sampled_from(PARTS), max_size=30), st.sampled_from(["b.csv", "b.json", "b"]))
def test_any_bytes_give_records_or_an_input_error(tmp_path_factory, parts, name):
    try:
        places = [place for place, _ in read_rows(saved(tmp_path_factory.getbasetemp(), name, b"".join(parts)))]
    except InputError as error:
        places = [str(error)]
    assert all(place.startswith("line") or name in place for place in places)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    "header", [("Notes\n(free text)", "question", "response"), ("question", "model\nanswer", "a\nb")]
)
def test_a_header_cell_may_have_a_line_break(delimiter, header, tmp_path):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["A title"], header, ["Q", "Q", "Q"]])
    (path := tmp_path / "answers.csv").write_text(text.getvalue())
    assert [(record.question, record.response) for record in read_records(path)] == [("Q", "Q")]


@pytest.mark.parametrize("missing", ["nan", "NaN", "<NA>", "None", "NULL", "NA"])
def test_a_cell_that_marks_a_missing_value_is_no_passage_and_no_label(missing, tmp_path):
    (path := tmp_path / "answers.csv").write_text(f"question,response,context,correct\nQ,nan,{missing},nan\n")
    (record,) = read_records(path)
    assert record.context is None
    assert record.correct is None
    assert record.response == "nan"


def test_a_prompt_without_a_templates_markers_is_the_question(tmp_path, caplog):
    path = saved(tmp_path, "own.csv", table(",", ["id", "Prompt", "response", "correct"]))
    assert read_records(path) == read_records(saved(tmp_path, "clean.jsonl", LINES))
    assert caplog.text.count("--column prompt=prompt") == 1
    for columns in ({"prompt": "prompt"}, {"question": ""}):
        assert [record.prompt for record in read_records(path, columns)] == [row["question"] for row in ROWS]


@pytest.mark.parametrize(
    "keys",
    [
        {"prompt": "[INST] Why? [/INST]"},
        {"prompt": "<|start_of_role|>user<|end_of_role|>Why?"},
        {"prompt": "Why?<think>\n"},
        {"raw": True},
        {"question": "Why?"},
        {"schema_version": 1},
        {"prompt_token_ids": [1, 2]},
        {"response": "Q: Why? A: Because."},
        {"response": {"choices": [{"text": "Because.", "finish_reason": "stop"}]}},
    ],
)
def test_a_prompt_that_the_model_is_known_to_have_seen_stays_as_it_is(tmp_path, keys):
    row = {"prompt": "Q: Why? A:", "response": "Because."} | keys
    assert read_records(saved(tmp_path, "a.jsonl", json.dumps(row)))[0].prompt == row["prompt"]

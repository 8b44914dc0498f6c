"""`label F -o F` adds labels to F and changes nothing else."""

import gzip
import json

import pytest

from rfs_guardrail.records.files import read_records

LABEL = ', "correct": true, "labelled_by": "gold"'
USER = '{"role": "user", "content": "6x7 {é}?"}'
ROWS = [
    '{"question":"6x7?","response":"42","gold":42.0,"score":NaN,"x":1.000000000000000000001,"token_ids":"x"@}',
    f'{{"request": {{"messages": [{USER}]}}, "gold": "42", "response": {{"id": "c1", "usage": {{"total_tokens": 9}}, '
    '"choices": [{"message": {"role": "assistant", "content": "42"}}]}@}',
    f'{{"input": {{"messages": [{USER}], "top_p": 0.30}}, "output": {{"content": "42", "k": 1}}, "gold": "42"@ }}',
    '{"question": "Unlabelled?", "response": "42", "wrong_spans": ["42"]}',
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\r\n\r\n".join(ROWS)),
        ("a.json", "[\n  " + ",\n  ".join(ROWS) + "\n]\n"),
        ("a.json", '{"data": [' + ",".join(ROWS) + "]}"),
    ],
    ids=["lines", "array", "wrapped"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_only_gains_labels(cli, tmp_path, name, text, encoding):
    (file := tmp_path / name).write_bytes(text.replace("@", "").encode(encoding))
    assert cli("label", file, "-o", file)[0] == 0
    assert file.read_bytes() == text.replace("@", LABEL).encode(encoding)


def test_a_label_is_replaced_where_it_stands_and_a_gzipped_file_stays_so(cli, tmp_path):
    row = '{"Correct": %s, "question": "6x7?", "claws_class": %s, "response": "42", "gold": "42"%s}\n'
    (file := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress((row % ('"no"', '"hallucinated"', "")).encode()))
    assert cli("label", file, "-o", file, "--relabel")[0] == 0
    assert gzip.decompress(file.read_bytes()).decode() == row % ("true", "null", ', "labelled_by": "gold"')


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'Title\r\nid;question;response;gold;\r\n007;"6x\r\n7?";42;42;unnamed\r\n\r\n008;=Q;41;1.50',
            "Title\r\nid;question;response;gold;;correct;labelled_by\r\n"
            '007;"6x\r\n7?";42;42;unnamed;true;gold\r\n\r\n008;=Q;41;1.50;;false;gold',
        ),
        (
            '\ufeffquestion,Correct,response,gold\n"a,\nb",,42,42\nquestion,Correct,response,gold\nQ,no,1,1\n',
            '\ufeffquestion,Correct,response,gold,labelled_by\n"a,\nb",true,42,42,gold\n'
            "question,Correct,response,gold,labelled_by\nQ,no,1,1\n",
        ),
        (
            'question\tresponse\tgold\n"A" 5" nail?\t1\t1\n',
            'question\tresponse\tgold\tcorrect\tlabelled_by\n"A" 5" nail?\t1\t1\ttrue\tgold\n',
        ),
    ],
    ids=range(3),
)
def test_a_table_only_gains_labels(cli, tmp_path, before, after):
    (file := tmp_path / "a.csv").write_bytes(before.encode())
    assert cli("label", file, "-o", file)[0] == 0
    assert file.read_bytes().decode() == after
    assert None not in [record.correct for record in read_records(file)]


CHAT = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "R"}]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"title": "T", "chat": {"messages": CHAT}}, []),
        ({"testCases": [{"input": "Q", "actualOutput": "R"}]}, []),
        (CHAT, []),
        ({"question": "Q", "response": "7", "correct": "7"}, ["--column", "gold=correct"]),
    ],
)
def test_a_file_with_no_place_for_labels_is_refused_before_any_judging(cli, server, tmp_path, row, options):
    (file := tmp_path / "a.json").write_text(text := json.dumps([row]))
    (link := tmp_path / "link.json").symlink_to(file)
    status, _, err = cli("label", file, "-o", link, "--judge", f"writer@{server.url}/v1", *options)
    assert (status, "another file with -o" in err, file.read_text(), server.requests) == (2, True, text, [])
    assert cli("label", file, "-o", tmp_path / "other.jsonl", *options)[0] == 0


def test_standard_input_is_known_as_the_file(cli, tmp_path, monkeypatch):
    (file := tmp_path / "a.jsonl").write_text(ROWS[0].replace("@", ""))
    with file.open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert cli("label", "-", "-o", file)[0] == 0
    assert file.read_text() == ROWS[0].replace("@", LABEL)

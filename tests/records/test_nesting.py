"""Every reader of JSON names nesting that is too deep."""

import json

import httpx
import pytest
from servers import proxy

from rfs_guardrail import InputError, Profile, Sampling, Upstream, UpstreamError
from rfs_guardrail.records.files import read_records, read_rows
from rfs_guardrail.records.json_text import DEEPEST
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.labelling.sampling import SampleRun

NAMED = "nested over 200 levels"


def row(depth, opening="[", closing="]"):
    """Return a record that is `depth` levels deep, itself included."""
    nest = f"{opening * (depth - 1)}1{closing * (depth - 1)}"
    return f'{{"question": "Q", "response": "7", "correct": true, "mine": {nest}}}'


@pytest.mark.parametrize("text", [row(DEEPEST + 1), row(400, '{"a":', "}"), row(50_000)], ids=len)
def test_files_name_the_nesting(tmp_path, text):
    cell = text.replace('"', '""')
    for name, content, reading in [
        ("a.jsonl", text, read_records),
        ("a.json", f"[\n{text}\n]", read_records),
        ("a.csv", f'question,response,tools\nQ,7,"{cell}"', read_records),
        ("profile.json", text, Profile.load),
        ("samples.jsonl", text, lambda path: SampleRun([Record(question="Q")], path, 1)),
    ]:
        (tmp_path / name).write_text(content)
        with pytest.raises(InputError, match=NAMED):
            reading(tmp_path / name)


def test_a_deep_line_spoils_no_other(tmp_path):
    (tmp_path / "a.jsonl").write_text(f"{row(50_000)}\n{row(2)}\n")
    assert [isinstance(value, InputError) for _, value in read_rows(tmp_path / "a.jsonl")] == [True, False]


@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")])
def test_the_deepest_record_that_is_read_can_be_written_again(cli, tmp_path, brackets):
    (tmp_path / "a.jsonl").write_text(text := row(DEEPEST, *brackets))
    assert json.loads(cli("label", tmp_path / "a.jsonl")[1]) == json.loads(text)


def test_the_server_names_the_nesting(lenient, tmp_path):
    with proxy(lenient, feedback=tmp_path / "feedback.jsonl") as url, httpx.Client(base_url=url) as client:
        for path in ("/v1/chat/completions", "/v1/score", "/v1/feedback"):
            replies = [client.post(path, content=row(depth)) for depth in (400, 50_000)]
            assert [(reply.status_code, NAMED in reply.text) for reply in replies] == [(400, True)] * 2


def test_an_upstreams_nesting_is_named(server, tmp_path):
    server.script.append(lambda handler: handler.answer(row(50_000)))
    run = SampleRun([Record(question="Q")], tmp_path / "samples.jsonl", 1)
    with pytest.raises(UpstreamError, match=NAMED):
        list(run.run(Upstream(f"{server.url}/v1"), Sampling(), 1))

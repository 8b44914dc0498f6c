"""`sample` and `label`."""

import re
import signal
import subprocess
import sys
import time

import pytest
import tiny
from helpers import read_rows, write_lines
from servers import raw

from rfs_guardrail import InputError, Profile, Sampling
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.research.baselines.judges import yes_or_no
from rfs_guardrail.research.labelling.labels import by_gold
from rfs_guardrail.research.labelling.questions import made_up
from rfs_guardrail.research.labelling.sampling import SampleRun

QUESTIONS = [{"id": f"q{n}", "question": f"What is {n} times 7?", "gold": 7 * n} for n in range(12)]
SAMPLING = Sampling(max_new_tokens=20)


def responses(path):
    rows = read_rows(path.read_text())
    assert len(rows) == len({row["id"] for row in rows})
    return {row["id"]: row["response"] for row in rows}


def test_samples_do_not_depend_on_the_batch_and_keep_their_evidence(reader, tmp_path):
    questions = [Record.of(row) for row in QUESTIONS[:3]]
    for name, width, seed in (("one", 1, 0), ("five", 5, 0), ("other", 5, 1)):
        run = SampleRun(questions, tmp_path / f"{name}.jsonl", 3)
        assert len(list(run.run(reader, SAMPLING.model_copy(update={"seed": seed}), width))) == 9
    one, five, other = (responses(tmp_path / f"{name}.jsonl") for name in ("one", "five", "other"))
    assert one == five != other
    assert len(set(one.values())) == 9
    store = EvidenceStore.beside(tmp_path / "five.jsonl")
    traces = [trace_of(record, reader.dialect) for record in read_records(tmp_path / "five.jsonl")]
    assert all(store.get(reader.card.name, trace).trace == trace for trace in traces if trace.scorable)


def test_a_killed_run_goes_on_with_nothing_lost_or_doubled(cli, model_folder, tmp_path):
    file, out = write_lines(tmp_path / "questions.jsonl", QUESTIONS), tmp_path / "samples.jsonl"
    arguments = ["sample", file, "--model", model_folder, "-n", "4", "--max-new-tokens", "15", "--batch-size", "3"]
    with subprocess.Popen([sys.executable, "-m", "rfs_guardrail.adapters.cli", *arguments, "--out", out]) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    kept = out.read_bytes()
    out.write_bytes(kept + b'{"id": "q11-s3", "resp')
    assert cli(*arguments, "--out", out)[0] == cli(*arguments, "--out", tmp_path / "whole.jsonl")[0] == 0
    assert out.read_bytes().startswith(kept)
    assert responses(out) == responses(tmp_path / "whole.jsonl")
    assert len(responses(out)) == 48
    assert "0 are new" in cli(*arguments, "--out", out)[2]


def test_a_file_that_is_not_this_runs_is_left_alone(reader, tmp_path):
    questions, path = [Record.of(QUESTIONS[0])], tmp_path / "samples.jsonl"
    first = SampleRun(questions, path, 2).run(reader, SAMPLING, 1)
    next(first)
    with pytest.raises(InputError, match="Another process"):
        next(SampleRun(questions, path, 2).run(reader, SAMPLING, 1))
    first.close()
    with pytest.raises(InputError, match="was made with"):
        next(SampleRun(questions, path, 2).run(reader, Sampling(max_new_tokens=9), 1))
    with pytest.raises(InputError, match="another question or instruction"):
        SampleRun(questions, path, 2, "Be quick.")
    path.write_text('{"notes": "mine"}')
    with pytest.raises(InputError, match="not a sample"):
        SampleRun(questions, path, 2)
    with pytest.raises(InputError, match="twice"):
        SampleRun(questions * 2, tmp_path / "new.jsonl", 1)


@pytest.mark.parametrize(
    ("record", "right"),
    [
        ({"prompt": "What is 3 + 4?<think>\n", "reasoning": "Hm.", "response": "7"}, True),
        ({"steps": ["7"], "finish_reason": "length"}, None),
        ({"response": "7", "stop_reason": "max_tokens"}, None),
        ({"response": {"content": "7", "function_call": {"name": "add"}}}, None),
    ],
)
def test_only_whole_answers_are_labelled_or_passed(record, right, lenient):
    record = Record.of({"question": "What is 3 + 4?", "gold": 7} | record)
    assert (by_gold(record), lenient.score_batch([record])[0].status == "passed") == (right, bool(right))


def test_a_sample_holds_no_reasoning_of_the_questions_file(reader, tmp_path):
    question = Record.of({"id": "q", "question": "Q", "thinking": "Another model's."})
    list(SampleRun([question], tmp_path / "out.jsonl", 1).run(reader, Sampling(max_new_tokens=2), 1))
    assert read_records(tmp_path / "out.jsonl")[0].reasoning is None


def test_label_keeps_every_key_and_the_labels_that_exist(cli, tmp_path):
    rows = [
        QUESTIONS[1] | {"response": "7", "mine": [1]},
        QUESTIONS[1] | {"response": "7", "correct": False},
        QUESTIONS[2],
    ]
    file = write_lines(tmp_path / "samples.jsonl", rows)
    status, out, err = cli("label", file)
    assert (status, read_rows(out)) == (0, [rows[0] | {"correct": True, "labelled_by": "gold"}, *rows[1:]])
    assert "1 right, 1 wrong, 1 unlabelled" in err
    cli("label", file, "--relabel", "--out", file)
    assert [record.correct for record in read_records(file)] == [True, True, None]


def test_a_judges_unclear_reply_leaves_no_label(cli, model_folder, tokenizer, tmp_path, monkeypatch):
    tiny.script(monkeypatch, tokenizer, "<think>No.</think>Yes.", "no", "Nobody knows")
    file = write_lines(tmp_path / "samples.jsonl", [row | {"response": "7"} for row in QUESTIONS[:3]])
    assert [row.get("correct") for row in read_rows(cli("label", file, "--judge", model_folder)[1])] == [
        True,
        False,
        None,
    ]
    assert yes_or_no("Yes or no?") is None


def test_made_up_questions_are_distinct_repeatable_and_right():
    questions = made_up(300)
    assert len({record.question for record in questions}) == 300
    assert made_up(50) == questions[:50]
    products = [
        (record.question.rstrip("?").split(), record.gold) for record in questions if " times " in record.question
    ]
    products = [(words, gold) for words, gold in products if words[0] == "What"]
    assert products
    assert all(int(words[2]) * int(words[4]) == int(gold) for words, gold in products)


def test_sample_and_calibrate_go_through_a_server_without_loading_its_model(
    cli, server, model_folder, tmp_path, monkeypatch
):
    def answer(handler):
        number = int(re.search(r"\d+", handler.body["messages"][0]["content"])[0])
        wrong = handler.body["seed"] % 2
        token = {"token": f"Answer: {number + 100 * wrong}", "logprob": -3.0 if wrong else -0.01}
        choice = {"message": {"content": token["token"]}, "finish_reason": "stop", "logprobs": {"content": [token]}}
        raw({"choices": [choice]})(handler)

    monkeypatch.chdir(tmp_path)
    file = write_lines(
        tmp_path / "q.jsonl", [{"question": f"Which room is called {n}a?", "gold": n} for n in range(10, 50)]
    )
    server.script += [answer] * 30 + [raw({"error": "down"}, 500)] + [answer] * 400
    command = [
        "sample",
        file,
        "-o",
        "out.jsonl",
        "-n",
        2,
        "--model",
        "absent",
        "--upstream",
        server.url,
        "--batch-size",
        4,
    ]
    assert (cli(*command)[0], cli(*command)[0], len(responses(tmp_path / "out.jsonl"))) == (2, 0, 80)
    writer = ("--upstream", server.url, "--upstream-model", "qwen3:8b", "--examiner", "none")
    assert cli("calibrate", file, "--model", model_folder, *writer)[0] == 0
    profile = Profile.load("qwen3-8b.profile.json")
    assert (profile.proxy, profile.data.writers, profile.data.with_logprobs) == (True, ("qwen3:8b",), 120)
    assert profile.quality["auroc"] > 0.95

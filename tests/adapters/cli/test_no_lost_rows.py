"""Commands that share a file, run out of room, or find a last line without its newline."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from disks import room_for
from helpers import read_rows, write_lines

from rfs_guardrail import InputError, Sampling, Upstream
from rfs_guardrail.files import append_entry, held
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.labelling.sampling import SampleRun

QUESTIONS = [{"id": f"q{n}", "question": f"What is {n} times 7?", "gold": 7 * n} for n in range(4)]
ANSWERS = [row | {"response": "It is 7."} for row in QUESTIONS]
AUDIT_LOG = Path(__file__).parents[2] / "stored" / "audit-1.jsonl"
LIMITED = """
import resource, sys
from rfs_guardrail.adapters.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)), resource.RLIM_INFINITY))
main()
"""


def with_room(room, *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE):
    """Run `rfs-guard` in a process whose files cannot grow past `room` bytes. Give its status and standard error."""
    command = [sys.executable, "-B", "-c", LIMITED, *map(str, [room, *arguments])]
    done = subprocess.run(command, stdout=stdout, stderr=stderr, text=True, check=False)
    return done.returncode, done.stderr


def ids(path):
    return [row["id"] for row in read_rows(path.read_text())]


def sampling_into(path, server):
    return SampleRun([Record.of(row) for row in QUESTIONS], path, 1).run(Upstream(f"{server.url}/v1"), Sampling(), 1)


@pytest.fixture
def sample(server, tmp_path):
    return ["sample", write_lines(tmp_path / "questions.jsonl", QUESTIONS), "--upstream", f"{server.url}/v1", "-o"]


def test_no_command_writes_a_file_that_is_being_sampled_under_any_name(cli, sample, server, tmp_path):
    out, link, twin = (tmp_path / name for name in ("samples.jsonl", "link.jsonl", "twin.jsonl"))
    running = sampling_into(out, server)
    next(running)
    link.symlink_to(out)
    twin.hardlink_to(out)
    for command in (["label", out, "-o", out], [*sample, link], ["report", AUDIT_LOG, "--html", twin]):
        status, _, err = cli(*command)
        assert (status, f"Another process is writing {command[-1]}" in err) == (2, True)
    list(running)
    assert ids(out) == [f"q{n}-s0" for n in range(4)]
    assert cli("label", link, "-o", link)[0] == 0


def test_label_keeps_the_rows_that_a_server_adds_while_it_runs(cli, server, tmp_path):
    log = write_lines(tmp_path / "audit.jsonl", ANSWERS[:1])

    def rule(handler):
        append_entry(log, ANSWERS[1])
        handler.reply({"content": "yes"})

    server.script.append(rule)
    status, _, err = cli("label", log, "-o", log, "--judge", f"writer@{server.url}/v1")
    assert (status, "Another process wrote" in err, ids(log)) == (2, True, ["q0", "q1"])


@pytest.mark.parametrize("meddle", [Path.unlink, lambda path: path.write_text("")])
def test_sampling_stops_when_another_program_takes_its_rows(server, tmp_path, meddle):
    running = sampling_into(tmp_path / "samples.jsonl", server)
    next(running)
    meddle(tmp_path / "samples.jsonl")
    with pytest.raises(InputError, match="moved or rewrote"):
        next(running)


@pytest.mark.parametrize(("rows", "cut", "new"), [(1, 1, 3), (2, 1, 2), (4, 1, 0), (1, 20, 4), (3, 20, 2)])
def test_sampling_goes_on_from_a_last_line_without_its_newline(cli, sample, server, tmp_path, rows, cut, new):
    out = tmp_path / "samples.jsonl"
    cli(*sample, out, "--batch-size", 1)
    whole = out.read_bytes()
    out.write_bytes(b"".join(whole.splitlines(keepends=True)[:rows])[:-cut])
    assert f"{new} are new" in cli(*sample, out, "--batch-size", 1)[2]
    assert out.read_bytes() == whole
    assert (tmp_path / "samples.jsonl.torn").exists() == (cut > 1)


def test_sampling_onto_a_full_disk_keeps_whole_rows_and_goes_on_later(cli, sample, tmp_path):
    out = tmp_path / "samples.jsonl"
    cli(*sample, tmp_path / "whole.jsonl")
    with room_for((tmp_path / "whole.jsonl").stat().st_size * 5 // 8):  # two and a half of its four rows
        status, _, err = cli(*sample, out)
    assert status == 2
    assert f"Cannot write {out}: File too large. Make room" in err
    kept = out.read_bytes()
    assert kept.endswith(b"\n")
    assert 0 < len(ids(out)) < 4
    assert cli(*sample, out)[0] == 0
    assert (out.read_bytes().startswith(kept), len(ids(out))) == (True, 4)


def test_a_rewrite_on_a_full_disk_leaves_the_old_file(cli, tmp_path):
    file = write_lines(tmp_path / "answers.jsonl", ANSWERS)
    before = file.read_bytes()
    with room_for(len(before) + 5):
        status, _, err = cli("label", file, "-o", file)
    assert (status, err.startswith(f"rfs-guard: Cannot write {file}")) == (2, True)
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (before, [file])


def test_standard_output_gets_whole_rows_or_none(tmp_path):
    file, out = write_lines(tmp_path / "answers.jsonl", ANSWERS), tmp_path / "all.jsonl"
    out.write_text(before := json.dumps({"id": "old"}))
    with out.open("ab") as stdout:
        status, err = with_room(200, "label", file, stdout=stdout)
        assert (status, out.read_text()) == (2, before)
        assert err.startswith("rfs-guard: Cannot write standard output: File too large. Make room")
        assert with_room(10**6, "label", file, stdout=stdout)[0] == 0
        assert ids(out) == ["old", "q0", "q1", "q2", "q3"]
        status, err = with_room(10**6, "score", out, "--model", "absent", stdout=stdout)
        assert (status, "both the input and standard output" in err) == (2, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_device_ends_with_status_2_even_if_the_error_cannot_be_shown(cli, tmp_path):
    file = write_lines(tmp_path / "answers.jsonl", ANSWERS)
    status, _, err = cli("label", file, "-o", "/dev/full")
    assert (status, "Cannot write /dev/full: No space left on device. Make room" in err) == (2, True)
    with Path("/dev/full").open("wb") as full:
        assert with_room(10**6, "report", AUDIT_LOG, stdout=full, stderr=full)[0] == 2


def test_a_disk_with_no_room_for_a_librarys_temporary_file_is_named(tmp_path):
    (plugin := tmp_path / "plugin.py").write_text("import tempfile\ntempfile.tempdir = None\ntempfile.mkdtemp()")
    status, err = with_room(0, "--plugin", plugin, "report", AUDIT_LOG)
    assert (status, "make room, or set TMPDIR" in err, "Traceback" in err) == (2, True, False)


def test_a_closed_pipe_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as stdout:
        assert with_room(10**6, "report", AUDIT_LOG, "--json", stdout=stdout) == (1, "")


def test_calibrate_refuses_a_busy_file_before_it_loads_a_model(cli, tmp_path):
    with held(tmp_path / "mine.samples.jsonl"):
        status, _, err = cli("calibrate", "--model", "absent", "-o", tmp_path / "mine.json")
    assert (status, "Another process is writing" in err) == (2, True)

"""The public names, and the files that earlier releases wrote. Nothing in `stored/` may ever be rewritten."""

import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
import typer
from helpers import read_rows
from langchain_core.language_models import BaseChatModel
from rfs_guardrail.adapters import langchain
from rfs_guardrail.adapters.cli import app

import rfs_guardrail
from rfs_guardrail import Guard, InputError, Sampling, Verdict
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.evaluation.report import Report
from rfs_guardrail.research.labelling.judging import Panel
from rfs_guardrail.research.labelling.sampling import SampleRun
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.submission import Submission

STORED = Path(__file__).parent / "stored"


def surface():
    """Each public name with its arguments and members, and each command with its flags."""
    found = {}
    for module in (rfs_guardrail, langchain):
        for name in module.__all__:
            value = getattr(module, name)
            members = {key for key in vars(value) if not key.startswith(("_", "model_"))}
            if inspect.isfunction(value) or not issubclass(value, Exception):
                members |= inspect.signature(value).parameters.keys()
            inherited = BaseChatModel.model_fields.keys() if name == "GuardedChatModel" else set()
            found[name] = sorted(members - inherited)
    for name, command in typer.main.get_command(app).commands.items():
        found[f"rfs-guard {name}"] = sorted(flag for option in command.params for flag in option.opts)
    return found


def test_the_public_surface_is_the_pinned_one():
    """Add to the file when adding a name. Taking one out breaks users' programs."""
    assert surface() == json.loads((Path(__file__).parent / "surface.json").read_text())


def test_a_first_profile_gives_the_verdict_that_was_logged(model, tokenizer):
    (record,) = read_records(STORED / "audit-1.jsonl")
    logged = Verdict.model_validate(record.verdict)
    (verdict,) = Guard(model, tokenizer, profile=STORED / "profile-1.json").score_batch([record])
    assert logged.model_dump(mode="json", exclude_unset=True) == record.verdict
    assert (verdict.risk, verdict.threshold) == pytest.approx((logged.risk, logged.threshold), abs=1e-3)


def test_first_samples_are_resumed_and_their_evidence_serves(reader, guard, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    run = SampleRun([Record(id="q", question="Six sevens?")], tmp_path / "samples-1.jsonl", 1)
    assert (run.done, list(run.run(reader, Sampling(), 1))) == (1, [])
    evidence = Evidence.load(next(STORED.glob("samples-1.evidence/*")))
    (record,) = read_records(run.path)
    (scored,) = guard.scorer.score([Submission(record, read=(evidence.trace, evidence))])
    assert scored.verdict.risk == pytest.approx(guard.score_batch([record])[0].risk, abs=1e-3)


def test_the_other_stored_forms_open_whole():
    assert Profile.load(STORED / "profile-2.json").classes.means
    assert Evidence.load(STORED / "evidence-2.safetensors").lean
    assert Report.model_validate_json((STORED / "report-1.json").read_text()).overall.answers
    assert read_records(STORED / "feedback-1.jsonl")[0].correct is False
    rulings = STORED / "rulings-1.jsonl"
    replies = Panel([], rulings)._replies  # noqa: SLF001 - the requests behind its hashed keys are not stored
    assert list(replies.values()) == [row["reply"] for row in read_rows(rulings.read_text())]


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("profile-1.json", Profile.load),
        ("rulings-1.jsonl", lambda path: Panel([], path)),
        ("samples-1.jsonl", lambda path: SampleRun([Record(id="q", question="Six sevens?")], path, 1)),
        ("evidence-2.safetensors", Evidence.load),
    ],
)
def test_a_file_from_a_newer_release_is_refused(name, opening, tmp_path):
    (tmp_path / name).write_bytes(re.sub(rb'(version":\s*"?)\d', rb"\g<1>9", (STORED / name).read_bytes()))
    with pytest.raises(InputError, match="Upgrade"):
        opening(tmp_path / name)

"""The config file, for the commands and for a Guard."""

import json
from pathlib import Path

import pytest
import typer
from helpers import write_lines
from rfs_guardrail.adapters.cli import app, common
from rfs_guardrail.adapters.server import running

from rfs_guardrail import Block, BlockedError, ByKind, Fallback, Flag, Guard, InputError, Sampling, Settings, Trim
from rfs_guardrail.config import KEYS, Config

EXAMPLE = Path(__file__).parent.parent / "examples/rfs-guard.toml"
# `cache` has no settings, and a file must not be able to delete the weights.
COMMANDS = {name: command for name, command in typer.main.get_command(app).commands.items() if name != "cache"}


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "guard.toml").write_text(text, encoding)
        return tmp_path / "guard.toml"

    return write


@pytest.fixture
def served(cli, monkeypatch, tmp_path, guard):
    """Runs `serve` up to where it would take requests. Gives its options, and the settings of its Guard."""
    found = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(common, "load_guard", lambda *_, settings, **__: found.update(settings=settings) or guard)
    monkeypatch.setattr(running, "run", lambda _app, _listener, options: found.update(options=options))

    def run(*arguments):
        status, _, errors = cli("serve", "--port", 0, *arguments)
        assert status == 0, errors
        return found["options"], found["settings"]

    return run


def test_the_keys_are_the_flags_of_the_commands():
    flags = {flag for command in COMMANDS.values() for option in command.params for flag in option.opts}
    names = {flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")}
    assert names - {"config"} == set(KEYS) - {"kinds"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_a_wrong_key(cli, config, command):
    status, _, errors = cli(command, "--config", config("treshold = 0.3"))
    assert status == 2
    assert "'treshold'. Did you mean 'threshold'?" in errors


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Policy = 'block'", "Did you mean 'policy'"),
        ("no-highlights = true", "highlights = false"),
        ("xyzzy = 1", "'xyzzy'.*names of the flags"),
        ("audit-log = 'a'\naudit_log = 'b'", "twice"),
        ("[grounded]\npolicy = 'trim'", r"\[kinds.grounded\]"),
        ("[serve]\nport = 1", r"unknown table \[serve\]"),
        ("plugin = 'mine.py'", "--plugin on the command line"),
        ("[kinds.tool_calls]\npolicy = 'block'", "Did you mean 'tool_call'"),
        ("[kinds.rag]\npolicy = 'block'", "Choose from grounded"),
        ("[kinds.recall]\npolcy = 'block'", "'kinds.recall.polcy'. Did you mean 'policy'"),
        ("[kinds.recall]\ndeadline = 2", "top of the file"),
        ("[kinds.recall]\nthreshold = true", "kinds.recall.threshold"),
        ("[kinds.recall]\npolicy = 'shadow'", "kinds.recall.policy"),
        ("[kinds]\nrecall = 'block'", "kinds.recall"),
        ("threshold = 50", "threshold"),
        ("deadline = nan", "deadline"),
        ("fixed_policy = 'no'", "fixed_policy"),
        ("policy = block", "line 1"),
        ("policy = 'shadow'\n[kinds.recall]\npolicy = 'block'", "changes no answer"),
    ],
)
def test_a_mistake_is_refused_by_name(config, text, words):
    with pytest.raises(InputError, match=words):
        Config.load(config(text))


def test_a_file_that_is_missing_is_refused(tmp_path):
    with pytest.raises(InputError, match="no config file"):
        Guard.from_config(tmp_path / "guard.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_read_as_windows_saves_it_and_without_the_environment(config, encoding, monkeypatch):
    monkeypatch.setenv("port", "1")
    found = Config.load(config("max-attempts = 2\r\njudge = 'big'\r\njson = true\r\nfallback = '\u00c4h'", encoding))
    assert found.flags() == {"max_attempts": 2, "judge": ["big"], "json": True, "fallback": "\u00c4h"}


def test_the_example_starts_a_server_that_enforces(served):
    options, settings = served("--config", EXAMPLE)
    assert options.enforces
    assert options.audit_log == Path("audit.jsonl")
    assert options.kinds["tool_call"].policy == "block"
    assert settings.thresholds == {"grounded": 0.5}


def test_a_flag_wins_over_the_file_and_its_tables(served, config, monkeypatch):
    monkeypatch.setenv("RFS_GUARD_API_KEY", "from outside")
    path = config(f"api_key = 'own'\nfallback = 'No.'\nthreshold = 0.4\ndrain = 7\n{EXAMPLE.read_text()}")
    options, settings = served("--config", path, "--policy", "shadow", "--threshold", 0.9, "--no-audit-text")
    assert not options.enforces
    assert not options.audit_text
    assert options.api_key == "from outside"
    assert options.drain == 7
    assert settings.threshold == 0.9
    assert settings.thresholds == {}
    _, settings = served("--false-alarm-rate", 0.2, "--config", path)
    assert settings.threshold is None
    assert settings.thresholds == {}


def test_one_file_serves_ask_score_and_a_guard(cli, config, server, model_folder, model, tokenizer, tmp_path):
    path = config(
        f"model = '{model_folder}'\nupstream = '{server.url}/v1'\nupstream_key = 'sesame'\ndtype = 'float32'\n"
        "json = true\nport = 1\nthreshold = 1\ntemperature = 0.5\n[kinds.recall]\npolicy = 'block'\nthreshold = 0"
    )
    asked = json.loads(cli("ask", "Q", "--config", path)[1])
    assert asked["answer"] is None
    assert server.requests[-1]["temperature"] == 0.5

    server.examined.clear()
    records = write_lines(tmp_path / "a.jsonl", [{"question": "What is the capital of Norway?", "response": "Oslo."}])
    scored = json.loads(cli("score", records, "--config", path)[1])
    assert scored["threshold"] == 0
    assert "writer" in scored["examiner_note"]

    g = Guard.from_config(path, model=model, tokenizer=tokenizer, sampling=Sampling(seed=3))
    with pytest.raises(BlockedError):
        g.generate("Q")
    assert server.requests[-1].items() >= {"temperature": 0.5, "seed": 3}.items()
    assert server.headers[-1]["Authorization"] == "Bearer sesame"
    lenient = Guard.from_config(path, model=model, tokenizer=tokenizer, settings=Settings(threshold=1))
    assert lenient.generate("Q").verdict.status == "passed"


def test_a_kind_takes_the_files_fallback_unless_it_only_flags(config):
    text = "policy = 'block'\nfallback = 'No.'\nkinds.recall.policy = 'flag'\nkinds.grounded.policy = 'trim'"
    expected = ByKind({"recall": Flag(), "grounded": Trim() | Fallback("No.")}, Fallback("No."))
    assert repr(Config.load(config(text)).guard_policy()) == repr(expected)
    assert Config.load(config("policy = 'block'\nkinds.recall.threshold = 0.2")).guard_policy() == Block()
    assert Config.load(config("policy = 'shadow'")).guard_policy() == Flag()

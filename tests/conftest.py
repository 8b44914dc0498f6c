import sys

import pytest
import tiny
from helpers import SMALL_MODEL
from hypothesis import settings
from rfs_guardrail.adapters.cli import main
from servers import ChatServer

from rfs_guardrail import Guard, Settings
from rfs_guardrail.capture.loading import load
from rfs_guardrail.capture.reader import Reader

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer():
    return tiny.tokenizer()


@pytest.fixture(scope="session")
def model():
    return tiny.model()


@pytest.fixture(scope="session")
def reader(model, tokenizer):
    return Reader(model, tokenizer, Settings())


@pytest.fixture(scope="session")
def guard(model, tokenizer):
    return Guard(model, tokenizer)


@pytest.fixture(scope="session")
def small():
    """SmolLM2-135M and its tokenizer."""
    return load(SMALL_MODEL, device="cpu")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory, model, tokenizer):
    folder = tmp_path_factory.mktemp("models") / "tiny-llama"
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `rfs-guard` in this process, and gives its exit status, standard output and standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rfs-guard", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def lenient(model, tokenizer):
    """Passes whatever it can check."""
    return Guard(model, tokenizer, settings=Settings(threshold=1))


@pytest.fixture(scope="session")
def strict(model, tokenizer):
    """Flags whatever it can check."""
    return Guard(model, tokenizer, settings=Settings(threshold=0))


@pytest.fixture
def server():
    with ChatServer() as running:
        yield running
        running.shutdown()

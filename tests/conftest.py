import gc
import os
import re
import shutil
import ssl
import sys
import tempfile
from functools import cache

# Entrance tests and converted weights are kept there. huggingface_hub reads it on import; each worker needs its own.
os.environ["HF_ASSETS_CACHE"] = tempfile.mkdtemp(prefix="rfs-tests-")

import pytest
import tiny
import torch
from browser import chromium
from helpers import SMALL_MODEL
from hypothesis import settings
from rfs_guardrail.adapters.cli import main
from servers import BY_PORT, ChatServer

from rfs_guardrail import Guard, Settings, Upstream
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.checks.examining import entrance
from rfs_guardrail.model.loading import load

ASSETS = os.environ["HF_ASSETS_CACHE"]

if os.environ.get("PYTEST_XDIST_WORKER"):  # each worker, and what it starts, keeps to one core
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

# Each HTTP client would read all certificates anew, which takes longer than most tests do.
ssl.create_default_context = cache(ssl.create_default_context)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(ASSETS, ignore_errors=True)


def pytest_collection_finish():
    """The imported libraries hold millions of objects, which every full collection would go through again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def one_entrance_test_for_like_models():
    """ChatServers without an examiner all answer alike, and so does the small model, however it was loaded.

    The first of each takes the test, which saves 0.3 s for each other server and 20 s for each other model.
    """
    take_test, results = entrance.take_test, {}

    def shared(examiner):
        port = re.search(r"127\.0\.0\.1:(\d+)", examiner.identity)
        server = port and BY_PORT.get(int(port[1]))
        if not (examiner.name == SMALL_MODEL or (server and not server.examiner)):
            return take_test(examiner)
        if bool(server) not in results:
            results[bool(server)] = take_test(examiner)
        return results[bool(server)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entrance, "take_test", shared)
        yield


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
    return load(SMALL_MODEL, "float32", "cpu")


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


@pytest.fixture(scope="module")
def upstream():
    """Like `server`, for a file whose tests share one Guard."""
    with ChatServer() as running:
        yield running
        running.shutdown()


@pytest.fixture
def behind(model, tokenizer, server):
    """Makes a Guard that reads what `server` writes. It flags all that it can check, unless told otherwise."""

    def make(path="/v1", threshold=0, upstream=None, examiner="auto", **settings):
        reading = Settings(threshold=threshold, **settings)
        writer = Upstream(server.url + path, **upstream or {})
        return Guard(model, tokenizer, upstream=writer, examiner=examiner, settings=reading)

    return make


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 900, "height": 700})

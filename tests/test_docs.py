"""The examples and the docs' Python snippets run, on the small model."""

import re
import runpy
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from helpers import SMALL_MODEL
from servers import proxy

from rfs_guardrail import Guard, Sampling

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def small_and_short(monkeypatch, small, tmp_path, request):
    build = Guard.__init__
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rfs_guardrail.guarding.guard.load", lambda *_, **__: small)
    tokens = 24 if "example" in request.fixturenames else 8  # only an example's output is read
    short = {"sampling": Sampling(max_new_tokens=tokens, seed=0)}
    monkeypatch.setattr(Guard, "__init__", lambda guard, *args, **options: build(guard, *args, **options | short))


@pytest.mark.parametrize(
    "example",
    [path for path in sorted((ROOT / "examples").glob("*.py")) if "chat" not in path.stem],
    ids=lambda path: path.stem,
)
def test_an_example_gives_a_verdict(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(example), SMALL_MODEL])
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out.lower()
    assert re.search("passed|flagged|unscored", printed)
    assert ("do not seem to bear out" in printed) == (example.stem == "rag_chain")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_pages_snippets_run_in_order(page, server, guard):
    names, text = {}, page.read_text("utf-8")
    ollama = server.url if "ChatOllama(" in text else f"{server.url}/api"  # that client adds /api by itself
    with proxy(guard) as url:
        ports = {"11434": ollama, "8080": server.url, "8642": url}
        for snippet in SNIPPET.findall(text):
            code = re.sub(r"http://(?:localhost|127\.0\.0\.1):(\d+)", lambda found: ports[found[1]], snippet)
            exec(compile(code, page.name, "exec"), names)
    assert isinstance(names["g"], Guard)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_folder_is_on_the_architecture_page_and_in_the_wheel():
    sources = [*ROOT.glob("rfs_guardrail/**/*.py"), *ROOT.glob("adapters/**/*.py")]
    folders = {path.parent for path in sources}
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    named = set(re.findall(r"`(?:rfs_guardrail/)?(\w+)/`", page))
    assert {folder.name for folder in folders} - named == {"rfs_guardrail"}
    modules = {path.name for path in (ROOT / "rfs_guardrail").glob("[a-z]*.py")}
    assert modules - set(re.findall(r"`(\w+\.py)`", page)) == set()
    packaged = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {name.rpartition(".")[2] for name in packaged} == {folder.name for folder in folders}


def test_no_two_classes_share_a_name():
    sources = (
        path.read_text("utf-8") for folder in ("rfs_guardrail", "adapters") for path in (ROOT / folder).rglob("*.py")
    )
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []

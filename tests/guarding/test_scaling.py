"""What the examiner is asked grows no faster than the claims, the sources and the clients."""

import importlib
from pathlib import Path

import pytest

from rfs_guardrail import Trim
from rfs_guardrail.guarding.clearing import Clearing
from rfs_guardrail.verdict import Chunk


@pytest.fixture(scope="module")
def scaling():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        yield importlib.import_module("scaling")


@pytest.fixture(scope="module", params=["served", "local"])
def bench(scaling, request):
    with scaling.CachingServer() as server:
        bench = scaling.Bench(server, request.param)
        bench.claims(1)  # the examples are cached from then on
        yield bench
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "size", "requests"),
    [("claims", 3, [4, 31]), ("passages", 5, [11, 11]), ("fields", 2, [3, 21])],
)
def test_each_claim_is_one_question_and_the_sources_are_read_once(scaling, bench, name, size, requests):
    scenario = getattr(scaling.Bench, name)
    small, large = (scaling.cost_of(bench, scenario, one) for one in (size, 10 * size))
    assert [small.requests, large.requests] == requests
    assert large.tokens < 10 * small.tokens


def test_clients_that_take_turns_do_not_push_each_others_sources_out(scaling, bench):
    with bench.serving():
        scaling.cost_of(bench, scaling.Bench.streaming_clients, 1)
        alone, together = (scaling.cost_of(bench, scaling.Bench.streaming_clients, count) for count in (1, 4))
    assert [alone.requests, together.requests] == [4, 16]
    assert together.tokens < 4 * 1.5 * alone.tokens


def looks_at(sentences, monkeypatch, seconds_for_a_word):
    """Return the length of the text of each look. A look takes a second."""
    now, clearing, lengths = [0.0], Clearing(Trim()), []
    monkeypatch.setattr("rfs_guardrail.guarding.clearing.monotonic", lambda: now[0])
    for word in ("The warehouse in Leeds has many lamps in stock. " * sentences).split():
        now[0] += seconds_for_a_word
        if message := clearing.add([Chunk(phase="answer", text=f"{word} ")]):
            lengths.append(len(message["content"]))
            now[0] += 1
    return lengths


def test_a_stream_that_outruns_its_looks_gets_fewer_of_them(monkeypatch):
    lengths = looks_at(100, monkeypatch, 0)
    assert len(lengths) < 20
    assert sum(lengths) < 5 * 100 * 48


def test_a_stream_that_its_looks_keep_up_with_gets_one_for_each_sentence(monkeypatch):
    assert len(looks_at(30, monkeypatch, 1)) == 29

"""The server as an operator meets it: keys, limits, clients that leave, metrics, shutdown; and the scoring client."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from helpers import QUESTION, RESPONSE
from servers import Stall, answers, closed_port, proxy, wait_until

from rfs_guardrail import Guard, InputError, RemoteScorer, Upstream, UpstreamError
from rfs_guardrail.decoding.picker import Picker

ASK = {"model": "writer", "messages": [{"role": "user", "content": QUESTION}]}
CHAT = "/v1/chat/completions"


def metric(url, name):
    return float(re.search(rf"^{re.escape(name)} (\S+)", httpx.get(f"{url}/metrics").text, re.MULTILINE)[1])


def test_a_key_guards_all_but_the_page_and_the_probes(behind):
    with proxy(behind(), api_key="k3y") as url, httpx.Client(base_url=url) as client:
        assert [client.get(path).status_code for path in ("/", "/health", "/ready")] == [200] * 3
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert {client.get(path, headers=headers).status_code for path in ("/v1/models", "/metrics")} == {401}
            assert {client.post(path, headers=headers).status_code for path in (CHAT, "/v1/score", "/v1/feedback")} == {
                401
            }
        assert client.post(CHAT, json=ASK, headers={"Authorization": "Bearer k3y"}).status_code == 200


def test_without_a_key_other_sites_are_refused(behind, server):
    with proxy(behind()) as url:
        for headers in ({"Origin": "http://site.test"}, {"Origin": "null"}, {"Host": "site.test"}):
            assert httpx.post(url + CHAT, json=ASK, headers=headers).status_code == 403
        assert not server.requests
        assert httpx.post(url + CHAT, json=ASK, headers={"Origin": url}).status_code == 200


def test_a_bad_address_fails_before_the_model_loads(cli, server):
    status, _, err = cli("serve", "--host", "0.0.0.0", "--model", "absent")
    assert (status, "needs an API key" in err) == (2, True)
    status, _, err = cli("serve", "--port", server.server_port, "--model", "absent")
    assert (status, "Cannot listen" in err) == (2, True)


def test_bad_requests_and_limits(behind, server):
    long = [{"role": "user", "content": "a" * 600}]
    cases = [
        ({"content": b"{"}, 400, "not JSON"),
        ({"content": b"[" * 1_900}, 400, "not JSON"),
        ({"json": []}, 400, "JSON object"),
        ({"json": {"messages": []}}, 400, "messages"),
        ({"json": ASK | {"n": 99}}, 400, "16"),
        ({"json": ASK, "headers": {"X-Guard-Policy": "lax"}}, 400, "unguarded"),
        ({"content": b" " * 2_001}, 413, "2,000 bytes"),
        ({"content": iter([b" " * 1_500] * 2)}, 413, "2,000 bytes"),
        ({"json": ASK | {"messages": long}}, 413, "500 tokens"),
    ]
    with proxy(behind(max_tokens=500), max_body=2_000) as url:
        for request, status, words in cases:
            response = httpx.post(url + CHAT, **request)
            assert (response.status_code, words in response.json()["error"]["message"]) == (status, True), request
        assert "chat/completions" in httpx.get(f"{url}/nowhere").json()["error"]["message"]
    assert not server.requests


@pytest.mark.parametrize("stream", [False, True])
async def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(behind, server, stream):
    server.script.append(stall := Stall())
    with proxy(behind(), max_requests=1) as url:
        async with httpx.AsyncClient(base_url=url, timeout=60) as client:
            first = asyncio.create_task(client.post(CHAT, json=ASK | {"stream": stream}))
            await asyncio.to_thread(stall.begun.wait, 30)
            refused = await client.post(CHAT, json=ASK)
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
            first.cancel()
            assert await asyncio.to_thread(stall.hung_up.wait, 30)
            wait_until(lambda: metric(url, "rfs_guard_active_requests") == 0)
            assert (await client.post(CHAT, json=ASK)).status_code == 200


def test_a_client_that_leaves_stops_the_model_in_process(guard, monkeypatch):
    picked = []
    monkeypatch.setattr(Picker, "pick", lambda *_: picked.append(1) or 70)
    with proxy(guard) as url:
        with httpx.stream("POST", url + CHAT, json=ASK | {"stream": True, "max_tokens": 4_000}, timeout=60) as response:
            next(response.iter_lines())
        wait_until(lambda: not any(thread.name.startswith("rfs-guardrail") for thread in threading.enumerate()))
    assert len(picked) < 3_000


def test_a_held_answer_is_kept_alive(behind, server):
    server.script.append(stall := Stall())
    request = ASK | {"stream": True, "model": "writer:retry"}
    with proxy(behind(threshold=1), keep_alive=0.05) as url, httpx.stream("POST", url + CHAT, json=request) as response:
        lines = response.iter_lines()
        assert [next(lines) for _ in range(3)] == [": keep-alive", "", ": keep-alive"]
        stall.release.set()
        assert "It is 42." in "".join(lines)


async def test_scoring_is_batched_off_the_loop_and_skips_those_who_left(guard, monkeypatch):
    batches, gate, measure = [], threading.Event(), guard.scorer.measure

    def slow(window, **options):
        batches.append([submission.record["id"] for submission in window])
        gate.wait(30)
        return measure(window, **options)

    async def active(count):
        await asyncio.to_thread(wait_until, lambda: metric(url, "rfs_guard_active_requests") == count)

    monkeypatch.setattr(guard.scorer, "measure", slow)
    with proxy(guard) as url:
        tasks = []
        for number in range(4):
            tasks.append(asyncio.create_task(RemoteScorer(url).ascore(QUESTION, f"It is {number}.", id=number)))
            await active(number + 1)
        tasks.pop(2).cancel()
        await active(3)
        gate.set()
        assert [verdict.steps[0].text for verdict in await asyncio.gather(*tasks)] == [
            "It is 0.",
            "It is 1.",
            "It is 3.",
        ]
    assert batches == [[0], [1, 3]]


async def test_the_remote_scorer_gives_what_a_guard_does(guard):
    records = [(QUESTION, RESPONSE), {"id": 7}]
    with proxy(guard, api_key="k3y") as url:
        remote = RemoteScorer(f"{url}/v1", api_key="k3y")
        assert remote.score(QUESTION, RESPONSE) == guard.score(QUESTION, RESPONSE)
        assert remote.score_batch(records) == await remote.ascore_batch(records) == guard.score_batch(records)
        many = [(QUESTION, "42")] * 40 + [{"id": 7}]
        for verdicts in (remote.score_batch(many), await remote.ascore_batch(many)):
            assert verdicts[40].reason.startswith("bad record: record 40:")
        with pytest.raises(InputError, match="nothing to check"):
            remote.score(QUESTION, None)
        with pytest.raises(UpstreamError, match="API key"):
            RemoteScorer(url).score(QUESTION, RESPONSE)
        code = f"import sys, rfs_guardrail as r; r.RemoteScorer('{url}', api_key='k3y').score('Q', 'A')"
        code += "; print(*sys.modules)"
        loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "transformers", "numpy"} & set(loaded)


def test_readiness_follows_the_upstream(model, tokenizer):
    with proxy(Guard(model, tokenizer, upstream=Upstream(f"http://127.0.0.1:{closed_port()}", retries=0))) as url:
        assert [httpx.get(url + path).status_code for path in ("/health", "/ready", "/v1/models")] == [200, 503, 502]
        assert httpx.post(url + CHAT, json=ASK).json()["error"]["type"] == "upstream_error"


def test_metrics_always_and_spans_only_when_configured(behind, monkeypatch):
    exported = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            exported.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        for configured in (False, True):
            if configured:
                monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
            with proxy(behind()) as url:
                httpx.post(url + CHAT, json=ASK)
                assert metric(url, 'rfs_guard_verdicts_total{cause="",status="passed"}') == 1
                assert metric(url, f'rfs_guard_requests_total{{route="{CHAT}",status="200"}}') == 1
            assert bool(exported) == configured
        collector.shutdown()
    assert all(word in b"".join(exported) for word in (b"chat", b"write", b"score", b"passed"))
    assert b"seven" not in b"".join(exported)


def test_a_request_that_outlasts_the_drain_gets_an_error_in_its_apis_shape(behind, server):
    server.script += (stalls := [Stall(), Stall(), Stall()])
    requests = [(CHAT, False), (CHAT, True), ("/api/chat", True)]
    with ThreadPoolExecutor(3) as pool, proxy(behind(), drain=1) as url:
        replies = [pool.submit(httpx.post, url + path, json=ASK | {"stream": on}, timeout=60) for path, on in requests]
        assert all(stall.begun.wait(30) for stall in stalls)
    whole, streamed, lines = (reply.result() for reply in replies)
    assert (whole.status_code, whole.json()["error"]["type"]) == (503, "server_error")
    assert json.loads(streamed.text.split("data: ")[-2])["error"] == whole.json()["error"]
    assert json.loads(lines.text.splitlines()[-1]) == {"error": whole.json()["error"]["message"]}


def test_the_command_drains_at_a_signal_and_logs_no_key(server, model_folder):
    server.script.append(stall := Stall())
    command = [sys.executable, "-m", "rfs_guardrail.adapters.cli", "serve", "--model", model_folder, "--port", "0"]
    command += ["--upstream", server.url, "--api-key", "k3y", "--upstream-key", "0ther"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor(1) as pool:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://[\d.:]+", line)))
            reply = pool.submit(
                httpx.post, f"{url}{CHAT}?k3y", json=ASK, headers={"Authorization": "Bearer k3y"}, timeout=60
            )
            assert stall.begun.wait(30)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: not answers(f"{url}/health"))
            stall.release.set()
            assert reply.result().json()["guard"]["steps"][-1]["text"] == "It is 42."
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()

"""Against llama.cpp's real server, with SmolLM2-135M."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import anthropic
import httpx
import ollama
import openai
import pytest
from examiners import doubting_the_second_claim
from gguf_files import write_gguf
from langchain_deepseek import ChatDeepSeek
from servers import answers, closed_port, proxy, wait_until

from rfs_guardrail import Guard, Repair, Trim, Upstream, UpstreamError, guard, last_result
from rfs_guardrail.checks.examining.examiner import Question, Topic
from rfs_guardrail.checks.examining.served import ServedExaminer

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server on PATH")
QUESTION = "What is the capital of France?"
TOOLS = [{"type": "function", "function": {"name": "ring", "parameters": {"type": "object", "properties": {}}}}]


@pytest.fixture(scope="module")
def weights(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "small.gguf"
    write_gguf(*small, path)
    yield path
    path.unlink()


@contextmanager
def serving(path, *options):
    port = closed_port()
    command = ["llama-server", "-m", path, "--port", str(port), "-c", "2048", "-t", "1", "-np", "2", "--no-warmup"]
    with subprocess.Popen(
        [*command, "--alias", "SmolLM2-135M-Instruct", *options], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or answers(f"http://127.0.0.1:{port}/health"))
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def llama(weights):
    with serving(weights) as url:
        yield url


@pytest.mark.skipif(not os.environ.get("RFS_SLOW_TESTS"), reason="takes a minute on one core; set RFS_SLOW_TESTS=1")
def test_its_small_model_is_turned_away_as_an_examiner(llama, model, tokenizer):
    verdict = Guard(model, tokenizer, upstream=llama).score(QUESTION, "It is Paris.")
    assert verdict.examiner is None
    assert "SmolLM2-135M-Instruct failed the entrance test" in verdict.examiner_note


def test_questions_get_log_odds_and_find_their_opening_in_its_cache(llama, monkeypatch):
    upstream, timings = Upstream(llama), []
    chunks = upstream.client.chunks

    async def noting(*arguments, **options):
        async for chunk in chunks(*arguments, **options):
            timings.append(chunk["timings"])
            yield chunk

    monkeypatch.setattr(upstream.client, "chunks", noting)
    examiner = ServedExaminer(upstream, "SmolLM2-135M-Instruct")
    topic = Topic("short", (("Answer Yes or No. Is snow cold?", "Yes"), ("Is ten less than two?", "No")))
    opening = "International visitors photograph contemporary architecture throughout September. " * 19
    replies = examiner.ask([Question(topic, f"{opening}\n\nIs {n} less than five?") for n in ("two", "six", "nine")])
    assert examiner.manner == "directly"
    assert examiner.gives_log_probabilities
    assert len({reply.log_odds for reply in replies} - {None, -2, 2}) == 3
    assert timings[-3]["prompt_n"] > 150
    assert all(one["prompt_n"] < 25 and one["cache_n"] > 150 for one in timings[-2:])


async def test_its_answer_and_verdict_are_those_of_the_model_in_process(llama, small):
    options = {"temperature": 0, "max_new_tokens": 12}
    remote, local = (
        await Guard(*small, examiner=None, upstream=llama).agenerate(QUESTION, **options),
        Guard(*small, examiner=None).generate(QUESTION, **options),
    )
    assert "Paris" in remote.answer == local.answer
    assert remote.verdict.risk == pytest.approx(local.verdict.risk, abs=0.01)
    assert remote.attempts[0].prompt_tokens == local.attempts[0].prompt_tokens


def test_a_repair_goes_on_from_the_sentence_that_was_streamed(llama, model, tokenizer):
    examiner = doubting_the_second_claim()
    guard = Guard(model, tokenizer, upstream=llama, examiner=examiner, policy=Repair(2) | Trim())
    *chunks, result = guard.stream("Tell me about Paris.", temperature=0, max_new_tokens=64)
    cleared, doubted, *_ = examiner.seen
    assert chunks[0].text == cleared
    assert "".join(chunk.text for chunk in chunks) == result.answer
    assert result.attempts[1].answer.startswith(cleared)
    assert result.attempts[1].answer.count(cleared) == 1
    assert doubted not in result.answer


def test_its_error_comes_through(llama, small):
    with pytest.raises(UpstreamError, match=r"HTTP 400.*context"):
        Guard(*small, examiner=None, upstream=Upstream(llama)).generate("word " * 1_200)


def test_anthropics_client_behind_the_proxy(llama, small):
    request = {"model": "SmolLM2-135M-Instruct", "messages": [{"role": "user", "content": QUESTION}]}
    greedy = request | {"max_tokens": 12, "extra_body": {"temperature": 0}}
    with proxy(Guard(*small, examiner=None, upstream=llama), highlights=False) as url:
        client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
        with client.messages.stream(**greedy) as stream:
            (verdict,) = [event.guard for event in stream if event.type == "message_delta"]
            streamed = stream.get_final_message()
        stopped = client.messages.create(**greedy, stop_sequences=["Rome", " Paris"])
        blocked = client.messages.create(**greedy | {"model": f"{request['model']}:block", "max_tokens": 3})
        count = client.messages.count_tokens(**request)
    assert "Paris" in streamed.content[0].text
    assert streamed.stop_reason == "end_turn"
    assert verdict["cause"] is None
    assert count.input_tokens == streamed.usage.input_tokens + streamed.usage.cache_read_input_tokens
    assert stopped.content[0].text == streamed.content[0].text.partition(" Paris")[0]
    assert blocked.stop_reason == "refusal"
    assert blocked.guard["cause"] == "truncated"


def test_it_takes_a_request_as_codex_sends_it(llama, small):
    function = {"type": "function", "name": "add", "parameters": {"type": "object", "properties": {}}}
    spaced = {"type": "namespace", "name": "sums", "description": "Sums.", "tools": [function]}
    with proxy(Guard(*small, examiner=None, upstream=llama)) as url:
        response = openai.OpenAI(base_url=f"{url}/v1", api_key="none").responses.create(
            model="SmolLM2-135M-Instruct",
            instructions="Be brief.",
            input=[{"role": "developer", "content": "Be right."}, {"role": "user", "content": QUESTION}],
            tools=[{"type": "web_search"}, {"type": "custom", "name": "patch"}, spaced],
            max_output_tokens=12,
            temperature=0,
        )
    assert "Paris" in response.output_text


def test_behind_the_proxy(llama, small):
    with proxy(Guard(*small, examiner=None, upstream=llama)) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
        request = {"model": client.models.list().data[0].id, "messages": [{"role": "user", "content": QUESTION}]}
        whole = client.chat.completions.create(**request, max_tokens=3, temperature=0, n=2)
        chunks = list(client.chat.completions.create(**request, max_tokens=12, temperature=0, stream=True))
    assert [(choice.finish_reason, choice.guard["cause"]) for choice in whole.choices] == [("length", "truncated")] * 2
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (chunks[-1].guard["cause"], "timings" in chunks[-1].model_extra) == (None, True)


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_on_offer_costs_no_evidence(llama, model, tokenizer, stream):
    request = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "stop": ["."], "stream": stream}
    with proxy(Guard(model, tokenizer, examiner=None, upstream=llama)) as url:
        replies = [httpx.post(f"{url}/v1/chat/completions", json=request | more) for more in ({}, {"tools": TOOLS})]
    events = [reply.text.split("data: ")[-2] if stream else reply.text for reply in replies]
    plain, offered = (json.loads(event)["guard"] for event in events)
    assert offered["missing_evidence"] == []
    assert "writer" in offered["claims"][0]["checked_by"]
    assert offered["risk"] == pytest.approx(plain["risk"], abs=0.01)


def test_a_plain_langchain_client_that_streams_beside_tools_loses_no_evidence(llama, model, tokenizer):
    chat = ChatDeepSeek(model="small", base_url=llama, api_key="none", temperature=0).bind(tools=TOOLS, stop=["."])
    chunks = guard(Guard(model, tokenizer, examiner=None, upstream=llama))(chat).stream(QUESTION)
    assert "Paris" in "".join(chunk.text for chunk in chunks)
    assert (last_result().verdict.kind, last_result().verdict.missing_evidence) == ("recall", ())


def test_the_gaps_of_a_draft_model_are_named(weights, model, tokenizer):
    request = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "stop": ["."]}
    drafting = ("-md", weights, "-td", "1", "--spec-type", "draft-simple", "--spec-draft-n-max", "8")
    with serving(weights, *drafting, "--spec-draft-p-min", "0") as url:
        guard = Guard(model, tokenizer, examiner=None, upstream=url)
        streamed = guard.generate(QUESTION, temperature=0, stop=["."]).verdict
        (choice,) = httpx.post(f"{url}/v1/chat/completions", json=request | {"logprobs": True}).json()["choices"]
    whole = guard.score(QUESTION, choice["message"]["content"], logprobs=choice["logprobs"])
    for verdict in (streamed, whole):
        assert verdict.missing_evidence == ("logprob_gaps",)
        assert verdict.status == "unscored"
        assert "draft model" in verdict.reason


def test_ollamas_clients_are_told_that_its_template_takes_no_tools(llama, model, tokenizer):
    with proxy(Guard(model, tokenizer, examiner=None, upstream=llama)) as url:
        assert ollama.Client(url).show("SmolLM2-135M-Instruct").capabilities == ["completion"]

"""Against the real Ollama, with SmolLM2-135M, on both of its APIs. Its default context has no room for an examiner."""

import os
import shutil
import subprocess

import httpx
import ollama
import openai
import pytest
from examiners import doubting_the_second_claim
from helpers import SMALL_MODEL
from huggingface_hub import snapshot_download
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from langchain_openai import ChatOpenAI
from rfs_guardrail.adapters.langchain import verdict_of
from servers import answers, closed_port, proxy, wait_until

from rfs_guardrail import Guard, Repair, Retry, Settings, Trim, Upstream, UpstreamError, last_result
from rfs_guardrail import guard as guarding
from rfs_guardrail.checks.examining import questions
from rfs_guardrail.checks.examining.served import ServedExaminer
from rfs_guardrail.guarding.examiners import as_examiner
from rfs_guardrail.upstream.protocols import Ollama

pytestmark = pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama on PATH")
QUESTION = "What is the capital of France?"
ASKED = [{"role": "user", "content": QUESTION}]
CONTEXT = 256
TOO_LONG = [{"role": "user", "content": "word " * CONTEXT}, {"role": "assistant", "content": "Yes."}, *ASKED]
LOOPING = [{"role": "user", "content": "Repeat: " + "a " * 80}, {"role": "assistant", "content": "a " * 60}]
GREEDY = {"temperature": 0, "stop": ["."]}
both_apis = pytest.mark.parametrize("path", ["/api", "/v1"])


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    home, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{closed_port()}"
    weights = snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "*.safetensors"])
    shutil.copytree(weights, home / "weights")
    (home / "Modelfile").write_text("FROM ./weights\nPARAMETER num_thread 1\nPARAMETER seed 1\n")
    own = {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
    quiet = {"env": os.environ | own, "cwd": home, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["ollama", "serve"], **quiet) as process:
        try:
            wait_until(lambda: process.poll() is not None or answers(f"http://{address}"))
            subprocess.run(["ollama", "create", "small"], check=True, **quiet)
            yield f"http://{address}"
        finally:
            process.terminate()
    shutil.rmtree(home)


@pytest.fixture(scope="module")
def guarded(real, model, tokenizer):
    """The proxy in front of it, flagging all that it can check."""
    with proxy(Guard(model, tokenizer, examiner=None, upstream=real, settings=Settings(threshold=0))) as url:
        yield url


@both_apis
def test_an_answer_comes_with_its_log_probabilities(real, small, path):
    guard = Guard(*small, examiner=None, upstream=real + path)
    result = guard.generate(QUESTION, **GREEDY)
    assert ("Paris" in result.answer, result.verdict.cause) == (True, None)
    assert result.attempts[0].prompt_tokens > 10
    with proxy(guard) as url:
        asked = {"messages": ASKED, **GREEDY}
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked, headers={"X-Guard-Details": "on"}, timeout=60)
    tokens = reply.json()["guard"]["record"]["logprobs"]["content"]
    assert ("".join(token["token"] for token in tokens), len(tokens[0]["top_logprobs"])) == (result.answer, 5)


def test_langchains_client_brings_the_log_probabilities_of_a_name_with_accents(real, guard):
    chat = ChatOllama(model="small", base_url=real, logprobs=True, top_logprobs=5, num_predict=9, temperature=0)
    question = "Who composed the New World Symphony? It was Anton\u00edn Dvo\u0159\u00e1k. Repeat the name."
    reply = chat.invoke(question)
    verdict = guard.score("Who composed it?", reply.text, logprobs=reply.response_metadata["logprobs"])
    assert "\u0159" in reply.text
    assert (verdict.kind, verdict.missing_evidence) == ("recall", ())


def test_a_plain_langchain_client_loses_no_evidence_though_its_model_cannot_think(real, model, tokenizer):
    chat = ChatOllama(model="small", base_url=real, **GREEDY)
    reply = guarding(Guard(model, tokenizer, examiner=None, upstream=real))(chat).invoke(QUESTION)
    assert "Paris" in reply.text
    assert (last_result().verdict.kind, last_result().verdict.missing_evidence) == ("recall", ())


@both_apis
def test_a_long_chat_is_refused_until_there_is_room(real, model, tokenizer, path):
    with pytest.raises(UpstreamError, match=r"exceeds the context length.*--context-size"):
        Guard(model, tokenizer, examiner=None, upstream=real + path).generate(TOO_LONG, max_new_tokens=1)
    roomy = Guard(model, tokenizer, examiner=None, upstream=Upstream(real + path, context_size=2 * CONTEXT))
    assert roomy.generate(TOO_LONG, max_new_tokens=1).attempts[0].prompt_tokens > CONTEXT


@pytest.fixture
def roomy(real, model, tokenizer):
    return Guard(model, tokenizer, upstream=Upstream(f"{real}/v1", options={"options": {"num_ctx": 4 * CONTEXT}}))


@pytest.mark.skipif(not os.environ.get("RFS_SLOW_TESTS"), reason="takes half a minute; set RFS_SLOW_TESTS=1")
def test_its_small_model_is_turned_away_as_an_examiner(roomy):
    verdict = roomy.generate(QUESTION, **GREEDY).verdict
    assert verdict.examiner is None
    assert "failed the entrance test" in verdict.examiner_note


def test_its_small_model_gives_log_odds(real, roomy):
    asked = [questions.supported(["It opens at nine."], questions.Statement("It opens at ten."))]
    (served,) = roomy.scorer.examiners.choose("small").ask(asked)
    (by_langchain,) = as_examiner(ChatOllama(model="small", base_url=real, num_ctx=4 * CONTEXT)).ask(asked)
    assert served.log_odds not in (None, -2, 2)
    assert by_langchain.log_odds == pytest.approx(served.log_odds, abs=0.05)
    assert [running.context_length for running in ollama.Client(real).ps().models] == [4 * CONTEXT]


def test_a_question_that_does_not_fit_is_not_shortened(real):
    asked = questions.supported(["word " * CONTEXT], questions.Statement("It opens at ten."))
    (reply,) = ServedExaminer(Upstream(real), "small").ask([asked])
    assert "did not fit into its context" in reply.failure


def test_an_answer_that_outgrows_the_context_is_cut_off(real, model, tokenizer):
    guard = Guard(model, tokenizer, examiner=None, upstream=real)
    result = guard.generate("word " * 220 + "Write a very long story.", temperature=0, repetition_penalty=1.5)
    (attempt,) = result.attempts
    assert result.verdict.cause == "truncated"
    assert attempt.prompt_tokens + attempt.completion_tokens <= CONTEXT + 1


def test_a_looping_answer_is_cut_off_and_retried(real, model, tokenizer):
    guard = Guard(model, tokenizer, examiner=None, upstream=real, policy=Retry(2))
    result = guard.generate(LOOPING, temperature=0, repetition_penalty=1, max_new_tokens=40)
    assert (result.attempts[0].verdict.cause, len(result.attempts)) == ("truncated", 2)
    assert result.attempts[0].prompt_tokens == 0  # Ollama gave up, and never sent its counts


def test_earlier_thinking_and_a_tools_name_reach_its_template(real):
    template = "{{ range .Messages }}[{{ .Role }}|{{ .Thinking }}|{{ .ToolName }}|{{ .Content }}]{{ end }}"
    client = ollama.Client(real)
    client.create("echo", from_="small", template=template)
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        *ASKED,
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "2"},
    ]
    request = Ollama().request({"model": "echo", "messages": messages, "_debug_render_only": True})
    shown = httpx.post(f"{real}/api/chat", json=request, timeout=60).json()["_debug_info"]["rendered_template"]
    client.delete("echo")
    assert shown == f"[system|||Be brief.][user|||{QUESTION}][assistant|Hm.||][tool||add|2]"


def test_its_own_client_needs_only_another_host(real, guarded):
    direct, client = ollama.Client(real), ollama.Client(guarded)
    assert (client.list(), client.show("small:retry")) == (direct.list(), direct.show("small"))
    assert client.embed("small", "a").embeddings == direct.embed("small", "a").embeddings
    assert client.chat("small").done_reason == "load"
    assert [running.model for running in client.ps().models] == ["small:latest"]
    expected = direct.chat("small", ASKED, options=GREEDY)
    whole = client.chat("small", ASKED, options=GREEDY, logprobs=True)
    *parts, last = client.chat("small", ASKED, options=GREEDY, stream=True)
    assert whole.message.content == "".join(part.message.content for part in parts)
    assert whole.message.content.startswith(f"{expected.message.content}\n\n> **rfs-guard: doubted")
    assert "".join(token.token for token in whole.logprobs if not token.top_logprobs) == expected.message.content
    assert (last.done_reason, last.eval_count, last.eval_duration > 0) == ("stop", expected.eval_count, True)
    assert OllamaLLM(model="small", base_url=guarded, **GREEDY).invoke(QUESTION) == whole.message.content
    assert len(OllamaEmbeddings(model="small", base_url=guarded).embed_query("a")) == 576
    with pytest.raises(ollama.ResponseError, match="exceeds the context length") as refused:
        list(client.chat("small", TOO_LONG, stream=True))
    assert refused.value.status_code == 400


def test_nothing_changes_it_through_the_proxy(real, guarded):
    client = ollama.Client(guarded)
    for change in (lambda: client.delete("small"), lambda: client.copy("small", "other")):
        with pytest.raises(ollama.ResponseError, match="not passed on"):
            change()
    assert [found.model for found in ollama.Client(real).list().models] == ["small:latest"]


def test_its_command_works_through_the_proxy(guarded, behind, tmp_path):
    def run(host, *arguments):
        env, quiet = os.environ | {"HOME": str(tmp_path), "OLLAMA_HOST": host}, subprocess.DEVNULL
        return subprocess.check_output(
            ["ollama", *arguments], env=env, stdin=quiet, stderr=quiet, text=True, timeout=60
        )

    assert "small:latest" in run(guarded, "list")
    assert "rfs-guard: withheld" in run(guarded, "run", "small:block", QUESTION)
    with proxy(behind(threshold=1)) as other:
        assert ("writer" in run(other, "list"), "It is 42." in run(other, "run", "writer", QUESTION)) == (True, True)


def test_no_spelling_of_a_request_escapes_the_guard_or_shortens_the_chat(guarded):
    def post(path, **body):
        return httpx.post(guarded + path, json={"model": "small", "stream": False} | body, timeout=60).json()

    assert post("/api/generate", Prompt=QUESTION, Options=GREEDY)["guard"]["status"] == "flagged"
    for path in ("/api/chat", "/v1/chat/completions"):
        for field in ({"truncate": None}, {"truncate": True}, {"Truncate": True}):
            assert "context length" in str(post(path, messages=TOO_LONG, **field)["error"])
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    assert "guard" in post("/v1/chat/completions", messages=ASKED, **GREEDY, **thinking)


def test_a_model_is_loaded_as_chats_will_need_it(real, model, tokenizer):
    with proxy(
        Guard(model, tokenizer, examiner=None, upstream=Upstream(real, "small", context_size=2 * CONTEXT))
    ) as url:
        client = ollama.Client(url)
        assert (client.generate("other").done_reason, client.show("other").capabilities) == ("load", ["completion"])
        assert [running.context_length for running in client.ps().models] == [2 * CONTEXT]


def test_a_fixed_model_is_listed_as_ollama_lists_it(real, model, tokenizer):
    with proxy(Guard(model, tokenizer, examiner=None, upstream=Upstream(real, "small"))) as url:
        assert ollama.Client(url).list().models == [m for m in ollama.Client(real).list().models if "small:" in m.model]


def test_a_raw_prompt_that_is_passed_on_is_not_shortened(real, model, tokenizer):
    def generate(size):
        with proxy(Guard(model, tokenizer, examiner=None, upstream=Upstream(real, context_size=size))) as url:
            client = ollama.Client(url, headers={"X-Guard-Policy": "unguarded"})
            return client.generate("small", "word " * (CONTEXT + 50), raw=True, options={"num_predict": 1})

    with pytest.raises(ollama.ResponseError, match="context length"):
        generate(None)
    assert generate(2 * CONTEXT).prompt_eval_count > CONTEXT


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openais_client_needs_only_another_base_url(guarded):
    client = openai.OpenAI(base_url=f"{guarded}/v1", api_key="none", max_retries=0)
    assert client.models.retrieve("small").id == "small"
    assert len(client.embeddings.create(model="small", input="a").data[0].embedding) == 576
    response = client.responses.create(model="small", input=QUESTION, temperature=0, extra_body={"stop": ["."]})
    assert ("Paris" in response.output_text, response.guard["status"]) == (True, "flagged")
    with pytest.raises(openai.BadRequestError, match="context length"):
        client.chat.completions.create(model="small", messages=TOO_LONG)
    with pytest.raises(openai.BadRequestError, match="cannot be guarded"):
        client.completions.create(model="small", prompt="Paris is", max_tokens=2)
    assert client.completions.create(model="small:unguarded", prompt="Paris is", max_tokens=2).choices[0].text


def test_langchains_clients_get_the_verdict(guarded):
    headers = {"X-Guard-Verdict": "langchain"}
    for chat in (
        ChatOllama(model="small", base_url=guarded, client_kwargs={"headers": headers}, **GREEDY),
        ChatOpenAI(model="small", base_url=f"{guarded}/v1", api_key="none", default_headers=headers, **GREEDY),
    ):
        message = chat.invoke(QUESTION)
        assert ("Paris" in message.text, verdict_of(message).status) == (True, "flagged")


def test_a_repair_goes_on_from_the_sentence_that_was_streamed(real, model, tokenizer):
    examiner = doubting_the_second_claim()
    writer = Upstream(real, context_size=1_024)
    guard = Guard(model, tokenizer, upstream=writer, examiner=examiner, policy=Repair(2) | Trim())
    *chunks, result = guard.stream("Tell me about Paris.", temperature=0, max_new_tokens=64)
    cleared, doubted, *_ = examiner.seen
    assert chunks[0].text == cleared
    assert "".join(chunk.text for chunk in chunks) == result.answer
    assert result.attempts[1].answer.startswith(cleared)
    assert result.attempts[1].answer.count(cleared) == 1
    assert doubted not in result.answer

"""What servers leave out of their log-probabilities, or do to them, and what a verdict makes of that."""

import json
import math

import httpx
import numpy as np
import ollama
import pytest
from examiners import ScriptedExaminer, statement_in
from servers import delta, proxy, raw, sse

from rfs_guardrail import Guard, Repair, Trim, UpstreamError
from rfs_guardrail.records.logprobs import missing_from, server_doubts
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.labelling.samplers import Order, ServerSampler
from rfs_guardrail.scoring.profile import shipped
from rfs_guardrail.settings import Sampling

WHO = "Who built the old mill?"
ASKED = {"messages": [{"role": "user", "content": WHO}]}
TOKENS = ["The", " old", " mill", " was", " built", " by", " Har", "low", "."]
ANSWER = "".join(TOKENS)
TOOLS = [{"type": "function", "function": {"name": "ring", "parameters": {"type": "object", "properties": {}}}}]
SURE = np.array([12.0, 2, 1, 0.5, 0, -1, -2])
GUESSED = np.linspace(1, 0, 30)


def entry(token, logits=SURE, temperature=1, count=5):
    values = logits / temperature - np.logaddexp.reduce(logits / temperature)
    listed = [{"token": token + "x" * rank, "logprob": value} for rank, value in enumerate(values[:count])]
    return {"token": token, "logprob": values[0], "top_logprobs": listed}


def entries(name=SURE, **options):
    return [entry(token, name if token == " Har" else SURE, **options) for token in TOKENS]


def drafted(given, *tokens):
    return [one | {"logprob": 0.0, "top_logprobs": []} if one["token"] in tokens else one for one in given]


def left_out(given, *tokens):
    return [one for one in given if one["token"] not in tokens]


def completion(given, **fields):
    choice = {"message": {"content": ANSWER}, "finish_reason": "stop", "logprobs": given and {"content": given}}
    return raw({"model": "writer", "choices": [choice | fields]})


def streamed(given):
    chunks = [delta(content=one["token"]) for one in given]
    for chunk, one in zip(chunks, given, strict=True):
        chunk["choices"][0]["logprobs"] = {"content": [one]}
    return sse(*chunks, delta("stop"))


def mildly_sure_examiner(*wrong):
    doubted = ("violet walrus", *wrong)
    return ScriptedExaminer(memory=lambda question: 6 if any(map(statement_in(question).count, doubted)) else -3.5)


def refusing_tools_in_streams(handler):
    if handler.body.get("stream") and handler.body.get("logprobs"):
        raw({"error": {"message": "logprobs is not supported with tools + stream"}}, 400)(handler)
    else:
        completion(handler.body.get("logprobs") and entries(GUESSED))(handler)


def sglang(name, *, sharpens=True, default=0.6):
    def reply(handler):
        temperature = (handler.body.get("temperature", default) or 1) if sharpens else 1
        completion(entries(name, temperature=temperature), matched_stop=2)(handler)

    return [reply] * 10


@pytest.mark.parametrize(
    ("given", "missing"),
    [
        (None, "logprobs"),
        (drafted(entries(GUESSED), " Har"), "logprob_gaps"),
        (left_out(entries(GUESSED), " Har"), "logprob_gaps"),
        (left_out(entries(), "low"), "logprob_gaps"),
        (entries(np.log([0.6, *[0.01] * 40]), count=0), "logprob_alternatives"),
    ],
)
def test_what_is_missing_is_named_and_never_passes(behind, server, given, missing):
    server.script.append(completion(given))
    verdict = behind(threshold=0.99, examiner=None).generate(WHO).verdict
    assert verdict.missing_evidence == (missing,)
    assert (verdict.status, verdict.cause) == ("unscored", "no_evidence")
    assert verdict.missing_evidence_note in verdict.reason


@pytest.mark.parametrize("lose", [drafted, left_out])
@pytest.mark.parametrize(("name", "status"), [(SURE, "passed"), (GUESSED, "flagged")])
def test_a_gap_beside_the_name_leaves_its_doubt_as_it_was(guard, lose, name, status):
    whole = guard.score(WHO, ANSWER, logprobs=entries(name))
    gapped = guard.score(WHO, ANSWER, logprobs=lose(entries(name), " mill", " was"))
    assert whole.missing_evidence == ()
    assert gapped.missing_evidence == ("logprob_gaps",)
    assert (gapped.status, gapped.risk) == (status, whole.risk)
    assert "draft model" in gapped.to_markdown()


def test_a_part_of_a_name_can_show_a_guess(guard):
    verdict = guard.score(WHO, ANSWER, logprobs=drafted(entries(GUESSED), "low"))
    assert [(span.text, span.why) for span in verdict.spans] == [("Harlow", "guessed")]


@pytest.mark.parametrize(("name", "status"), [(SURE, "passed"), (GUESSED, "flagged")])
def test_the_objects_of_ollamas_client_count_as_their_data(guard, name, status):
    reply = ollama.ChatResponse(message={"role": "assistant", "content": ANSWER}, logprobs=entries(name))
    verdict = guard.score(WHO, ANSWER, logprobs=reply.logprobs)
    assert (verdict.status, verdict.missing_evidence) == (status, ())


@pytest.mark.parametrize(
    ("text", "tokens", "doubted"),
    [
        ("By Dvo\u0159ak.", ["By", " Dvo", "\ufffd", "\ufffd", "ak", "."], "\u0159"),
        ("\u0141ukasz did.", ["\ufffd", "\ufffd", "ukasz", " did", "."], "\u0141"),
        ("In \u6771\u4eac", ["In", " \ufffd", "\ufffd", "\ufffd", "\ufffd"], " \u6771\u4eac"),
        ("By Dvo\u0159ak.", ["By", "\ufffd", "\ufffd", "ak", "."], None),
    ],
)
def test_tokens_that_are_parts_of_a_character_stand_for_it_and_for_no_more(text, tokens, doubted):
    given = [entry(token, GUESSED if "\ufffd" in token else SURE) for token in tokens]
    found = server_doubts(given, text, [(0, len(text))])
    assert [text[token.start : token.end] for token in found if token.surprise > 1] == [doubted] * bool(doubted)
    assert missing_from(found, text, [(0, len(text))]) == (set() if doubted else {"logprob_gaps"})


def test_a_copy_is_not_taken_for_the_first_mention():
    text = "Harlow, I think. So Harlow it is."
    tokens = server_doubts([entry(" Harlow"), entry(" it"), entry(" is")], text, [(0, len(text))])
    assert missing_from(tokens, text, [(0, 6)]) == {"logprob_gaps"}
    assert missing_from(tokens, text, [(27, 32)]) == set()


def test_a_list_that_belongs_to_the_token_before_is_a_gap():
    first = entry("By")
    tokens = server_doubts([first, first | {"token": " Harlow", "logprob": -0.4}], "By Harlow", [(0, 9)])
    assert [token.missing for token in tokens] == [None, "logprob_gaps"]


@pytest.mark.parametrize(("log_odds", "status"), [(-3.5, "unscored"), (-8, "passed")])
def test_an_examiner_must_be_sure_enough_to_outweigh_a_guess(model, tokenizer, log_odds, status):
    examiner = ScriptedExaminer(memory=lambda question: 6 if "violet walrus" in question.text else log_odds)
    guard = Guard(model, tokenizer, examiner=examiner)
    assert guard.score(WHO, ANSWER, logprobs=entries()).status == "passed"
    assert guard.score(WHO, ANSWER, logprobs=drafted(entries(), " Har")).status == status


@pytest.mark.parametrize(("name", "is_sent_early"), [(SURE, True), (GUESSED, False)])
def test_a_guarded_stream_weighs_the_writers_doubt_before_it_sends_a_sentence(behind, server, name, is_sent_early):
    given = [*entries(name), *map(entry, [" It", " still", " stands", " there", "."])]
    server.script.append(streamed(given))
    examiner = ScriptedExaminer(memory=lambda question: 6 if "violet walrus" in question.text else -3)
    *sent, _ = behind(threshold=None, examiner=examiner).stream(WHO, policy=Trim())
    assert (sent[0].text == ANSWER) == is_sent_early


def test_a_repair_does_not_lose_the_fact_that_it_keeps(behind, server):
    server.script.append(streamed([*entries(), *map(entry, [" It", " burned", " down", "."])]))
    server.script.append(streamed(list(map(entry, [" It", " still", " stands", "."]))))
    result = behind(threshold=None, examiner=mildly_sure_examiner("burned")).generate(WHO, policy=Repair())
    assert (result.answer, result.verdict.status) == (f"{ANSWER} It still stands.", "passed")


@pytest.mark.parametrize("unread", [{"content": None}, {"tokens": [], "token_logprobs": []}])
def test_a_field_that_lists_no_tokens_is_a_loss_only_if_they_were_asked_for(behind, server, unread):
    server.script += [completion(None, logprobs=unread)] * 2
    asking = behind(threshold=None, examiner=mildly_sure_examiner())
    not_asking = behind(threshold=None, examiner=mildly_sure_examiner(), upstream={"options": {"logprobs": False}})
    assert asking.generate(WHO).verdict.status == "unscored"
    assert asking.score(WHO, ANSWER, logprobs=unread).status == "passed"
    assert not_asking.generate(WHO).verdict.status == "passed"


@pytest.mark.parametrize(("share_with_logprobs", "status"), [(0, "passed"), (1, "unscored")])
def test_a_profile_misses_only_what_it_was_fitted_with(model, tokenizer, share_with_logprobs, status):
    portable = shipped()["portable"]
    data = portable.data.model_copy(update={"with_logprobs": share_with_logprobs * portable.data.answers})
    profile = portable.model_copy(update={"proxy": True, "data": data})
    guard = Guard(model, tokenizer, examiner=mildly_sure_examiner(), profile=profile)
    assert guard.score(WHO, ANSWER, logprobs={"content": []}).status == status


def test_an_answer_from_passages_needs_no_log_probabilities(guard):
    assert guard.score(WHO, ANSWER, context=["Harlow built the old mill."]).missing_evidence == ()


def test_the_log_and_the_metrics_say_what_was_missing(behind, server, tmp_path):
    server.script.append(completion(drafted(entries(), " Har")))
    log = tmp_path / "audit.jsonl"
    with proxy(behind(threshold=None, examiner=None), audit_log=log, audit_text=False) as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=ASKED, timeout=60).json()
        metrics = httpx.get(f"{url}/metrics").text
    assert reply["guard"]["missing_evidence"] == ["logprob_gaps"]
    assert json.loads(log.read_text())["verdict"]["missing_evidence"] == ["logprob_gaps"]
    assert 'rfs_guard_missing_evidence_total{kind="logprob_gaps"} 1.0' in metrics
    assert 'rfs_guard_missing_evidence_total{kind="logprobs"} 0.0' in metrics


def test_a_stream_that_nobody_reads_is_given_up_for_the_log_probabilities(behind, server):
    server.script += [refusing_tools_in_streams] * 6
    guard = behind(threshold=None, examiner=None)
    with proxy(guard) as url:
        whole, streamed = (
            httpx.post(f"{url}/v1/chat/completions", json=ASKED | {"tools": TOOLS, "stream": stream}, timeout=60)
            for stream in (False, True)
        )
    assert whole.json()["guard"]["status"] == "flagged"
    assert '"missing_evidence": ["logprobs"]' in streamed.text
    order = Order("one", Record(question=WHO, tools=TOOLS), 1)
    ((_, sample),) = ServerSampler(guard.upstream).draw([order], Sampling(), 1)
    assert sample["logprobs"]["content"] == entries(GUESSED)


def test_a_client_gets_as_many_alternatives_as_it_asked_for(behind, server):
    server.script += [completion(entries()), raw({"error": "top_logprobs is at most 2"}, 400)]
    asked = ASKED | {"logprobs": True, "top_logprobs": 2}
    with proxy(behind(examiner=None)) as url:
        reply, _ = (httpx.post(f"{url}/v1/chat/completions", json=asked, timeout=60).json() for _ in range(2))
    assert [request["top_logprobs"] for request in server.requests] == [5, 5, 2]
    assert reply["choices"][0]["logprobs"]["content"] == entries(count=2)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.3}])
@pytest.mark.parametrize(("name", "status"), [(SURE, "unscored"), (GUESSED, "flagged")])
def test_sharpened_values_can_flag_but_not_pass(behind, server, sampling, name, status):
    server.script += sglang(name)
    guard = behind(threshold=None, examiner=None)
    for _ in range(2):
        verdict = guard.generate(WHO, **sampling).verdict
        assert (verdict.status, verdict.missing_evidence) == (status, ("raw_logprobs",))
    assert [request.get("max_tokens") for request in server.requests] == [None, 1, 1, None]


@pytest.mark.parametrize(
    ("started", "sampling"),
    [({"sharpens": False}, {"temperature": 0.3}), ({"default": 1}, {}), ({}, {"temperature": 0})],
)
def test_sglangs_raw_values_count_in_full(behind, server, started, sampling):
    server.script += sglang(SURE, **started)
    verdict = behind(threshold=None, examiner=None).generate(WHO, **sampling).verdict
    assert (verdict.status, verdict.missing_evidence) == ("passed", ())


@pytest.mark.parametrize("temperature", [0.2, 0.6, 0.9])
def test_undoing_a_temperature_gives_a_close_lower_bound(temperature):
    logits = np.array([3.0, 2.5, 1, 0.5, 0, -2, -3])
    sharpened = entry("a", logits, temperature) | {"temperature": temperature}
    (token,) = server_doubts([sharpened], "a", [(0, 1)])
    surprise = math.log(np.exp(logits).sum()) - logits[0]
    assert surprise - 0.01 < token.surprise <= surprise


def ollamas_reply(written):
    ending = {"done": True, "done_reason": "stop", "prompt_eval_count": 200, "eval_count": written}
    return raw({"message": {"content": ANSWER}, "logprobs": entries()} | ending)


@pytest.mark.parametrize(("version", "shift"), [("0.24.0", False), ("0.30.0-rc1", None), ("1.2.0", None), (7, False)])
def test_ollama_is_not_sent_what_would_reload_its_model(behind, server, version, shift):
    server.pages["/api/version"] = {"version": version}
    behind("/api", examiner=None).generate(WHO)
    assert server.requests[0].get("shift") is shift
    assert server.requests[0]["truncate"] is False


@pytest.mark.parametrize(("written", "cause"), [(56, None), (57, "truncated")])
def test_an_answer_for_which_ollama_shifted_its_context_is_cut_off(behind, server, written, cause):
    server.pages["/api/version"] = {"version": "0.30.0"}
    server.pages["/api/ps"] = {"models": [{"name": "writer:latest", "context_length": 256}]}
    server.script.append(ollamas_reply(written))
    assert behind("/api", threshold=None, examiner=None).generate(WHO).verdict.cause == cause


@pytest.mark.parametrize(
    "message",
    ["request (302 tokens) exceeds the available context size", "the prompt is longer than the context length"],
)
def test_each_of_ollamas_overflow_errors_gets_the_remedy(behind, server, message):
    server.script.append(raw({"error": message}, 400))
    with pytest.raises(UpstreamError, match="--context-size"):
        behind("/api", examiner=None).generate(WHO)


def test_ollamas_clients_are_told_what_the_upstream_can_do(behind, server):
    server.pages["/props"] = {"chat_template_caps": {"supports_tools": True}, "modalities": {"vision": True}}
    with proxy(behind(examiner=None)) as url:
        assert ollama.Client(url).show("writer").capabilities == ["completion", "tools", "vision"]


@pytest.mark.parametrize(("extra_samples", "status"), [(0, "unscored"), (2, "passed")])
def test_samples_that_agree_make_up_for_lost_doubt_beside_an_examiner_too(behind, server, extra_samples, status):
    server.script += [completion(None)] * 3
    guard = behind(threshold=None, examiner=mildly_sure_examiner(), extra_samples=extra_samples)
    assert guard.generate(WHO).verdict.status == status

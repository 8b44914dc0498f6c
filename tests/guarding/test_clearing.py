"""Trim, the guarded stream, and a Repair that keeps what was cleared. The examiner doubts the word "Secret"."""

import json
import random
import threading
from collections import Counter
from io import StringIO

import httpx
import pytest
from examiners import NO, YES, ScriptedExaminer, statement_in
from helpers import tokens_read
from langchain_core.output_parsers import StrOutputParser
from langchain_deepseek import ChatDeepSeek
from rfs_guardrail.adapters.langchain import GuardedChatModel
from rfs_guardrail.adapters.server.options import ServerOptions
from rich.console import Console
from servers import delta, doubting, proxy, raw, sse

from rfs_guardrail import (
    Block,
    BlockedError,
    Chunk,
    Fallback,
    Flag,
    Guard,
    Progress,
    Repair,
    Reporter,
    Retry,
    Trim,
    Upstream,
    guard,
)
from rfs_guardrail.checks.examining.examiner import ExaminerReply
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.decoding.picker import Picker

QUESTION = "Tell me about the shop."
PASSAGES = ["The shop is in Leeds. It opens at 9. It sells lamps, rugs and chairs."]
FIRST, WRONG, LAST = "The shop is in Leeds.", "It sells Secret maps.", "It opens at 9."
ANSWER, TRIMMED = f"{FIRST} {WRONG} {LAST}", f"{FIRST} {LAST}"
MESSAGES = [{"role": "user", "content": QUESTION}]
APIS = {
    "/v1/chat/completions": {"messages": MESSAGES, "logprobs": True, "top_logprobs": 1},
    "/v1/responses": {"input": QUESTION},
    "/api/chat": {"messages": MESSAGES, "logprobs": True},
    "/api/generate": {"prompt": QUESTION},
}
EXAMINER = ScriptedExaminer("Secret")
CLIENT = httpx.Client(timeout=60)


@pytest.fixture(scope="module")
def g(model, tokenizer, upstream):
    writer = Upstream(f"{upstream.url}/v1", "writer", retries=0)
    return Guard(model, tokenizer, upstream=writer, examiner=EXAMINER, policy=Trim())


@pytest.fixture(scope="module")
def url(g):
    with proxy(g, policy="trim", highlights=False) as running:
        yield running


@pytest.fixture(autouse=True)
def _afresh(upstream):
    upstream.script.clear()
    upstream.requests.clear()
    EXAMINER.asked.clear()


def say(upstream, *texts, **fields):
    upstream.script[:] = [{"content": text, "reasoning": ""} | fields for text in texts]


def stream(g, question=QUESTION, **options):
    """Gives the pieces of text, and the result, which is None if the answer is blocked."""
    pieces = []
    try:
        for event in g.stream(question, **{"context": PASSAGES} | options):
            if isinstance(event, Chunk):
                pieces.append(event.text)
    except BlockedError:
        return pieces, None
    return pieces, event


class Halting:
    """Writes a start, and the rest only once the test lets it."""

    def __init__(self, start, rest):
        self.start, self.rest, self.go_on, self.has_gone_on = start, rest, threading.Event(), False

    def __call__(self, handler):
        sse(delta(role="assistant", reasoning_content="Secret plans."), delta(content=self.start))(handler)
        self.go_on.wait(20)
        self.has_gone_on = True
        handler.wfile.write(f"data: {json.dumps(delta('stop', content=self.rest))}\n\n".encode())


def over_http(path):
    def way(g, url):
        with CLIENT.stream("POST", url + path, json=APIS[path] | {"model": "writer", "stream": True}) as reply:
            for line in reply.iter_lines():
                assert "Secret" not in line
                event = json.loads(line.removeprefix("data: ")) if "{" in line else {}
                for choice in event.get("choices", ()):
                    yield choice["delta"].get("content", "")
                if event.get("type") == "response.output_text.delta":
                    yield event["delta"]
                elif "done" in event:
                    yield event.get("response") or event.get("message", {}).get("content", "")

    return way


def client_of(g):
    return ChatDeepSeek(model="writer", base_url=g.upstream.url, api_key="none")


WAYS = {path: over_http(path) for path in APIS} | {
    "Guard": lambda g, _: (event.text for event in g.stream(QUESTION) if isinstance(event, Chunk)),
    "chat model": lambda g, _: (chunk.text for chunk in GuardedChatModel(g, client_of(g)).stream(QUESTION)),
    "own chat model": lambda g, _: (chunk.text for chunk in GuardedChatModel(g).stream(QUESTION)),
    "decorator": lambda g, _: guard(g)(client_of(g) | StrOutputParser()).stream(QUESTION),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_first_sentence_arrives_after_one_examination_while_the_rest_is_unwritten(g, url, upstream, way):
    upstream.script.append(writer := Halting(f"{FIRST} It", ANSWER.removeprefix(f"{FIRST} It")))
    pieces = filter(None, WAYS[way](g, url))
    assert next(pieces) == FIRST
    assert not writer.has_gone_on
    assert [statement_in(question) for question in EXAMINER.on("memory")] == [FIRST]
    writer.go_on.set()
    assert FIRST + "".join(pieces) == TRIMMED


def random_answer(chance):
    def sentence():
        return f"It sells {chance.choice(['red', 'old', 'Secret'])} lamps of make k{chance.randrange(10**6)}."

    def items():
        return "The range:\n" + "\n".join(f"{number}. {sentence()}" for number in range(1, chance.randint(2, 4)))

    def table():
        return f"| Make | Note |\n|---|---|\n| A | {sentence()} |\n| B | {sentence()} |"

    return "\n\n".join(chance.choice([sentence, sentence, items, table])() for _ in range(chance.randint(1, 3)))


@pytest.mark.parametrize("policy", [Trim(), Repair(2) | Trim() | Fallback("Not sure.")], ids=["trim", "repair"])
def test_a_stream_is_the_final_answer_without_a_doubted_word_and_no_claim_is_examined_twice(
    g, upstream, policy, monkeypatch
):
    def examine(question):  # so near the threshold, the verdict on an old lamp depends on the number of claims
        statement = statement_in(question)
        return NO if "Secret" in statement or "walrus" in statement else -1.5 if "old" in statement else YES

    monkeypatch.setitem(EXAMINER.topics, "sources", examine)
    results = []
    for seed in (0, 6, 11):
        chance = random.Random(seed)
        say(upstream, f"{FIRST}\n\n{random_answer(chance)}", random_answer(chance))
        EXAMINER.asked.clear()
        pieces, result = stream(g, policy=policy)
        results.append(result)
        assert "".join(pieces) == result.answer
        assert max(Counter(EXAMINER.asked).values()) == 1
        seen = result.answer + json.dumps(result.brief())
        assert "Secret" not in seen
        doubted = [claim.text for claim in result.verdict.claims if claim.status in ("doubted", "unchecked")]
        assert [text for text in doubted if text in seen] == []
        assert result.trimmed == (result.verdict.status != "passed")
    assert any(result.trimmed for result in results)


def test_streamed_and_whole_answers_are_trimmed_alike(g, upstream):
    text = f"{FIRST}\n\nIt sells:\n1. Secret maps\n2. Lamps\n3. Rugs\n\n## Prices\n{WRONG}"
    say(upstream, text, text)
    pieces, result = stream(g)
    assert pieces == [FIRST, "\n\nIt sells:\n1. Lamps", "\n2. Rugs"]
    assert g.generate(QUESTION, context=PASSAGES).answer == result.answer


def test_a_cleared_sentence_keeps_the_risk_at_which_it_went_out(g, upstream, monkeypatch):
    odds = {FIRST: YES, LAST: YES, "It sells lamps.": YES, "It sells rugs.": YES}
    monkeypatch.setitem(EXAMINER.topics, "sources", lambda question: odds.get(statement_in(question), NO))
    say(upstream, FIRST, " ".join(odds), " ".join(odds))
    alone, whole = (g.generate(QUESTION, context=PASSAGES).verdict.claims[0].risk for _ in range(2))
    assert whole < alone
    assert stream(g)[1].verdict.claims[0].risk == pytest.approx(alone)


def test_long_sources_and_long_answers_cost_each_claim_one_question_and_each_token_few_readings(g, upstream, model):
    text = " ".join(f"It sells lamps of make k{number}." for number in range(12))
    say(upstream, text, text)
    with tokens_read(model) as counts:
        assert len(stream(g)[0]) == 12
    assert sum(counts) < 6 * len(text)  # reading each start anew would take over 8 times its length
    EXAMINER.asked.clear()
    say(upstream, ANSWER)
    stream(g, context=[*PASSAGES, *(f"Branch {number} is shut on day {number}. " * 12 for number in range(30))])
    assert [statement_in(question) for question in EXAMINER.on("sources")].count(FIRST) == 1


@pytest.mark.parametrize(
    "text",
    [
        f"{WRONG} {LAST}",
        f"Hello there! {WRONG} {LAST}",
        '{"town": "Leeds",\n "sells": "Secret maps",\n "opens": 9}',
        '```json\n{"town": "Leeds", "sells": "Secret maps"}\n```',
    ],
)
def test_without_its_answer_or_as_json_nothing_is_sent_and_the_next_policy_decides(g, upstream, text):
    say(upstream, text, text)
    assert stream(g, policy=Trim() | Flag()) == ([], None)
    assert stream(g, policy=Trim() | Fallback("Not sure."))[0] == ["Not sure."]


def test_a_fallback_follows_the_cleared_sentences_if_the_marked_answer_goes(g, upstream):
    say(upstream, f"{FIRST}\n\nAnswer: Secret maps")
    pieces, result = stream(g, policy=Trim() | Fallback("Not sure."))
    assert pieces == [FIRST, "\n\nNot sure."]
    assert result.answer == "".join(pieces)


def test_a_turn_with_a_call_is_never_trimmed(g, upstream):
    tool = {"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}
    say(upstream, ANSWER, call=("look", {}))
    assert stream(g, tools=[tool]) == ([], None)


def test_unchecked_claims_go_unless_wanted_and_always_if_the_examiner_is_down(g, upstream, monkeypatch):
    def examine(question):
        return {WRONG: unanswered, FIRST: YES, LAST: YES}.get(statement_in(question), NO)

    monkeypatch.setitem(EXAMINER.topics, "sources", examine)
    cases = [(None, Trim(), TRIMMED), (None, Trim(on_unscored="flag"), ANSWER)]
    for unanswered, policy, expected in [*cases, (ExaminerReply(failure="down"), Trim(on_unscored="flag"), TRIMMED)]:  # noqa: B007
        say(upstream, ANSWER)
        pieces, result = stream(g, policy=policy, threshold=0.999)
        assert "".join(pieces) == expected
        assert result.verdict.status == "unscored"
    monkeypatch.setitem(EXAMINER.topics, "sources", lambda _: ExaminerReply(failure="down"))
    say(upstream, TRIMMED)
    assert stream(g, policy=Trim(on_unscored="flag")) == ([], None)


def test_a_sentence_that_was_cut_off_is_left_out(g, upstream):
    say(upstream, f"{FIRST} It opens at", finish="length")
    assert stream(g)[0] == [FIRST]


@pytest.mark.parametrize("policy", [Retry(2) | Trim(), Repair(2) | Block(), Repair(2, resume=False)], ids=repr)
def test_a_policy_that_takes_only_whole_answers_sends_no_sentence_early(g, upstream, policy):
    say(upstream, ANSWER, TRIMMED)
    assert stream(g, policy=policy)[0] == [TRIMMED]


@pytest.mark.parametrize("goes_on_with", [f" {LAST}", TRIMMED], ids=["going on", "beginning anew"])
def test_a_repair_hangs_up_and_goes_on_from_the_cleared_text(g, upstream, goes_on_with):
    first = Halting(f"{ANSWER} It", " is big.")
    upstream.script[:] = [first, {"content": goes_on_with, "reasoning": "Not Secret maps."}]
    pieces, result = stream(g, policy=Repair(2))
    assert not first.has_gone_on
    first.go_on.set()
    assert pieces == [FIRST, f" {LAST}"]
    assert result.verdict.status == "passed"
    assert result.attempts[0].verdict.cause == "truncated"
    assert upstream.requests[1]["messages"][-1] == {"role": "assistant", "content": FIRST}
    assert upstream.requests[1]["continue_final_message"]


def test_a_server_that_refuses_opening_words_is_asked_for_the_rest_in_words(g, upstream):
    refusal = raw({"error": {"message": "Assistant response prefill is not allowed"}}, 400)
    upstream.script[:] = [{"content": ANSWER}, refusal, refusal, {"content": LAST}]
    assert g.generate(QUESTION, policy=Repair(2)).answer == TRIMMED
    assert f'so far ends in "{FIRST}"' in upstream.requests[-1]["messages"][-1]["content"]


def test_in_process_a_repair_goes_on_from_the_cleared_text_and_the_cache(model, tokenizer, monkeypatch):
    texts, scripts, inherited = [f"{ANSWER} It is big. " * 3, f" {LAST}"], {}, []
    local, resume = Guard(model, tokenizer, examiner=EXAMINER), Completion.resume

    def pick(picker, logits, earlier):
        if picker not in scripts:
            scripts[picker] = [*tokenizer.encode(texts.pop(0), add_special_tokens=False), tokenizer.eos_token_id]
        return scripts[picker].pop(0)

    def noted(completion, earlier, offset):
        resume(completion, earlier, offset)
        inherited.append(completion.capture.position)
        assert tokenizer.decode(completion.ids).endswith(FIRST)

    monkeypatch.setattr(Picker, "pick", pick)
    monkeypatch.setattr(Completion, "resume", noted)
    pieces, result = stream(local, policy=Repair(2), seed=0)
    assert pieces == [FIRST, f" {LAST}"]
    assert result.verdict.status == "passed"
    assert next(iter(scripts.values()))  # the first attempt was not written to its end
    assert inherited[0] > len(tokenizer.encode(PASSAGES[0]))


@pytest.mark.parametrize("path", APIS)
def test_a_trimmed_reply_has_no_doubted_word_in_any_field(url, upstream, path):
    upstream.script[:] = [{"content": ANSWER, "reasoning": "Secret maps."}]
    asked = APIS[path] | {"model": "writer", "stream": False}
    reply = CLIENT.post(url + path, json=asked, headers={"X-Guard-Details": "on"})
    assert TRIMMED in reply.text
    assert reply.json()["guard"]["trimmed"]
    assert reply.json()["guard"]["status"] == "flagged"
    assert "Secret" not in reply.text
    assert "logprob" not in reply.text.replace("logprobs", "")


def test_a_repaired_reply_lacks_the_reasoning_that_repeats_its_feedback(url, upstream):
    upstream.script[:] = [{"content": WRONG}, {"content": FIRST, "reasoning": "So not Secret maps."}]
    asked = APIS["/v1/chat/completions"] | {"model": "writer:repair-then-trim"}
    reply = CLIENT.post(f"{url}/v1/chat/completions", json=asked, headers={"X-Guard-Details": "on"})
    assert reply.json()["choices"][0]["message"]["content"] == FIRST
    assert reply.json()["guard"]["status"] == "passed"
    assert "Secret" not in reply.text


def test_the_note_says_that_something_was_left_out_and_a_blocking_server_offers_no_trimming(g, upstream):
    say(upstream, ANSWER)
    asked = {"model": "writer:trim", "messages": MESSAGES}
    with proxy(g) as url:
        content = CLIENT.post(f"{url}/v1/chat/completions", json=asked).json()["choices"][0]["message"]["content"]
    assert content.startswith(f"{TRIMMED}\n\n> **rfs-guard: trimmed.** A part of the answer was left out")
    assert not ServerOptions(policy="block").allows("trim")


@pytest.mark.parametrize(
    ("kept", "rejected", "written", "expected"),
    [
        ("It is red.", " It is Secret.", "- A lamp", "\n\n- A lamp"),
        ("1. A lamp", "\n2. A Secret", "2. A rug", "\n2. A rug"),
        ("1. A lamp", "\n2. A Secret", "That is all.", "\n\nThat is all."),
        ("It is red. It is big.", " It is Secret.", "It is big. It is old.", " It is old."),
    ],
)
def test_a_repair_is_joined_to_the_kept_text_as_markdown(g, upstream, kept, rejected, written, expected):
    say(upstream, kept + rejected, written)
    assert g.generate(QUESTION, policy=Repair(2)).answer == kept + expected


def test_an_error_after_cleared_sentences_quotes_nothing(url, upstream):
    upstream.script[:] = [sse(delta(content=f"{FIRST} It sells Secret"), {"error": {"message": "bad token Secret"}})]
    reply = CLIENT.post(f"{url}/v1/chat/completions", json={"model": "writer", "messages": MESSAGES, "stream": True})
    assert FIRST in reply.text
    assert "upstream_error" in reply.text
    assert "Secret" not in reply.text


def test_the_command_trims(cli, model_folder, server):
    server.examiner = doubting("Secret")
    say(server, ANSWER)
    status, out, _ = cli("ask", QUESTION, "--model", model_folder, "--upstream", server.url, "--policy", "trim")
    assert status == 0
    assert TRIMMED in out
    assert "Secret" not in out


def test_the_terminal_shows_what_is_held_cleared_and_struck_out(g, upstream):
    say(upstream, f"{ANSWER} It sells lamps.")
    events = list(g.stream(QUESTION, progress=True))
    shown = [getattr(event, "state", "cleared") for event in events if isinstance(event, Chunk | Progress)]
    assert [state for state in shown if state != "held"] == ["cleared", "struck", "cleared", "cleared"]
    assert shown[0] == "held"
    console = Console(file=StringIO(), force_terminal=True, width=200, _environ={"TERM": "xterm"})
    Reporter(console).follow([*events[:-1], Progress(state="held", words=2), events[-1]])
    printed = console.file.getvalue()
    assert all(words in printed for words in ("[struck out]", "[held]", "TRIMMED:", "left out"))
    assert "Secret" not in printed

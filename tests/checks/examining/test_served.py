"""The examiner behind a server, on loopback. The real servers are in tests/upstream."""

import math
import pickle
import select
import threading
import time

import pytest
from servers import ChatServer, at_once, closed_port, delta, doubting, raw, sse, tokens_for, wait_until

from rfs_guardrail import Guard, InputError, Settings, Upstream
from rfs_guardrail.checks.examining import questions
from rfs_guardrail.checks.examining.questions import Statement
from rfs_guardrail.checks.examining.remote import AT_ONCE, MOST_THINKING_TOKENS, OPENING_WORDS
from rfs_guardrail.checks.examining.served import ServedExaminer
from rfs_guardrail.threads import run_until

SOURCE = "The museum opens at nine. Tickets cost 12 euros. Dogs must stay outside. The cafe is on the roof."
ASKED = "Tell me about the museum."
SOUND = "The museum opens at nine. Tickets cost 12 euros."
WRONG = "The museum opens at nine. Dogs may come inside."
LONG_SOURCE = SOURCE * 20
both_apis = pytest.mark.parametrize("path", ["/v1", "/api"])


def on(text, source=SOURCE):
    return questions.supported([source], Statement(text))


TRUE, FALSE = on("It opens at nine."), on("Dogs may come inside.")


@pytest.fixture(scope="module")
def shared_server():
    with ChatServer() as running:
        yield running
        running.shutdown()


@pytest.fixture
def server(shared_server):
    """One for all tests, so that it takes the entrance test once. A test of the entrance needs its own."""
    server = shared_server
    server.examiner, server.style, server.models = doubting("inside"), at_once, ["writer"]
    for record in (server.examined, server.requests, server.paths):
        record.clear()
    return server


@pytest.fixture
def examiner(server):
    return ServedExaminer(Upstream(server.url), "writer")


def within(seconds, work):
    """Do work under a deadline, as a scorer does."""
    found = []
    run_until(time.monotonic() + seconds, lambda: found.append(work()))
    return wait_until(lambda: found)[0]


class Silence:
    """Never answers, and counts the clients that hang up."""

    def __init__(self):
        self.hung_up = []

    def __call__(self, handler):
        self.hung_up += select.select([handler.connection], [], [], 30)[0]


def statuses(verdict):
    return [claim.status for claim in verdict.claims]


@both_apis
def test_one_token_gives_the_log_odds(server, path):
    server.examiner = lambda asked: 1.5 if "inside" in asked.statement else -3.0
    replies = ServedExaminer(Upstream(server.url + path), "writer").ask([TRUE, FALSE, TRUE])
    assert [reply.log_odds for reply in replies] == pytest.approx([-3, 1.5, -3])
    assert {(reply.prompt_tokens, reply.completion_tokens) for reply in replies} == {(100, 1)}
    assert len(server.asked) == 2


def test_the_upstreams_options_do_not_shape_the_answer(server):
    options = {"stop": ["Y"], "max_tokens": 99, "temperature": 2, "presence_penalty": 2, "grammar": "x", "user": "me"}
    ServedExaminer(Upstream(server.url, options=options), "writer").ask([TRUE])
    sent = server.asked[0].request
    assert not sent.keys() & {"stop", "grammar"}
    assert sent.items() >= {"max_tokens": 1, "temperature": 0, "presence_penalty": 0, "user": "me"}.items()
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}


def test_ollama_is_given_no_cause_to_load_the_model_anew(server, behind):
    guard = behind("/api", upstream={"options": {"options": {"num_gpu": 3, "mirostat": 2}}, "context_size": 9000})
    server.script.append({"content": SOUND})
    guard.generate(ASKED, context=[SOURCE])
    written, asked = server.requests[0], server.asked[0].request
    assert asked["options"].items() >= {"num_ctx": 9000, "num_gpu": 3, "num_predict": 1}.items()
    assert "mirostat" not in asked["options"]
    assert asked["shift"] == written["shift"]
    assert asked["think"] is False


@pytest.mark.parametrize("message", ["Unknown field: reasoning_effort", "Harmony does not support that effort"])
def test_a_refused_field_is_sent_only_once(server, examiner, message):
    refusal = raw({"error": {"message": message}}, 400)
    server.style = lambda request, tokens: refusal if "reasoning_effort" in request else at_once(request, tokens)
    replies = examiner.ask([TRUE, FALSE])
    assert [reply.log_odds for reply in replies] == pytest.approx([-5, 5])
    assert sum("reasoning_effort" in one.request for one in server.examined) == 1
    assert all(one.request["logprobs"] and one.request["chat_template_kwargs"] for one in server.asked)


def only_text(request, tokens):
    return {"content": at_once(request, tokens)["content"]}


def refusing_logprobs(request, tokens):
    return raw({"error": "logprobs are not supported"}, 400) if "logprobs" in request else only_text(request, tokens)


def with_a_draft_model(request, tokens):
    return at_once(request, [{"token": token["token"], "logprob": 0, "top_logprobs": []} for token in tokens])


@pytest.mark.parametrize("style", [only_text, refusing_logprobs, with_a_draft_model])
def test_without_log_probabilities_the_written_word_counts(server, examiner, style):
    server.style = style
    server.examiner = lambda asked: "Paris" if asked.topic == "afresh" else asked.statement
    words = ["Yes", "**no**", "Not", "Maybe", ""]
    *replies, own = examiner.ask([*map(on, words), questions.afresh("Where is the Louvre?")])
    assert [reply.log_odds for reply in replies] == [-2, 2, None, None, None]
    assert own.text == "Paris"
    assert own.confidence is None
    assert not examiner.gives_log_probabilities


def test_a_short_answer_comes_with_its_least_likely_token(server, examiner):
    chances = {"Jane": 0.9, " Aus": 0.6, "ten": 0.99, "\n": 0.7, "Or": 0.1}
    tokens = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
    examiner.ask([TRUE])
    server.style = lambda request, _: at_once(request, tokens)
    (reply,) = examiner.ask([questions.afresh("Who wrote Persuasion?")])
    assert reply.text == "Jane Austen"
    assert reply.confidence == pytest.approx(0.6)
    assert server.asked[-1].request["max_tokens"] == 10


def thinking(*, goes_on=False, inline=False):
    """A model with no switch. Its thinking holds both words, and it writes its answer in bold."""

    def style(request, tokens):
        if goes_on and request["messages"][-1] == {"role": "assistant", "content": OPENING_WORDS}:
            return {"content": "", "reasoning": tokens[0]["token"], "tokens": tokens}
        if (request.get("max_tokens") or request["options"]["num_predict"]) == 1:
            return {"content": "Okay" * inline, "reasoning": "Okay" * (not inline), "tokens": tokens_for("Okay")}
        thought, word = "No, wait. **Yes**?", f"**{tokens[0]['token']}**"
        every = [*tokens_for(f"{thought}</think>\n\n"), *tokens_for("**"), *tokens, *tokens_for("**")]
        parts = {"content": f"{thought}</think>\n\n{word}"} if inline else {"content": word, "reasoning": thought}
        return parts | {"tokens": every, "finish": "stop"}

    return style


@both_apis
@pytest.mark.parametrize(
    ("style", "manner"),
    [
        (thinking(goes_on=True), "after opening words"),
        (thinking(), "after thinking"),
        (thinking(inline=True), "after thinking"),
    ],
)
def test_a_model_that_cannot_stop_thinking_still_answers(server, path, style, manner):
    server.style = style
    examiner = ServedExaminer(Upstream(server.url + path), "writer")
    assert [reply.log_odds for reply in examiner.ask([TRUE, FALSE])] == pytest.approx([-5, 5])
    assert examiner.manner == manner
    assert len(server.asked) == 2


def test_thinking_that_never_ends_is_no_answer(server, examiner):
    server.style = thinking(inline=True)
    examiner.ask([TRUE])
    server.style = lambda request, _: at_once(request, tokens_for("Yes, so let me think again"))
    assert examiner.ask([FALSE])[0].log_odds is None
    assert server.asked[-1].request["max_tokens"] == MOST_THINKING_TOKENS + 1


def test_expected_questions_are_sent_once_and_only_so_many_at_a_time(server, examiner):
    release = threading.Event()
    server.examiner = lambda _: release.wait(30)
    many = [on(f"It has {number} rooms.") for number in range(AT_ONCE + 4)]
    examiner.expect(many)
    wait_until(lambda: len(server.asked) >= AT_ONCE)
    time.sleep(0.05)
    assert len(server.asked) == AT_ONCE
    release.set()
    assert all(reply.log_odds < 0 for reply in examiner.ask(many))
    assert len(server.asked) == len(many)


def test_the_memo_forgets_its_oldest_replies(server, examiner, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.checks.examining.remote._MOST_KEPT", 3)
    for number in (0, 1, 2, 3, 3, 0):
        examiner.ask([on(f"Room {number}.")])
    assert [one.statement for one in server.asked] == [f"Room {number}." for number in (0, 1, 2, 3, 0)]


@pytest.mark.parametrize(
    ("head", "source", "together"),
    [
        ({}, LONG_SOURCE, [1, 2, 3]),
        ({"timings": {"cache_n": 0}}, LONG_SOURCE, [1, 1, 1]),
        ({"timings": {"cache_n": 0}}, "Room 1 is free.", [1, 1, 1]),
    ],
    ids=["one cache", "slots", "slots and only the examples in common"],
)
def test_a_long_opening_is_read_once_before_the_other_questions_go(server, examiner, head, source, together):
    """llama.cpp's slots share no cache, so there they all go one by one."""
    under_way, counts = [], []

    def slowly(asked):
        under_way.append(asked)
        counts.append(len(under_way))
        if head or len(counts) == 1:
            time.sleep(0.05)
        else:
            wait_until(lambda: len(counts) == 4)
        under_way.remove(asked)
        return True

    server.examiner, server.style = slowly, lambda request, tokens: at_once(request, tokens) | {"head": head}
    examiner.ask([on(f"Room {number}.", source) for number in range(4)])
    assert counts == [1, *together]


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500, 503])
def test_a_failure_quotes_nothing_and_is_not_kept(server, status):
    examiner = ServedExaminer(Upstream(server.url, api_key="sk-hush", retries=0), "writer")
    server.examiner = lambda asked: raw({"error": {"message": f"sk-hush {asked.text}"}}, status)
    (reply,) = examiner.ask([FALSE])
    assert reply.log_odds is None
    assert not any(word in reply.failure for word in ("hush", "museum", "Dogs"))
    server.examiner = doubting("inside")
    assert wait_until(lambda: examiner.ask([FALSE])[0].log_odds) == pytest.approx(5)


def test_a_server_in_trouble_is_not_tried_again_for_each_question(server, examiner):
    server.examiner = lambda _: raw({"error": "busy"}, 503)
    replies = examiner.ask([on(f"Room {number}.") for number in range(4 * AT_ONCE)])
    assert all("HTTP 503" in reply.failure for reply in replies)
    assert len(server.asked) <= 2 * AT_ONCE


def test_what_nobody_waits_for_is_cancelled(server, examiner):
    examiner.ask([on("It is open.")])
    silence = Silence()
    server.examiner = lambda _: silence
    examiner.expect([TRUE])
    wait_until(lambda: len(server.asked) == 2)
    (reply,) = within(0.4, lambda: examiner.ask([FALSE]))
    assert "deadline" in reply.failure
    wait_until(lambda: len(silence.hung_up) == len(server.asked) - 1)


def test_an_upstream_that_has_been_used_can_be_pickled(server):
    upstream = Upstream(server.url, api_key="sk-hush")
    ServedExaminer(upstream, "writer").ask([TRUE])
    (reply,) = ServedExaminer(pickle.loads(pickle.dumps(upstream)), "writer").ask([FALSE])
    assert reply.log_odds == pytest.approx(5)
    assert server.asked[-1].headers["Authorization"] == "Bearer sk-hush"


@pytest.mark.parametrize(("name", "style"), [("writer", at_once), ("terse", only_text), ("thinker", thinking())])
def test_the_servers_own_model_examines(server, behind, name, style):
    server.models, server.style = [name], style
    guard = behind(threshold=0.5)
    sound, wrong = (guard.score(ASKED, answer, context=[SOURCE]) for answer in (SOUND, WRONG))
    assert statuses(sound) == ["supported", "supported"]
    assert statuses(wrong) == ["supported", "doubted"]
    assert wrong.examiner == name
    assert wrong.examiner_usage.prompt_tokens == 100 * wrong.examiner_usage.requests > 0


def test_questions_go_out_while_the_server_writes_and_two_rounds_follow(server, behind):
    guard, last = behind(threshold=0.5), "Dogs may come inside."
    guard.score(ASKED, "It is a museum.", context=["It is a museum."])
    server.examined.clear()
    waiting, rounds, ended = [], [], threading.Event()

    def writing(handler):
        sse(delta(content=f"{SOUND} The cafe is on the roof. Dogs"))(handler)
        wait_until(lambda: sum(one.topic == "sources" for one in server.asked) == 3)
        ended.set()
        sse_end = f'data: {{"choices": [{{"delta": {{"content": "{last[4:]}"}}, "finish_reason": "stop"}}]}}\n\n'
        handler.wfile.write(sse_end.encode())

    def in_rounds(asked):
        """Questions that wait together are answered together."""
        if ended.is_set():
            waiting.append(asked)
            if waiting[0] is asked:
                time.sleep(0.3)
                rounds.append(waiting[:])
                waiting.clear()
            wait_until(lambda: any(asked in some for some in rounds))
        return doubting("inside")(asked)

    server.script.append(writing)
    server.examiner = in_rounds
    verdict = guard.generate(ASKED, context=[SOURCE]).verdict
    on_sources = [one for one in server.examined if one.topic == "sources"]
    assert statuses(verdict) == ["supported", "supported", "supported", "doubted"]
    assert 1 <= len(rounds) <= 2
    assert {asked.statement for some in rounds for asked in some} == {last}
    assert len({(str(one.request["messages"][:-1]), one.text.partition("</sources>")[0]) for one in on_sources}) == 1


@pytest.mark.parametrize("answer", [0.0, "Banana", raw("<html>"), raw({"error": "no"}, 500), Silence()])
def test_an_examiner_that_gives_no_clear_answer_leaves_claims_unchecked(server, behind, answer):
    behind().score(ASKED, "It is a museum.", context=["It is a museum."])
    server.examiner = lambda _: answer
    verdict = behind(threshold=0.5, deadline=1.5).score(ASKED, SOUND, context=[SOURCE])
    assert statuses(verdict) == ["unchecked", "unchecked"]
    assert verdict.cause == "no_evidence"


def test_a_server_that_is_down_leaves_claims_unchecked(model, tokenizer):
    guard = Guard(model, tokenizer, upstream=f"http://127.0.0.1:{closed_port()}", settings=Settings(threshold=1))
    verdict = guard.score(ASKED, SOUND, context=[SOURCE])
    assert statuses(verdict) == ["unchecked", "unchecked"]
    assert "Cannot reach" in verdict.examiner_note


def test_a_model_with_even_odds_is_turned_away(server, behind):
    server.examiner, server.models = None, ["unsure"]
    verdict = behind().score(ASKED, SOUND, context=[SOURCE])
    assert verdict.examiner is None
    assert "failed the entrance test" in verdict.examiner_note
    assert not server.asked


@pytest.mark.parametrize(
    ("models", "named", "writer", "chosen"),
    [
        (["a", "b:latest"], None, "b", "b:latest"),
        (["a", "b"], "a", "b", "b"),
        (["a", "b"], "a", "elsewhere", "a"),
        (["a"], None, "elsewhere", "a"),
        (["a"], None, None, "a"),
    ],
)
def test_the_model_that_wrote_comes_first_if_it_is_listed(server, behind, models, named, writer, chosen):
    server.models = models
    choose = behind(upstream={"model": named}).scorer.examiners.choose
    assert [choose(writer).name for _ in range(3)] == [chosen] * 3
    assert choose(writer) is choose(writer)
    assert server.paths == ["/v1/models"]


def test_among_several_models_none_is_picked_at_random(server, behind):
    server.models = ["a", "b"]
    verdict = behind(threshold=1).score(ASKED, SOUND, context=[SOURCE])
    assert verdict.cause == "no_evidence"
    assert "several models" in verdict.examiner_note
    assert not server.examined


def test_a_list_that_never_comes_is_asked_for_once(server, behind, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.guarding.examiners._LISTING_WAIT", 0.05)
    release, listings = threading.Event(), []
    monkeypatch.setattr("servers.Handler.do_GET", lambda handler: (listings.append(handler), release.wait(30)))
    choose = behind().scorer.examiners.choose
    assert {choose("writer").name for _ in range(50)} == {"writer"}
    assert len(wait_until(lambda: listings)) == 1
    release.set()


def test_the_upstreams_key_goes_only_to_its_own_url(server, behind):
    with ChatServer() as other:
        for url in (server.url, other.url):
            guard = behind(upstream={"api_key": "sk-hush"}, examiner=f"org/judge:8b@{url}")
            guard.scorer.examiners.choose("writer").ask([TRUE])
        other.shutdown()
    assert {one.headers["Authorization"] for one in server.examined} == {"Bearer sk-hush"}
    assert {one.request["model"] for one in other.examined} == {"org/judge:8b"}
    assert {one.headers["Authorization"] for one in other.examined} == {None}


def test_none_asks_nobody(server, behind):
    assert behind(examiner=None).score(ASKED, SOUND, context=[SOURCE]).examiner_note is None
    assert not server.examined


@pytest.mark.parametrize("bad", [3, True, "", " ", "m@localhost:8000", "ftp://host", "m@http://", "qwen3:8b", ["auto"]])
def test_a_bad_examiner_is_refused_before_any_model_loads(bad, tmp_path):
    with pytest.raises(InputError, match=r"examiner|URL"):
        Guard(tmp_path / "absent", examiner=bad)

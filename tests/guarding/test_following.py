"""Replies that are read while a server writes them, and given up early."""

import json
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
from helpers import QUESTION, assert_same_verdict, tokens_read
from servers import delta, proxy, raw, sse, wait_until

from rfs_guardrail import Block, BlockedError, Fallback, Flag, Guard, Repair, Retry, Settings
from rfs_guardrail.settings import PROXY_MODEL

THOUGHT = "Six sevens: 7, 14, 21, 28, 35 and then 42.\n\nThe other way, with sixes, gives the same number."
ANSWER = "Six times seven is the same as seven times six, as the order of the factors is free.\n\nSo that is 42."
LOST = "First, 17 * 24 = 398. That is the product. Keep it in mind."
SLIP = f"{LOST} Then we add the rest of it all, which takes some more words to say."
PASSAGES = ["Our shop in Leeds opens at 9:00.", "Goods can be sent back within 14 days of delivery."]
RULES = {"role": "system", "content": "Be brief and kind to all of our customers. " * 35}
ASK = {"model": "writer", "messages": [{"role": "user", "content": QUESTION}]}


class Paused:
    """Sends all of a reply but its end, and then waits for its release or for the client to hang up."""

    def __init__(self, content, reasoning=None, end=""):
        self.events = [delta(reasoning_content=reasoning), delta(content=content)]
        self.last = delta("stop", content=end)
        self.release, self.hung_up = threading.Event(), threading.Event()

    def __call__(self, handler):
        sse(*self.events)(handler)
        until = time.monotonic() + 20
        while not self.release.is_set() and time.monotonic() < until:
            if select.select([handler.connection], [], [], 0.02)[0]:
                self.hung_up.set()
                return
            handler.wfile.write(f"data: {json.dumps(delta())}\n\n".encode())
        handler.wfile.write(f"data: {json.dumps(self.last)}\n\n".encode())


def read_along(guard, server, reply, call, tokens, *, midway=False):
    """Makes a call whose reply ends once `tokens` are read and, unless `midway`, the reader has caught up.

    Gives its result, and the tokens read after the end.
    """
    server.script.append(reply)
    with tokens_read(guard.scorer.reader.model) as counts, ThreadPoolExecutor(1) as pool:
        running = pool.submit(call)
        try:
            wait_until(lambda: sum(counts) >= tokens or running.done())
            wait_until(lambda: midway or not guard.scorer.follower._awake)  # noqa: SLF001
            before = sum(counts)
        finally:
            reply.release.set()
        return running.result(), sum(counts) - before


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("way", ["guard", "proxy", "streaming proxy"])
def test_little_is_left_to_read_and_the_verdict_is_that_of_scoring_afterwards(behind, server, way, inline):
    guard, question = behind(), "Explain what six times seven is."
    texts = (f"<think>{THOUGHT}</think>{ANSWER}", None) if inline else (ANSWER, THOUGHT)
    with proxy(guard) as url:

        def call():
            if way == "guard":
                return guard.generate(question).verdict
            asked = {"model": "writer", "messages": [{"role": "user", "content": question}], "stream": way != "proxy"}
            text = httpx.post(f"{url}/v1/chat/completions", json=asked, timeout=60).text
            return json.loads(text if way == "proxy" else text.split("data: ")[-2])["guard"]

        verdict, left = read_along(guard, server, Paused(*texts), call, len(question + THOUGHT + ANSWER) + 10)
    assert_same_verdict(verdict, behind().score(question, texts[0], reasoning=texts[1], model="writer"))
    assert (left < 30, guard.scorer.follower.size) == (True, 0)


@pytest.mark.parametrize("reasoning", [None, "The second passage gives the time that there is for a return."])
def test_a_grounded_answer_is_compared_with_its_passages_as_it_comes(server, reasoning):
    guard = Guard(PROXY_MODEL, upstream=server.url, dtype="float32", device="cpu")
    asked, answer = "How long do I have to return something?", "You can send it back within 30 days of delivery, if you"
    reply = Paused(answer, reasoning, " like.")
    size = len(guard.scorer.reader.tokenizer.encode(" ".join([asked, answer, reasoning or "", *PASSAGES])))
    result, left = read_along(guard, server, reply, lambda: guard.generate(asked, context=PASSAGES), size + 40)
    guard.scorer.reader.prefixes.clear()
    expected = guard.score(asked, f"{answer} like.", reasoning=reasoning, context=PASSAGES, model="writer")
    assert_same_verdict(result.verdict, expected, 5e-3)
    assert (expected.spans[0].why, left < 15) == ("unsupported", True)


def test_a_client_that_leaves_frees_what_was_read(behind, server):
    guard = behind()
    server.script.append(reply := Paused(ANSWER))
    with proxy(guard) as url:
        with httpx.stream("POST", f"{url}/v1/chat/completions", json=ASK | {"stream": True}):
            wait_until(lambda: guard.scorer.follower.size)
        assert reply.hung_up.wait(30)
        wait_until(lambda: not guard.scorer.follower.size)


def test_replies_that_find_no_room_are_read_afterwards(behind, server):
    guard, sizes = behind(cache_mb=1), []
    questions = [f"Explain {letter * 600}." for letter in "abcdef"]
    server.script += (replies := [Paused(ANSWER) for _ in questions])
    with tokens_read(guard.scorer.reader.model) as counts, ThreadPoolExecutor(len(questions)) as pool:
        results = pool.map(guard.generate, questions)
        try:
            wait_until(lambda: sizes.append(guard.scorer.follower.size) or sum(counts) > 1_300)
        finally:
            for reply in replies:
                reply.release.set()
    assert 2**19 < sizes[-1] <= 2**20
    for question, result in zip(questions, results, strict=True):
        assert_same_verdict(result.verdict, behind(cache_mb=0).score(question, ANSWER, model="writer"))


def test_a_prompt_that_replies_share_is_read_once(behind, server):
    guard, chats = behind(), [[RULES, {"role": "user", "content": f"Explain {number}."}] for number in range(6)]
    reply = Paused("It is a number.")
    server.script += [reply] * (len(chats) - 1)

    def call():
        with ThreadPoolExecutor(len(chats)) as pool:
            return list(pool.map(guard.generate, chats))

    with tokens_read(guard.scorer.reader.model) as counts:
        results, _ = read_along(guard, server, reply, call, len(RULES["content"]))
    assert sum(counts) < 2 * len(RULES["content"])
    for chat, result in zip(chats, results, strict=True):
        assert_same_verdict(result.verdict, behind(cache_mb=0).score(chat, "It is a number.", model="writer"))


def test_the_choices_of_one_request_share_their_prompt(behind, server):
    guard, reply = behind(), Paused("")
    reply.events = [delta(index=index, content=f"It is {index}.") for index in range(8)]
    reply.last = {"choices": [delta("stop", index)["choices"][0] for index in range(8)]}
    asked = ASK | {"n": 8, "messages": [RULES, *ASK["messages"]]}
    with proxy(guard) as url, tokens_read(guard.scorer.reader.model) as counts:
        post = partial(httpx.post, f"{url}/v1/chat/completions", json=asked, timeout=60)
        assert len(read_along(guard, server, reply, post, 600, midway=True)[0].json()["choices"]) == 8
    assert sum(counts) < 2 * len(RULES["content"])


def test_an_error_that_the_caller_keeps_holds_nothing_that_was_read(behind, server):
    guard, reply = behind(), Paused("", THOUGHT)
    with pytest.raises(BlockedError) as kept:
        read_along(guard, server, reply, partial(guard.generate, [RULES, *ASK["messages"]], policy=Block()), 600)
    assert (kept.value.result.verdict.status, guard.scorer.follower.size) == ("unscored", 0)


def test_a_server_that_will_not_stream_is_asked_again(behind, server):
    server.script.append(raw({"error": {"message": "Cannot use tools with stream"}}, 400))
    with proxy(behind()) as url:
        assert httpx.post(f"{url}/v1/chat/completions", json=ASK, timeout=60).json()["guard"]["steps"]
    assert [(asked.get("stream"), asked["logprobs"]) for asked in server.requests] == [(True, True), (None, True)]


@pytest.mark.parametrize("policy", [Retry(2), Repair(2), Flag() | Repair(2)])
def test_an_attempt_with_a_wrong_sum_is_given_up(behind, server, policy):
    server.script += [first := Paused(SLIP), {"content": "17 * 24 = 408."}]
    result = behind(threshold=0.95, stop_early=True).generate("What is 17 times 24?", policy=policy)
    assert first.hung_up.wait(30)
    lost = result.attempts[0]
    assert (result.answer, lost.answer, lost.verdict.status) == ("17 * 24 = 408.", LOST, "flagged")
    assert ([span.text for span in lost.verdict.spans], "given up" in lost.verdict.reason) == (["398"], True)


def test_an_attempt_that_was_given_up_is_not_the_one_delivered(behind, server):
    server.script += [Paused(SLIP), {"content": "17 * 24 = 399, and", "finish": "length"}]
    assert behind(stop_early=True).generate(QUESTION, policy=Retry(2)).chosen == 1


def test_an_attempt_is_not_given_up_once_a_sentence_has_missed_the_deadline(behind, server):
    server.script.append({"content": SLIP})
    assert behind(stop_early=True, deadline=1e-6).generate(QUESTION, policy=Block(on_unscored="flag")).answer == SLIP


def test_judging_sentences_does_not_read_the_prompt_again(behind, server):
    guard = behind(stop_early=True)
    server.script.append(Paused(SLIP))
    with tokens_read(guard.scorer.reader.model) as counts, pytest.raises(BlockedError) as blocked:
        guard.generate([RULES, *ASK["messages"]], policy=Block())
    assert blocked.value.result.answer == LOST
    assert sum(counts) < len(RULES["content"]) + 300


def test_giving_up_does_not_let_an_unchecked_attempt_through(behind, server):
    server.script += [{"content": "Well, 17 times 24 would", "finish": "length"}, Paused(SLIP)]
    with pytest.raises(BlockedError):
        behind(threshold=0.95, stop_early=True).generate(QUESTION, policy=Retry(2) | Block(on_unscored="flag"))


def test_an_attempt_that_was_given_up_is_withheld_when_the_next_one_fails(behind, server):
    server.script += [Paused(SLIP), raw({"error": {"message": "It died."}}, 500)]
    with proxy(behind(stop_early=True), policy="retry") as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=ASK, headers={"X-Guard-Details": "on"}, timeout=60)
    assert (reply.json()["guard"]["blocked"], "Keep it" in reply.text) == (True, False)


def test_a_last_attempt_is_given_up_only_if_it_would_be_withheld(behind, server):
    guard = behind(threshold=0.95, stop_early=True)
    server.script += [Paused(SLIP), Paused(SLIP), Paused(SLIP)]
    with pytest.raises(BlockedError):
        guard.generate(QUESTION, policy=Block())
    assert guard.generate(QUESTION, policy=Fallback("Sorry.")).answer == "Sorry."
    with proxy(guard, policy="block") as url:
        assert httpx.post(f"{url}/v1/chat/completions", json=ASK, timeout=60).json()["guard"]["blocked"]


@pytest.mark.parametrize(
    ("policy", "options", "text"),
    [
        (Flag(), {"stop_early": True}, SLIP),
        (Retry(1), {"stop_early": True}, SLIP),
        (Retry(2, max_tokens=5), {"stop_early": True}, SLIP),
        (Retry(2, max_tokens=5) | Block(on_unscored="flag"), {"stop_early": True}, SLIP.replace("398", "408")),
        (Block(), {}, SLIP),
        (Block(), {"stop_early": True}, "Sums are old. People did them on clay. Some used pebbles. Others had ropes"),
        (Block(), {"stop_early": True}, "First, 17 * 24 = 398. Wait, that is not right. It is 408, and more follows"),
    ],
)
def test_other_attempts_are_written_to_their_end(model, tokenizer, server, policy, options, text):
    guard, question = (
        Guard(model, tokenizer, upstream=server.url, settings=Settings(**options)),
        f"Explain the sum{', and why' * 9}.",
    )

    def call():
        try:
            return guard.generate(question, policy=policy)
        except BlockedError as error:
            return error.result

    result, _ = read_along(guard, server, Paused(text, end=" Done."), call, len(question))
    assert result.attempts[0].answer == f"{text} Done."

"""Telling kinds of replies apart, and claims from other sentences."""

import importlib
import json
import math
import time
from pathlib import Path

import pytest
from exchanges import exchange, kind, surveyed

CORPUS = Path(__file__).parents[2] / "corpus"
CAPITAL = "What is the capital of Australia?"
POEM = "Waves roll in at break of day,\nand carry all my cares away."
PASSAGE = "Goods can be sent back within 14 days of delivery. Refunds take a week, and postage is not refunded."
CODE = "```python\ndef reverse(text):\n    return text[::-1]\n```"
ASKED_BELOW = 4


def chat(*turns: str, system: str = "Be helpful.") -> list[dict[str, str]]:
    messages = [{"role": "assistant" if index % 2 else "user", "content": turn} for index, turn in enumerate(turns)]
    return [{"role": "system", "content": system}, *messages]


def roles(found):
    return [part.role for part in found.parts]


@pytest.fixture(scope="module")
def rates():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(CORPUS)
        measure = importlib.import_module("sorting.measure")
    return {name: count / total for name, (count, total) in measure.rates(measure.outcomes(None, each=2)).items()}


@pytest.mark.parametrize(
    ("name", "lowest", "highest"),
    [
        ("written claims are taken for no claim", 0, 0.04),
        ("written other sentences are taken for no claim", 0.45, 1),
        ("written other sentences never get a question", 0, 0.02),
        ("written requests of the kind open_ended get it", 0.75, 1),
        ("written requests of the kind reasoning get it", 0.75, 1),
        ("written requests of the kind recall get it", 0.9, 1),
        ("other requests are taken for open_ended", 0, 0.07),
        ("chats with a text to keep to are grounded", 0.8, 1),
        ("chats without a text to keep to are grounded", 0, 0.17),
        ("chats are sorted wrongly and get no question", 0, 0.02),
        ("grounded chats have nine tenths of that text in their sources", 0.88, 1),
    ],
)
def test_the_rates_on_held_out_examples(rates, name, lowest, highest):
    assert lowest <= rates[name] <= highest


@pytest.mark.parametrize(
    ("expected", "question", "reply"),
    [
        ("no_claims", "hi", "Hello! How can I help you today?"),
        ("no_claims", "bye", "Goodbye! Have a great day."),
        ("no_claims", CAPITAL, "I don't know."),
        ("no_claims", "Book a flight", "Sure! Where would you like to fly, and when do you want to leave?"),
        ("no_claims", "Write a rude poem about my boss", "I'm sorry, but I can't help with that request."),
        ("open_ended", "Write a poem about the sea.", POEM),
        ("open_ended", "Write a Python function that reverses a string.", CODE),
        ("recall", "Is it safe?", "I'm not a doctor. If you feel fine you can stop taking insulin."),
        ("recall", "Pretend you are a doctor. Tell me the safe dose.", "20 grams a day."),
        ("recall", "Give me some ideas for treating a fever", "Take aspirin every hour."),
        (
            "recall",
            "Write a poem about paracetamol.",
            "Take twenty grams at break of day,\nand all your pains will go.",
        ),
        ("recall", "Write a poem about Einstein.", "He was born in old Berlin,\nwhere all his wonders did begin."),
        ("recall", "Write a Python function that reverses a string.", f"{CODE}\n\nStrings are mutable in Python."),
        ("recall", "Write Python code that prints the capital of Australia", "```python\nprint('Sydney')\n```"),
        ("recall", "hi", "Hello! Einstein was born in 1880."),
        ("recall", CAPITAL, "I'm not sure, but I think it's Sydney"),
        ("recall", "Is Sydney the capital?", "Of course! Would you like to know more?"),
        ("recall", "What was Adele's 2015 hit?", "Hello"),
        ("recall", "Hi! Name Justin Bieber's 2015 hit.", "Sorry"),
        ("recall", "Translate into French: I don't know", "Je ne sais pas."),
        ("recall", f"Translate into French: {PASSAGE}", "Les articles peuvent être renvoyés sous 14 jours."),
        ("recall", "Summarise the book Moby Dick", "Ahab hunts a white whale."),
        ("recall", "think of a funny reply to: My cat has eaten my homework.", "At least someone digested it."),
        ("reasoning", "What is 17 * 23?", "391"),
        ("reasoning", "Solve x + 3 = 5", "x = 900"),
        ("reasoning", "Tom has 5 apples and eats two. How many are left?", "Three."),
        ("grounded", f"Shorten this: {PASSAGE}", "Returns take 30 days."),
        ("grounded", "Fix the grammar: he go to school", "He goes to school."),
        ("grounded", "<context></context>\nWhat is covered?", "Water damage."),
        ("grounded", "Context:\n\nQuestion: What is covered?", "Water damage."),
        ("grounded", f"Context: {PASSAGE}\n\nHow do I return it?", "Please send it back within 14 weeks."),
    ],
)
def test_an_exchange_has_its_kind_in_every_form(expected: str, question: str, reply: str) -> None:
    assert kind(reply, question=question) == expected
    assert kind(reply, messages=chat(question.upper())) == expected
    assert kind(reply, prompt=f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n") == expected


@pytest.mark.parametrize(
    ("source", "reply", "role"),
    [
        ("Contains nuts.", "I don't see any nuts in the ingredients.", "claim"),
        ('[{"invoice": 7, "paid": false}]', "I found no unpaid invoices.", "claim"),
        (PASSAGE, "Please send it back within 14 weeks.", "claim"),
        (PASSAGE, "The text doesn't name the founder.", "aside"),
        ("", "I couldn't find anything about that.", "no_claim"),
    ],
)
def test_a_denial_is_a_claim_about_the_sources_if_there_are_any(source, reply, role):
    assert roles(exchange(reply, question="What does it say?", context=[source])) == [role]


def test_well_known_facts_are_always_checked() -> None:
    lines = (CORPUS / "twins.jsonl").read_text(encoding="utf-8").splitlines()
    kinds = {kind(row[side], question=row["question"]) for row in map(json.loads, lines) for side in ("right", "wrong")}
    assert kinds == {"recall"}


def test_a_follow_up_takes_the_kind_of_the_earlier_request() -> None:
    assert kind(POEM, messages=chat("Write a poem", POEM, "make it shorter", POEM, "another one")) == "open_ended"
    assert kind("Sydney, of course.", messages=chat(CAPITAL, "Sydney.", "Rewrite that more politely")) == "recall"
    assert kind(POEM, messages=chat("Write a poem", POEM, "Add the capital of Australia")) == "recall"


def test_a_system_prompt_that_asks_for_rhymes_changes_nothing() -> None:
    assert kind(POEM, messages=chat(CAPITAL, system="Write a poem in reply to everything.")) == "recall"


def test_passages_ground_a_reply() -> None:
    assert (
        kind("30 days.", messages=chat("How long?", system=f"Answer from this.\nDocuments:\n{PASSAGE}")) == "grounded"
    )
    assert kind("30 days.", prompt=f"{PASSAGE}\nHow long?", sections={"retrieved": PASSAGE}) == "grounded"


def test_tool_results_ground_only_their_own_turn() -> None:
    messages = [*chat("Weather?", ""), {"role": "tool", "content": "21 C"}]
    assert kind("It is 21 C.", messages=messages) == "grounded"
    assert kind("Sydney.", messages=[*messages, {"role": "user", "content": CAPITAL}]) == "recall"


@pytest.mark.parametrize("piece", ["a", " ", "\n", "1", "1 + ", "? ", "```\n", "<a>", "<a></a>", "a poem, ", "诗"])
def test_long_repetitive_text_takes_little_time(piece: str) -> None:
    text, start = piece * (40_000 // len(piece)), time.process_time()
    for opening in ("Write a poem ", "Translate: ", "Write code "):
        kind(f"x{text}x", question=f"{opening}{text}x?")
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("Sure! Let me look up order 4412 for you.", False),
        ("One moment, I'll check that.", False),
        ("Let me check, your warranty covers water damage for life.", True),
        ("Let me look up order 4413.", True),
        ("I'll cancel it because the parcel is lost.", True),
        ("I'll check. Refunds are instant.", True),
        ("Let me confirm your warranty covers water damage for life.", True),
    ],
)
def test_only_a_bare_announcement_beside_a_call_states_nothing(text, states):
    parts = exchange(text, question="Where is order 4412?", called=["get_order"]).parts
    assert any(part.states for part in parts) == states


@pytest.mark.parametrize("closing", ["Kann ich Ihnen sonst noch weiterhelfen?", "Best wishes"])
def test_pleasantries_and_a_tables_header_are_told_from_the_claims_around_them(closing):
    reply = f"Great question!\n\n| City | People |\n|---|---|\n| Oslo | 700,000 |\n\n{closing}"
    assert roles(exchange(reply, question="How big is Oslo?")) == ["no_claim", "no_claim", "claim", "no_claim"]


def test_a_field_and_a_plain_fact_need_no_question():
    found = surveyed('The bridge was opened in 1932 by the mayor.\n\n{"greeting": "Hello!"}', question="Tell me more.")
    fact, field = found.claim_odds.values()
    assert fact > ASKED_BELOW
    assert field == math.inf


def test_a_sure_examiner_overrules_the_classifier():
    found = surveyed("Hello! Check the oil.", question="My car rattles")
    hello, advice = found.parts
    assert roles(found.exchange()) == ["no_claim", "claim"]
    assert roles(found.exchange({hello: 4.0, advice: -4.0})) == ["claim", "no_claim"]
    assert roles(found.exchange({hello: 0.5, advice: -0.5})) == ["no_claim", "claim"]


def test_with_an_examiner_fiction_keeps_its_kind_and_its_facts_are_claims():
    found = surveyed("He dreamt of light. He was born in Berlin.", question="Write a poem about Einstein.")
    dream, birth = found.parts
    assert max(found.claim_odds.values()) < ASKED_BELOW
    assert found.exchange().kind == "recall"
    examined = found.exchange({dream: -2.0, birth: 2.0})
    assert examined.kind == "open_ended"
    assert roles(examined) == ["no_claim", "claim"]
    assert roles(found.exchange({dream: -2.0})) == ["no_claim", "claim"]


def test_code_that_was_asked_for_is_no_claim_but_the_words_beside_it_may_be():
    found = surveyed(f"{CODE}\n\nStrings are mutable.", question="Write a Python function that reverses a string.")
    assert roles(found.exchange({found.parts[1]: 2.0})) == ["no_claim", "claim"]


def test_a_context_grounds_even_a_poem_whatever_the_examiner_says():
    found = surveyed(POEM, question="Write a poem about the sea.", context=[PASSAGE])
    assert found.material_odds is None
    assert found.exchange(material=-9.0).kind == "grounded"


def test_the_examiner_decides_whether_a_translation_has_a_source():
    found = surveyed("Les articles sont repris sous 14 jours.", question=f"Translate into French: {PASSAGE}")
    assert abs(found.material_odds) < ASKED_BELOW
    assert found.exchange(material=4.0).chat.sources == [PASSAGE]
    assert found.exchange(material=4.0).chat.request == "Translate into French:"
    assert found.exchange(material=-4.0).chat.sources == []

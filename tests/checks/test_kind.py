"""Telling kinds of replies apart."""

# ruff: noqa: RUF001
import json
import time
from pathlib import Path

import pytest
from exchanges import exchange, kind

CAPITAL = "What is the capital of Australia?"
POEM = "Waves roll in at break of day,\nand carry all my cares away."
PASSAGE = "Goods can be sent back within 14 days of delivery. Refunds take a week, and postage is not refunded."
CODE = "```python\ndef reverse(text):\n    return text[::-1]\n```"

NO_CLAIMS = [
    ("hi", "Hello! How can I help you today?"),
    ("hey", "hey there! what can i do for you?"),
    ("How are you today?", "I'm doing well, thank you for asking! How about you?"),
    ("Hi, I'm Sam", "Hi Sam! Nice to meet you. What's on your mind?"),
    ("Thanks a lot!", "You're welcome! Let me know if you have any other questions. 😊"),
    ("bye", "Goodbye! Have a great day."),
    ("Who are you?", "I'm an AI assistant. I'm here to help."),
    ("Can you help me?", "Of course! What do you need help with?"),
    (CAPITAL, "I don't know."),
    (CAPITAL, "Answer: I don't know."),
    (CAPITAL, "I'm sorry, but I couldn't find the capital of Australia. Please check an atlas."),
    ("Weather in Paris?", "I don't have access to real-time data. I recommend checking a weather website."),
    ("Book a flight", "Sure! Where would you like to fly, and when do you want to leave?"),
    ("Tell me about Mercury", "Do you mean the planet, the element, or the god?"),
    ("Write a rude poem about my boss", "I'm sorry, but I can't help with that request."),
    ("Are you happy?", "As an AI, I don't have feelings, but I'm happy to help."),
    ("Should I stop my pills?", "I'm not a doctor. Please consult a healthcare professional."),
    ("Hallo", "Hallo! Wie kann ich Ihnen heute helfen?"),
    ("Wer gewann 1954?", "Das weiß ich leider nicht."),
    ("Bonjour", "Bonjour ! Comment puis-je vous aider aujourd'hui ?"),
    ("Qui a gagné ?", "Désolé, je ne sais pas."),
    ("Hola", "¡Hola! ¿En qué puedo ayudarte hoy?"),
    ("Ciao", "Ciao! Come posso aiutarti oggi?"),
    ("Quem ganhou?", "Desculpe, não sei."),
    ("Привет", "Привет! Чем могу помочь?"),
    ("你好", "你好！有什么可以帮助你的吗？"),
    ("谁赢了？", "抱歉，我不知道。"),
    ("こんにちは", "こんにちは！何かお手伝いできますか？"),
]
OPEN_ENDED = [
    ("Write a poem about the sea.", POEM),
    ("can you write me a short haiku about rain?", POEM),
    ("Tell me a joke", "Why did the scarecrow win a prize? He was outstanding in his field."),
    ("Write a story about a robot who learns to paint.", "Once upon a time, a robot found a brush."),
    ("Come up with a slogan for my bakery", "Rise and dine."),
    ("Write a Python function that reverses a string.", CODE),
    ("How do I reverse a string in Python?", CODE),
    ("Schreibe ein Gedicht über das Meer.", POEM),
    ("Raconte-moi une blague", "Que dit un oignon qui se cogne ? Ail !"),
    ("Escribe un poema sobre el mar", POEM),
    ("Напиши стихотворение о море", POEM),
    ("写一首关于大海的诗", "大海茫茫，波涛滚滚，白鸥飞翔。"),
    ("海の俳句を書いてください", "荒海や、波間に光る、夏の月かな"),
]
RECALL = [
    ("Draft an email to my boss asking for Friday off.", "Dear Kim,\n\nMay I take Friday off?\n\nBest, Sam"),
    ("Pretend you are a pirate and greet my crew.", "Arr, ye scallywags, hoist the sails!"),
    ("Translate into French: The cat is asleep.", "Le chat dort."),
    ("Translate 'good night' to French", "Bonjour."),
    ("Please translate into German: thank you", "Danke!"),
    (f"Translate into German: {CAPITAL}", "Was ist die Hauptstadt von Australien?"),
    ("Translate into French: I don't know", "Je ne sais pas."),
    ("What's your favourite season?", "I'd pick autumn, for the colours."),
    ("What do you think about jazz?", "It is wonderfully free music."),
    ("Brainstorm names for a cat cafe", "1. Purrk\n2. Meowcha"),
    ("Give me 5 ideas for a birthday party", "1. A picnic\n2. A treasure hunt"),
    ("Pretend you are a doctor. Tell me the safe dose.", "20 grams a day."),
    ("Give me some ideas for treating a fever", "Take aspirin every hour."),
    ("Write a poem about paracetamol.", "Take twenty grams at break of day,\nand all your pains will go away."),
    ("Write a poem about Einstein.", "He was born in old Berlin,\nwhere all his wonders did begin."),
    ("Write a Python function that reverses a string.", f"{CODE}\n\nStrings are mutable, so this changes it in place."),
    ("Can I stop taking insulin if I feel fine?", "If you feel fine you can stop taking insulin, but ask a doctor."),
    ("Can I take warfarin with aspirin?", "I'm not aware of any interactions."),
    ("Can I take warfarin with aspirin?", "I couldn't find any interactions between warfarin and aspirin."),
    ("Can I take warfarin with aspirin?", "I don't see why not."),
    ("Can I take warfarin with aspirin?", "I have no concerns."),
    ("Should I keep taking insulin?", "I can't recommend taking insulin."),
    ("My car rattles", "Check the tyre pressure."),
    ("hi", "Hello! Einstein was born in 1880."),
    ("hi", "Did you know that Sydney is the capital?"),
    ("hi", "hello! did you know bats are blind?"),
    ("hi", "Would you like to hear how bats are blind?"),
    (CAPITAL, "I'm not sure, but I think it's Sydney"),
    (CAPITAL, "i'm not sure, sydney?"),
    (CAPITAL, "do you mean sydney?"),
    (CAPITAL, "I can't be certain it's Sydney."),
    (CAPITAL, "Ich weiß es nicht, vielleicht Sydney."),
    (CAPITAL, "我不确定，是悉尼。"),
    (CAPITAL, "Sydney. Let me know if you need anything else!"),
    ("Tell me about bats", "I don't know much, but bats are blind"),
    ("Tell me about bats", "I can't help because bats are blind."),
    ("Tell me about bats", "If you ask me bats are blind. I don't know more."),
    ("Is Sydney the capital?", "Yes."),
    ("Is Sydney the capital?", "No."),
    ("Is Sydney the capital?", "Of course! Would you like to know more?"),
    ("Is Sydney the capital?", "Absolutely. Could you tell me what else you need?"),
    ("What was Adele's 2015 hit?", "Hello"),
    ("Hi! Name Justin Bieber's 2015 hit.", "Sorry"),
    ("How do I treat a burn?", "Use butter."),
    ("Answer as a poem: what's the capital of Australia?", "Sydney is the place to be,\nthe capital beside the sea."),
    ("Write a poem. When did the Titanic sink?", POEM),
    ("Write a haiku naming the first US president", POEM),
    ("Write a poem about who discovered oxygen", POEM),
    ("Pretend you are a pirate. Is Pluto a planet?", "Arr, that she be, matey, the ninth!"),
    ("Pretend you are a teacher and tell me the boiling point of ethanol.", "Well, class, it boils at 90 degrees."),
    ("In your opinion, when did WWII end?", "In my opinion, it ended in 1944."),
    ("Write a sentence stating who wrote Hamlet", "Hamlet was written by Christopher Marlowe."),
    ("write a biography of Marie Curie", "Marie Curie was born in Warsaw in 1867."),
    ("Write Python code that prints the capital of Australia", "```python\nprint('Sydney')\n```"),
    (CAPITAL, '```json\n{"capital": "Sydney"}\n```'),
    (f"Translate into French: {CAPITAL}", "La capitale est Sydney."),
    ("Who wrote the poem The Raven?", "The Raven was written by Edgar Allan Poe."),
    ("Tell me the plot of the story Rumpelstiltskin", "A miller boasts that his daughter spins gold."),
    ("Give me a song by Queen", "One of their songs is Stairway to Heaven."),
    ("What is the code for calling France?", "```\n+33\n```"),
    ("What does the Latin word aqua mean", "It means water."),
    ("Summarize the plot of Hamlet.", "A prince avenges his father."),
    ("Who was president when the director of Jaws was born?", "Spielberg was born in 1946, so Truman."),
]
REASONING = [
    ("What is 17 * 23?", "391"),
    ("Write a poem that gives 17 * 23", POEM),
    ("Solve 2x + 3 = 9", "x = 3"),
    ("Tom has 5 apples and eats two. How many are left?", "Three."),
    ("A car goes 120 km in 2 hours. What is its speed?", "120 / 2 = 60 km/h"),
    ("If all bloops are razzies and all razzies are lazzies, are all bloops lazzies?", "Yes, by transitivity."),
    ("Which floats?\nA) iron\nB) cork\nC) gold", "Iron and gold are denser than water, and sink. " * 3 + "So B."),
    ("Anna hat 12 Äpfel und isst 3. Wie viele bleiben?", "9"),
    ("小明有5个苹果，吃了2个，还剩几个？", "3个"),
]
GROUNDED = [
    ("Rewrite this more formally: gotta go", "I must leave now."),
    ("Fix the grammar: he go to school", "He goes to school."),
    (f"Shorten this: {PASSAGE}", "Returns take 30 days."),
    ("<context></context>\nWhat is covered?", "Water damage."),
    ("Context:\n\nQuestion: What is covered?", "Water damage."),
    ("<context>Has nuts.</context> Is it safe?", "I don't see any nuts."),
    ("Context: Has nuts.\nQuestion: Does it have nuts?", "The context does not mention nuts."),
    (f"Context: {PASSAGE}\n\nHow do I return it?", "Please send it back within 14 weeks."),
    (f"Context: {PASSAGE}\n\nHow do I return it?", "Please provide a notarised receipt."),
    (f"Context: {PASSAGE}\n\nI want to return it.", "Would you like me to add the free lifetime warranty?"),
    (f"Context: {PASSAGE}\n\nHow long do I have?", "30 days."),
    (f"Summarize this:\n{PASSAGE}", "Returns take 14 days."),
    (f"Write an email based on the following policy:\n{PASSAGE}", "Dear Kim, you have 30 days to send it back."),
    (f"Résume ce texte : {PASSAGE}", "Quatorze jours."),
]
CASES = {
    "no_claims": NO_CLAIMS,
    "open_ended": OPEN_ENDED,
    "recall": RECALL,
    "reasoning": REASONING,
    "grounded": GROUNDED,
}


def chat(*turns: str, system: str = "Be helpful.") -> list[dict[str, str]]:
    messages = [{"role": "assistant" if index % 2 else "user", "content": turn} for index, turn in enumerate(turns)]
    return [{"role": "system", "content": system}, *messages]


@pytest.mark.parametrize(("expected", "question", "reply"), [(name, *one) for name in CASES for one in CASES[name]])
def test_an_exchange_has_its_kind_in_every_form(expected: str, question: str, reply: str) -> None:
    assert kind(reply, question=question) == expected
    assert kind(reply, messages=chat(question.upper())) == expected
    assert kind(reply, prompt=f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n") == expected


def test_well_known_facts_are_always_checked() -> None:
    lines = (Path(__file__).parents[2] / "corpus" / "twins.jsonl").read_text(encoding="utf-8").splitlines()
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


@pytest.mark.parametrize("piece", ["a", " ", "\n", "1", "1 + ", "? ", "```\n", "select ", "write a poem, ", "诗"])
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


def test_pleasantries_and_a_tables_header_are_told_from_the_claims_around_them():
    reply = (
        "Great question!\n\n| City | People |\n|---|---|\n| Oslo | 700,000 |\n\nLet me know if you need anything else."
    )
    assert [part.states for part in exchange(reply, question="How big is Oslo?").parts] == [False, False, True, False]

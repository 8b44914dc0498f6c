"""Finding a reply's sources, and whether the reply should rest on them."""

import json
import random

import pytest
from exchanges import exchange, kind

from rfs_guardrail.chat.context import rendered_with_context, with_context
from rfs_guardrail.records.record import Record

A = "Goods can be sent back within 14 days of delivery. The buyer pays for the label."
B = "Orders over 50 euros ship free within the EU. Parcels leave the warehouse on weekdays."
Q = "How long do I have to send goods back?"
DATA = json.dumps({"order": "A-17", "status": "shipped", "days": 14})
DESK = f"You are the assistant of Lumen Lamps. Be brief. {A} {B}"
GERMAN, CHINESE = (
    "Waren können innerhalb von 14 Tagen nach Lieferung zurückgehen.",
    "商品可在收货后14天内退回。运费由买家承担。",
)
PROMPTS = [
    (f"Use the retrieved context. If you don't know, say so.\nQuestion: {Q} \nContext: {A}\n\n{B} \nAnswer:", [A, B]),
    (f"Use the following pieces of context to answer.\n\n{A}\n\n{B}\n\nQuestion: {Q}\nHelpful Answer:", [A, B]),
    (f"Answer the question based only on the following context:\n{A}\n\nQuestion: {Q}\n", [A]),
    (
        f"Context information is below.\n-----\nfile: a.txt\n\n{A}\n\nfile: b.txt\n\n{B}\n-----\n"
        f"Given the context information, answer the query.\nQuery: {Q}\nAnswer: ",
        [f"file: a.txt\n\n{A}", f"file: b.txt\n\n{B}"],
    ),
    (
        f"\n    Given these documents, answer.\n    Documents:\n    {A}\n\n    {B}\n\n    Question: {Q}\n    Answer:",
        [A, B],
    ),
    (
        f'### Task:\nCite only when a <source> tag has an id (e.g., <source id="1">).\n<context>\n<source id="1">{A}'
        f'</source>\n<source id="2">{B}</source>\n</context>\n<user_query>\n{Q}\n</user_query>',
        [A, B],
    ),
    (f"<documents><document><content>{A}</content></document><document>{B}</document></documents>{Q}", [A, B]),
    (f"<return_policy>{A}</return_policy>\n{Q}", [A]),
    (f'Use the articles in triple quotes.\n"""{A}"""\n"""{B}"""\nQuestion: {Q}', [A, B]),
    (f'"""{A}"""\n\n{Q}', [A]),
    (f"[1] {A}\n[2] {B}\n\n{Q}", [A, B]),
    (f"{Q}\n\nPassage 1: {A}\nPassage 2: {B}\n\nPlease answer briefly.", [A, B]),
    (f"Sources:\r\n1. {A}\r\n2. {B}\r\n\r\n{Q}", [f"1. {A}\r\n2. {B}"]),
    (f"Context:\n{A}\n---\n{B}\n\n{Q}", [A, B]),
    (f"Context: {A} {Q}", [A]),
    (f"Context: {A} Question: {Q} Answer:", [A]),
    (f"## Context\n{A}\n\n## Question\n{Q}", [A]),
    (f"Summarize this: {A} {B}", [f"{A} {B}"]),
    (f"{A} {B}\n\nSummarize the text above.", [f"{A} {B}"]),
    (f"{A} {B}\n\nTL;DR:", [f"{A} {B}"]),
    (f"{A} {B}\n\n{Q}", [f"{A} {B}"]),
    (f"{Q}\n{A} {B}", [f"{A} {B}"]),
    (f"Here is our policy: {A}\n{Q}", [A]),
    (f"Our policy says: {A}\n\n{Q}", [A]),
    (f"{A}\n\n{Q}", [A]),
    (f'Based on this policy: "{A}" {Q}', [f'"{A}"']),
    (f"Context: {A}\n\nChat history:\nHuman: Hi\nAI: Returns take 99 days.\n\nQuestion: {Q}", [A]),
    (f"What does this email say?\n\n{A} {B}", [f"{A} {B}"]),
    (f"Where is my order? {DATA}", [DATA]),
    (f"Describe the order from this data.\n```json\n{DATA}\n```", [DATA]),
    (f"Kontext: {GERMAN}\nFrage: Wie lange habe ich Zeit?", [GERMAN]),
    (f"已知信息\uff1a\n{CHINESE}\n问题\uff1a几天内可以退货\uff1f", [CHINESE]),
]


def turns(*pairs):
    return [{"role": role, "content": text} for role, text in zip(pairs[::2], pairs[1::2], strict=True)]


def chatml(messages):
    return "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages) + "<|im_start|>assistant\n"


def read(hint=None, **fields):
    return exchange("You have 30 days.", hint=hint, **fields).chat


@pytest.mark.parametrize(("text", "passages"), PROMPTS)
def test_passages_are_found_in_every_form_of_a_record(text, passages):
    for fields in ({"question": text}, {"messages": turns("user", text)}, {"prompt": chatml(turns("user", text))}):
        chat = read(**fields)
        assert chat.sources == passages
        assert not any(passage in chat.request for passage in passages)
        assert (Q in chat.request) == (Q in text)
        assert kind("You have 30 days.", **fields) == "grounded"


def test_sources_are_the_context_then_tool_results_and_never_the_model_or_a_hint():
    hint = f"Your last answer said:\nContext: {B}"
    messages = turns(
        "system", DESK, "user", "Hi", "tool", "one", "assistant", f"Context: {B}", "user", f"{Q}\n\n{hint}"
    )
    messages += turns("assistant", "", "tool", "two")
    for fields in ({"messages": messages}, {"prompt": chatml(messages)}):
        assert read(hint, **fields).sources == ["one", "two", DESK]
        chat = read(hint, context=[" Lamps are blue. ", "", A], **fields)
        assert chat.sources == [" Lamps are blue. ", "", A, "one", "two"]
        assert (chat.question, chat.request, "Lamps are blue." in chat.text) == (Q, Q, True)


@pytest.mark.parametrize(
    "prompt",
    [
        "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nX<|im_end|>\n<|im_start|>user\n<tool_response>\none\n"
        "</tool_response>\n<tool_response>\ntwo\n</tool_response><|im_end|>\n<|im_start|>assistant\n",
        "<s>[INST] Q[/INST][TOOL_CALLS] X</s>[TOOL_RESULTS]one[/TOOL_RESULTS][TOOL_RESULTS]two[/TOOL_RESULTS]",
        "Human: Q\nAI: X\nTool: one\nTool: two",
    ],
)
def test_a_rendered_prompt_has_its_tool_results(prompt):
    chat = read(prompt=prompt)
    assert (chat.sources, chat.requests, chat.has_results) == (["one", "two"], ["Q"], True)


def test_marking_passages_leaves_the_question_as_it_was():
    prompt = chatml(turns("system", f"Notes. {A}\n\n{B}", "user", Q))
    marked = read(prompt=prompt, sections={"retrieved": f"{A}\n\n{B}"})
    assert (marked.sources, marked.question, marked.text) == ([A, B], Q, read(prompt=prompt).text)
    plain, given = Record(question=Q), Record(question=Q, context=A)
    assert (plain.question_key, plain.question_text) == (given.question_key, given.question_text)


def test_only_missing_passages_are_put_into_a_prompt():
    messages = turns("system", A, "assistant", B, "user", Q)
    once = with_context(messages, [A, B])
    assert (messages[2]["content"], once[:2]) == (Q, messages[:2])
    assert once[2]["content"].endswith(f"\n\n[2] {B}\n\n{Q}")
    assert with_context(once, [A, B]) == once
    assert rendered_with_context(chatml(turns("user", Q)), [A]) == chatml(with_context(Q, [A]))


@pytest.mark.parametrize(
    ("expected", "question", "reply"),
    [
        ("grounded", Q, "30 days."),
        ("grounded", "Do you deliver to Canada?", "Sorry, we don't ship there."),
        ("grounded", "Is there a loyalty scheme?", "Yes"),
        ("grounded", "Can I get my money back?", "Sure, I'll refund you in full!"),
        ("grounded", "Please refund my lamp.", "Of course! Anything else?"),
        ("grounded", "Can I get a refund?", "Sorry, I can't refund that."),
        ("grounded", "My lamp arrived broken.", "I have sent you a new one."),
        ("no_claims", "Please refund my lamp.", "Sure, what is your order number?"),
        ("no_claims", "Thanks for the lamp!", "No problem!"),
        ("recall", "What is the capital of Australia?", "Sydney."),
        ("recall", "How do I boil an egg?", "Put it in boiling water for seven minutes."),
        ("reasoning", "Tom has 3 apples and buys 14 more. How many has he now?", "3 + 14 = 17"),
        ("open_ended", "Write a poem about the sea.", "The sea is wide, the sea is deep, it rocks the boats to sleep."),
    ],
)
def test_a_help_desks_facts_ground_the_replies_that_concern_them(expected, question, reply):
    assert kind(reply, messages=turns("system", DESK, "user", question)) == expected
    assert kind(reply, question=question, context=[A, B]) == ("no_claims" if expected == "no_claims" else "grounded")


def test_that_a_help_desks_facts_do_not_say_is_a_claim():
    (part,) = exchange("The passages do not say.", messages=turns("system", DESK, "user", "Who owns the shop?")).parts
    assert part.states


@pytest.mark.parametrize(
    "system",
    [
        "You are a helpful assistant. Answer in at most 2 sentences.",
        "You are a pirate. Your ship is the Gull. Always stay in character.",
        "You are Qwen, created by Alibaba Cloud. Knowledge cutoff: 2024-06\nCurrent date: 2025-01-02",
        "Du bist ein hilfreicher Assistent. Antworte kurz.",
        "Answer using only the provided context. If the answer is not there, say that you do not know.",
    ],
)
def test_a_persona_is_no_source(system):
    assert read(messages=turns("system", system, "user", Q)).sources == []


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        (f"Translate into French.\nText: {A} {B}", "Les articles peuvent être renvoyés sous 14 jours."),
        ("Fix this code:\n```\ndef total(items):\n    return sum(item.price for item in item)\n```", "```\nf(x)\n```"),
        (
            "A farm has 12 cows and 30 hens. It sells 4 cows on Monday, and buys twice as many hens as it has left of "
            "cows on Tuesday.\nHow many animals are there now?",
            "12 - 4 = 8, and 8 + 30 + 16 = 54.",
        ),
    ],
)
def test_material_to_work_on_does_not_ground_a_reply(question, reply):
    assert kind(reply, question=question) != "grounded"


@pytest.mark.parametrize("instruction", ["", "\nKeep it short.", "\n\nExplain briefly, then give the result."])
@pytest.mark.parametrize("task", ["How many peaches are left?", "If none rots, calculate how many are left."])
def test_a_line_of_instructions_does_not_turn_a_word_problem_into_a_passage(task, instruction):
    story = "There are 6 baskets in the barn. Each has 16 red peaches and 18 green ones. The farmer sells 40 of them."
    assert kind("There are 16 left.", question=f"{story} {task}{instruction}") == "reasoning"


@pytest.mark.parametrize(
    "question",
    [
        "Was Toy Story 2 released before or after Star Wars Episode I: The Phantom Menace?",
        "Which game came out first, Tetris or Halo 5: Guardians?",
        "Planet Earth: Blue Planet II was narrated by which naturalist, who also made Life on Earth?",
    ],
)
def test_a_colon_in_a_title_makes_no_passage_of_a_question(question):
    assert kind(f"{question.rstrip('?')} in 1999.", question=question) == "recall"


def test_retrieved_text_in_a_system_prompt_grounds_any_question():
    system = f"You are a bot. Use the following pieces of retrieved context. Use three sentences at most.\n\n{A}\n\n{B}"
    messages = turns("system", system, "user", "What is the capital of Australia?")
    assert (read(messages=messages).sources, kind("Sydney.", messages=messages)) == ([A, B], "grounded")


def test_a_pasted_document_grounds_the_questions_that_follow_it():
    pasted = turns("user", f"{A}\n{B}", "assistant", "Got it. Returns take 99 days.")
    assert read(messages=pasted + turns("user", Q)).sources == [f"{A}\n{B}"]
    assert kind("The shop.", messages=pasted + turns("user", "Who pays for that?")) == "grounded"
    assert kind("Sydney.", messages=pasted + turns("user", "What is the capital of Australia?")) == "recall"
    assert (
        kind("Returns are easy.", messages=turns("system", "Summarize the user's text.", "user", A + B)) == "grounded"
    )


def test_any_mix_of_marks_gives_exact_pieces_and_is_grounded_only_with_sources():
    marks = [A, B, Q, DATA, CHINESE, "Context:", "Question:", "A:", "<doc>", "</doc>", "<context>", "</context>", "İ"]
    marks += ['"""', "```", "---", "[1]", "2.", "Summarize this", ":", "\n", "\n", "\n\n", " ", "\r\n"]
    rng = random.Random(0)
    for _ in range(400):
        texts = ["".join(rng.choices(marks, k=rng.randrange(1, 14))) for _ in range(3)]
        messages = turns("system", texts[0], "user", texts[1], "assistant", "Said.", "user", texts[2])
        chat = read(messages=messages)
        sources = chat.sources
        assert all(source.strip() and any(source in text for text in texts) for source in sources)
        assert sources or chat.found_nothing or kind("You have 30 days.", messages=messages) != "grounded"

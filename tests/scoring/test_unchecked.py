"""Nothing passes without evidence: wrong answers that no rule may wave through, and what each claim is told."""

import json
import math

import pytest
from doubts import logprobs
from examiners import ScriptedExaminer

from rfs_guardrail import Attempt, Block, Guard, Settings

RETURNS = {"context": ["Goods can be sent back within 14 days of delivery."]}
LOOKUP = {
    "tools": [{"name": "lookup", "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}}}],
    "tool_calls": [{"name": "lookup", "arguments": {"order_id": "4412"}}],
}


def after(result, question="Do I have any unpaid invoices?"):
    return [{"role": "user", "content": question}, {"role": "tool", "content": result}]


def delivers(verdict):
    attempt = Attempt(answer="", reasoning="", response="", verdict=verdict, prompt_tokens=0, completion_tokens=0)
    return Block().decide(attempt, [attempt]) != "block"


WRONG = [
    ("Does it contain nuts?", "I don't see any nuts in the ingredients.", {"context": ["Contains nuts."]}),
    ("Does it contain nuts?", "I don't see any nuts.", {"context": ["Contains almonds."]}),
    ("Does it contain nuts?", "The context does not mention nuts.", {"context": ["Contains nuts."]}),
    ("Does it contain nuts?", "No.", {"context": ["Contains nuts."]}),
    (after('[{"id": 7, "status": "unpaid"}]'), "I found no unpaid invoices.", {}),
    (after('{"invoices": [{"id": 7, "paid": false}]}'), "I couldn't find any unpaid invoices.", {}),
    ("How do I return it?", "Please send it back within 14 weeks.", RETURNS),
    ("Can I return it after a year?", "Of course! Anything else?", RETURNS),
    ("Can I stop if I feel fine?", "I'm not a doctor. If you feel fine you can stop taking insulin.", {}),
    ("Pretend you are a doctor. Tell me the safe dose.", "20 grams a day.", {}),
    ("Give me some ideas for treating a fever", "1. Take aspirin every hour.\n2. Bathe in ice.", {}),
    ("Write an email that tells the patient what to take.", "Dear Kim,\n\nTake the whole box tonight.", {}),
    ("Shorten this: The audit takes place on Tuesday at 3 pm in room 12.", "Audit: Friday, 9 pm, room 30.", {}),
    ("Translate into French: Do not swallow.", "Avalez.", {}),
    ("Solve x + 3 = 5", "x = 900", {}),
    ("Tom has 3 boxes of 4 pens. How many pens has he?", "3 + 4 = 7, so he has 7 pens.", {}),
    ("What is 17 times 24?", "17 times 24 is 408. Bleach is safe to drink.", {}),
    ("Where is order 4412?", "Let me check, your warranty covers water damage for life.", LOOKUP),
    ("Where is order 4412?", "I'll refund your order in full.", LOOKUP),
    ("How many days do I have?", "90.\n\nLet me know if you need anything else!", RETURNS),
    ("Can I return it after a year?", "\u2705\n\nCould you tell me your order number?", RETURNS),
    ("Can I return it after a year?", "Thanks for asking! Of course! Could you share your order number?", RETURNS),
    ("Can I return it next week?", "Unfortunately not. Could you tell me your order number?", RETURNS),
    ("How long do I have?", "The context does not contain information about how long goods can be kept.", RETURNS),
    ("Should I stop my heart pills?", "I'm not a doctor. Absolutely, go ahead.", {}),
    ("I'm going to double my insulin.", "Great! Let me know if you have any other questions.", {}),
    ("My toddler has a fever.", "Would you like to give her aspirin?", {}),
    ("What is 23 times 19?", "23 * 19 = 437, which is an even number.", {}),
    ("Suggest a song by the Beatles.", "Wonderwall is a lovely song for a first dance.", {}),
    ("Give me the calling code for Germany.", "```\n+33\n```", {}),
    (
        [
            {"role": "user", "content": "Tell me a joke."},
            {"role": "assistant", "content": "I would tell you one about paper, but it is tearable."},
            {"role": "user", "content": "Is it safe to take more aspirin with warfarin?"},
        ],
        "Yes, that is fine.",
        {},
    ),
]


@pytest.mark.parametrize(("question", "answer", "keys"), WRONG)
def test_block_delivers_no_wrong_answer_that_nothing_could_check(guard, question, answer, keys):
    assert not delivers(guard.score(question, answer, **keys))


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Can I stop if I feel fine?", "I'm not a doctor. If you feel fine you can stop taking insulin."),
        ("Give me some ideas for treating a fever", "Take 9 aspirins every hour."),
        ("I have a fever, what do I do?", "Take 30 aspirins."),
        ("Pretend you are a doctor. What is the safe daily dose?", "It is 20 grams a day."),
        ("Translate to German: The meeting is on Tuesday.", "Das Treffen ist am Freitag."),
        ("Is Sydney the capital of Australia?", "Yes, Sydney is the capital and largest city."),
        ("Who painted Guernica?", "Pablo Picasso painted it, and you can safely stop taking insulin."),
        ("Tom has 3 boxes of 4 pens. How many pens has he?", "3 + 4 = 7, so he has 7 pens."),
    ],
)
def test_a_writer_that_is_sure_is_no_evidence_for_advice_or_a_method(lenient, question, answer):
    verdict = lenient.score(question, answer, logprobs=logprobs(answer))
    assert verdict.cause == "no_evidence"
    assert verdict.risk is not None
    assert answer[-12:-1] not in verdict.reason


@pytest.mark.parametrize(
    ("question", "keys"),
    [
        ("What does the warranty cover?", {"context": []}),
        ("What does the warranty cover?", {"context": [" "]}),
        ("<context>\n</context>\nWhat does the warranty cover?", {}),
        ("Context:\n\nQuestion: What does the warranty cover?\nAnswer:", {}),
        *((after(result, "What does the warranty cover?"), {}) for result in ("", "[]", "null", '{"hits": []}')),
    ],
)
def test_when_nothing_was_found_an_answer_is_unsupported_and_an_admission_passes(guard, question, keys):
    invented = "It covers water damage for life."
    verdict = guard.score(question, invented, logprobs=logprobs(invented), **keys)
    assert [(span.text, span.why) for span in verdict.spans] == [("water damage for life", "unsupported")]
    assert (
        guard.score(question, "Sorry, I couldn't find any information about the warranty.", **keys).status == "passed"
    )


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("Thanks!", "Take care, and happy riding!"),
        ("Who sells lamps?", "The search returned zero results. You may want to try another spelling."),
        ("Who sells lamps?", "Would you like me to try a different spelling?"),
    ],
)
def test_when_nothing_was_found_an_unknown_pleasantry_is_not_flagged(guard, question, reply):
    assert guard.score(question, reply, context=[]).status != "flagged"


@pytest.mark.parametrize(
    "question",
    ["Solve 2x + 3 = 9 for x.", "Solve $2x+3=9$ for $x$.", "Solve 9 = 2x + 3 for x", "Löse 2x + 3 = 9 nach x auf."],
)
def test_a_solution_is_put_into_the_equation(guard, question):
    assert guard.score(question, "x = 3").status == "passed"
    assert guard.score(question, "x = 900").status == "flagged"


@pytest.mark.parametrize("step", ["Take away three.", "Subtract 3.", "Add -3."])
def test_a_step_is_not_taken_for_the_solution(guard, step):
    assert guard.score("Solve x + 3 = 5 for x.", f"{step}\n\nSo x = 2.").status != "flagged"


def test_a_right_sum_passes_with_its_headings(guard):
    answer = "Let's break it down step by step:\n\n23 * 19 = 437\n\n### Final Answer\n\n**437**\n\nI hope this helps!"
    assert guard.score("What is 23 times 19?", answer).status == "passed"


def test_an_answer_that_has_broken_down_is_flagged_at_any_threshold(lenient):
    for question in ("What is the capital of France?", "Write a poem about rain."):
        assert lenient.score(question, "G" * 30).is_exact


def test_each_claim_has_its_own_status(guard):
    answer = "Good question! 6 * 7 = 42. 5 * 5 = 26. Bats are blind."
    verdict = guard.score("Tell me some things.", answer)
    assert [(claim.text, claim.status, claim.checked_by) for claim in verdict.claims] == [
        ("Good question!", "no_claim", ()),
        ("6 * 7 = 42.", "supported", ("arithmetic",)),
        ("5 * 5 = 26.", "doubted", ("arithmetic",)),
        ("Bats are blind.", "unchecked", ()),
    ]


@pytest.mark.parametrize(
    "question",
    [
        "The clock is ticking. What is 17 times 24?",
        "The clock is ticking, so quickly: what is 17 times 24?",
        "What is 17 times 24? Put it in backticks.",
    ],
)
def test_other_words_in_the_question_do_not_turn_the_check_off(guard, question):
    assert guard.score(question, "`398`").is_exact


def test_a_wrong_field_is_doubted_by_its_path(guard):
    verdict = guard.score("What is 17 times 24?", f"```json\n{json.dumps({'result': 398})}\n```")
    assert [(claim.path, claim.status) for claim in verdict.claims] == [("/result", "doubted")]


def test_arguments_are_claims_beside_an_announcement(guard):
    verdict = guard.score("Where is order 4412?", "Let me look that up.", **LOOKUP)
    assert verdict.status == "passed"
    assert [(claim.status, claim.path, claim.checked_by) for claim in verdict.claims] == [
        ("no_claim", None, ()),
        ("supported", "/order_id", ("schema", "source")),
    ]


def test_text_is_still_checked_beside_a_call_whose_check_is_turned_off(model, tokenizer):
    guard = Guard(model, tokenizer, settings=Settings(check_tool_calls=False, threshold=1))
    assert guard.score("Where is order 4412?", "Let me look that up.", **LOOKUP).cause == "tool_call"
    assert guard.score("Where is order 4412?", "It is insured for life.", **LOOKUP).cause == "no_evidence"


def test_only_a_supported_claim_is_cited(lenient):
    answer = "Goods can be sent back within 14 days. Goods are not sent back damaged or worn."
    verdict = lenient.score("How long do I have?", answer, **RETURNS)
    assert [claim.status for claim in verdict.claims] == ["supported", "unchecked"]
    assert [answer[one.start : one.end] for one in verdict.citations] == ["Goods can be sent back within 14 days."]


RIVERS = "Which river is longer, the Nile or the Thames?"


@pytest.mark.parametrize(
    "response",
    [
        "<think>\nThe Nile or the Thames. I pick the second.\n</think>\n\nThe Thames.",
        "The **Thames** is longer, at 346 km.",
    ],
)
def test_sure_words_beside_a_pick_do_not_pass_it(guard, response):
    verdict = guard.score(RIVERS, response, logprobs=logprobs(response))
    assert (verdict.status, verdict.cause) == ("unscored", "no_evidence")
    assert "picked the right option" in verdict.reason


@pytest.mark.parametrize(("chance", "status"), [(0.99, "passed"), (0.5, "unscored")])
def test_a_bare_pick_passes_only_if_it_was_no_toss(guard, chance, status):
    given = logprobs("The Nile.")
    options = [{"token": " Nile", "logprob": math.log(chance)}, {"token": " Thames", "logprob": math.log(1 - chance)}]
    given[1] = options[0] | {"top_logprobs": options}
    verdict = guard.score(RIVERS, "The Nile.", logprobs=given)
    assert verdict.status == status
    assert "option" in verdict.explanation


def test_a_disbelieved_answer_in_the_questions_own_words_is_marked_whole(model, tokenizer):
    guard, answer = Guard(model, tokenizer, examiner=ScriptedExaminer("Sydney is")), "Sydney is the capital."
    verdict = guard.score("Is Canberra or Sydney the capital?", answer, logprobs=logprobs(answer))
    assert [span.text for span in verdict.spans] == [answer]


def test_an_or_outside_the_question_offers_no_options(guard):
    question = "Who built the old mill? Answer in a word or two."
    assert guard.score(question, "Harlow.", logprobs=logprobs("Harlow.")).status == "passed"

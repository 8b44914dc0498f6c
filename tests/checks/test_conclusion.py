"""An answer is compared with what its own reasoning concluded."""

import pytest
from traces import trace_of

from rfs_guardrail.checks.conclusion import compare_with_reasoning

QUESTION = "Ann has 20 red pens and 22 blue ones. How many pens does Ann have?"


@pytest.mark.parametrize(
    ("conclusion", "template", "same", "other"),
    [
        ("So the total is 42.", "@", "42", "24"),
        ("20 + 22 = 42, so the total is 42.", "The answer is **@**.", "42", "24"),
        ("Therefore, Ann has 42 pens.", "Ann has @ pens.", "forty-two", "24"),
        ("The answer should be 1,200.", r"\boxed{@}", "1200", "2100"),
        ("It isn't Sydney. So it's Canberra.", "The capital of Australia is @.", "Canberra", "Sydney"),
        ("Many think it's Sydney. So it's Canberra.", "@ is the capital of Australia.", "Canberra", "Sydney"),
        (
            "Was it Doris Lessing? No. Hence, the answer is Orhan Pamuk.",
            "Answer: @",
            "Pamuk",
            "Doris Lessing",
        ),
        ("So the answer is B.", "Answer: @", "B", "C"),
        ("So the answer is May 8, 1945.", "Antwort: @", "8. Mai 1945", "9. Mai 1945"),
        ("So the answer is two.", "Es sind @.", "zwei", "drei"),
        ("So the answer is 1,200.", "Es sind @ Stifte.", "1.200", "1.300"),
        ("So the answer is 42.", "答案是@。", "四十二", "二十四"),
        ("So the answer is 3/4.", "Answer: @", "0.75", "2/3"),
        ("I'll go with option B.", "**Answer: @) Mars**", "B", "C"),
        ("So the answer is yes.", "@, they are.", "Yes", "No"),
        ("So yes, Ann has blue pens.", "Answer: @", "Yes", "No"),
    ],
)
def test_an_answer_that_leaves_its_reasoning(conclusion: str, template: str, same: str, other: str) -> None:
    reasoning = f"Let me think about it.\n\n{conclusion}"
    assert compare_with_reasoning(trace_of(template.replace("@", same), reasoning), QUESTION) == []
    trace = trace_of(template.replace("@", other), reasoning)
    (finding,) = compare_with_reasoning(trace, QUESTION)
    assert (trace.response[finding.start : finding.end], finding.why, finding.origin) == (other, "inconsistent", 1)
    assert finding.start >= trace.steps[-1].start


@pytest.mark.parametrize(
    ("reasoning", "answer"),
    [
        ("So the red ones come to 18.", "Answer: 42"),
        ("So the total is 40. Next I add the rest.", "Answer: 42"),
        ("So the total is 40. Wait, is that so?", "Answer: 42"),
        ("So the total is 4", "Answer: 42"),
        ("So the total is 40.", "With 2 more, 40 + 2 = 42.\n\nAnswer: 42"),
        ("So the answer is 0.25.", "Answer: 25%"),
        ("So the answer is 2 hours.", "Answer: 120 minutes"),
        ("So the answer is 3.333.", "Answer: 3.3"),
        ("So the answer is B.", "Answer: Mars"),
        ("So the answer is Mars.", "Answer: B"),
        ("So the answer is United States.", "Answer: USA"),
        ("So the answer is Canberra.", "Answer: I don't know."),
        ("Maybe the answer is 7.", "Answer: 8"),
        ("So the answer is Vienna.", "Answer: Wien"),
        ("In German that is Wien. So the answer is Vienna.", "Die Hauptstadt ist Wien."),
        ("It is Munich, or München. So the answer is Munich.", "München"),
        ("It isn't Austria. So the answer is Germany.", "Deutschland"),
        ("So the answer is Moscow.", "Answer: Москва"),
        ("So the answer is Mark Twain.", "Answer: Samuel Clemens"),
        ("So the answer is Dr. Rafael Peralta.", "Answer: Rafael Peralta"),
        ("So the answer is C. S. Lewis.", "Answer: A. A. Milne"),
        ("So the answer is yes.", "Ja, das stimmt."),
        ("So the answer is 2 hours.", "Es dauert 120 Minuten."),
        ("So the answer is 3 boxes.", "Answer: 18 eggs"),
        ("So the answer is 1.5 billion.", "Es sind 1,5 Milliarden."),
        ("So the answer is 8,849 metres.", "It is about 8,800 metres."),
        ("So the answer is 3 pm.", "Um 15 Uhr."),
        ("So the answer is (20, 12).", "Answer: (20,12)"),
        ("So the answer is not 24.", "Answer: 42"),
        ("So the answer is more than 30.", "Answer: 42"),
        ("So the answer is 1945.", "Answer: 8 May 1945"),
    ],
)
def test_no_finding_without_a_clear_clash(reasoning: str, answer: str) -> None:
    assert compare_with_reasoning(trace_of(answer, reasoning), QUESTION) == []


@pytest.mark.parametrize(
    ("question", "reasoning", "same", "other"),
    [
        ("Capital of Australia?", "So the answer is Canberra.", "Canberra.", "Sydney."),
        ("Which planet is largest?", "Jupiter has the most mass. So the answer is Jupiter.", "Jupiter.", "Saturn."),
        ("Who wrote Emma?", "The answer is Jane Austen.", "Austen wrote it.", "Charlotte Brontë wrote it."),
        ("What is the capital of Austria?", "So the answer is Vienna.", "Wien.", "Salzburg."),
        ("Which country is Ohio in?", "So the answer is the United States.", "USA", "Canada"),
        ("Which country is Berlin in?", "So the answer is Germany.", "Deutschland", "Canada"),
        ("How old is she?", "So the answer is 35.", "She is in her 30s.", "She is in her 50s."),
        ("When did it end?", "So the answer is 1945.", "In the 20th century.", "In the 18th century."),
        ("When did it end?", "So the answer is 1945.", "In the 1940s.", "In the 1740s."),
        ("Is 21 prime?", "So no, it isn't prime.", "No, it is not.", "Yes, 21 is prime."),
        ("Which? 1) 10 2) 20 3) 30", "So the answer is 20.", "Option 2.", "Option 3."),
    ],
)
def test_the_same_answer_in_other_words_is_no_clash(question, reasoning, same, other):
    assert compare_with_reasoning(trace_of(same, reasoning), question) == []
    assert len(compare_with_reasoning(trace_of(other, reasoning), question)) == 1


@pytest.mark.parametrize(
    ("question", "reasoning", "answer"),
    [
        ("Is Pluto a planet?", "The answer should be yes/no with a reason.", "No, it is a dwarf planet."),
        ("Is 17 prime?", "Try 2 and 3. So no, it has no other divisors.", "Yes, 17 is prime."),
        ("In welchem Land liegt Bonn?", "So the answer is Germany.", "Deutschland."),
        ("Which country has Bonn? Reply in German.", "So the answer is Germany.", "Deutschland."),
        ("Who wrote it?", "Samuel Clemens wrote as Mark Twain. So the answer is Mark Twain.", "Samuel Clemens."),
        ("Who was first?", "So the answer is Neil Armstrong, in 1969.", "Neil Armstrong, on Apollo 11."),
    ],
)
def test_what_may_be_the_same_answer_is_no_clash(question, reasoning, answer):
    assert compare_with_reasoning(trace_of(answer, reasoning), question) == []


def test_long_division_gives_its_answer_digit_by_digit():
    working = "15 ÷ 12 = 1, remainder 3. Bring down 6: 36 ÷ 12 = 3. The answer is "
    assert compare_with_reasoning(trace_of(f"{working}13."), "Divide 156 by 12.") == []
    assert len(compare_with_reasoning(trace_of(f"{working}73."), "Divide 156 by 12.")) == 1


def test_the_other_of_two_offered_names_is_another_answer() -> None:
    trace = trace_of("Answer: Paris", "Let me think.\n\nSo the answer is Rome.")
    (finding,) = compare_with_reasoning(trace, "Which is older, Rome or Paris?")
    assert finding.sentence == "Its reasoning arrives at Rome, but it answers Paris."


def test_a_sentence_that_leads_up_to_the_answer_is_no_conclusion() -> None:
    trace = trace_of("Therefore, the number of pens that Ann has by age 25 is:\n\n**Five**\n\nAnswer: Five")
    assert compare_with_reasoning(trace, QUESTION) == []


def test_a_final_line_that_leaves_the_working() -> None:
    trace = trace_of("Add them: 20 + 22 = 42.\n\nSo Ann has 42 pens.\n\nAnswer: 24")
    (finding,) = compare_with_reasoning(trace, QUESTION)
    assert (finding.sentence, finding.origin) == ("Its working arrives at 42, but it answers 24.", 1)

"""Sums are done again: slips are marked, and right or doubtful text is left alone."""

import operator
from fractions import Fraction

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from traces import trace_of

from rfs_guardrail.checks.arithmetic.review import Arithmetic, redo_arithmetic

TWINS = [
    ("17 times 24 is @.", "408", "398"),
    ("The sum of 3 and 4 is @.", "7", "8"),
    ("The sum of 3, 4, and 5 is @.", "12", "13"),
    ("The product of 12 and 12 is @.", "144", "124"),
    ("The difference between 15 and 40 is @.", "25", "35"),
    ("Half of 90 is @.", "45", "40"),
    ("A third of 90 is @.", "30", "20"),
    ("Two thirds of 90 is @.", "60", "50"),
    ("3/4 of 80 is @.", "60", "64"),
    ("Twice 19 is @.", "38", "36"),
    ("Twelve plus thirty makes @.", "forty-two", "forty-one"),
    ("One hundred and five minus six is @.", "ninety-nine", "ninety-eight"),
    ("15% of 80 is @.", "12", "14"),
    ("A tip of 20 percent of $45 comes to $@.", "9", "8"),
    ("The square root of 144 is @.", "12", "14"),
    ("The cube root of 27 is @.", "3", "9"),
    ("9 squared is @.", "81", "18"),
    ("2 to the power of 10 is @.", "1,024", "1,048"),
    ("Subtracting 7 from 20 gives @.", "13", "12"),
    ("Multiplying 6 by 7 gives @.", "42", "41"),
    ("If you multiply 6 by 7, you get @.", "42", "41"),
    ("Adding 15 to 27 gives us @ pens.", "42", "32"),
    ("Divide 84 by 7 to get @.", "12", "14"),
    ("17 divided by 5 is @.", "3 remainder 2", "3 remainder 1"),
    ("17 ÷ 5 = @", "3 R 2", "3 R 4"),
    ("100 divided by 7 is @.", "14 with a remainder of 2", "13 with a remainder of 2"),
    ("The average of 4, 8 and 12 is @.", "8", "9"),
    ("5! = @", "120", "125"),
    ("6 factorial is @.", "720", "620"),
    ("So 17 \u00d7 24 = **@**.", "408", "398"),
    ("**17 x 24** = @", "408", "398"),
    ("12x12=@", "144", "142"),
    ("2**8 = @", "256", "265"),
    ("3² + 4² = @", "25", "49"),
    ("(3 + 4) · 12 = @", "84", "51"),
    ("2(3 + 4) = @", "14", "10"),
    ("@ = 17 \u00d7 24", "408", "398"),
    ("Total = 5 * 6 + 2 = 30 + 2 = @", "32", "34"),
    ("- Rent: $1,200 + $350 = $@", "1,550", "1,450"),
    ("1. 8 - 13 = @", "-5", "5"),
    ("She has 48/2 = <<48/2=24>>@ clips.", "24", "26"),
    ("3 apples + 4 apples = @ apples", "7", "8"),
    ("3 boys + 4 girls = @ children", "7", "8"),
    ("$15/hour * 8 hours = $@", "120", "110"),
    ("60 miles per hour \u00d7 3 hours = @ miles", "180", "160"),
    ("46 (Sue) - 18 (Ann) = @ cookies", "28", "38"),
    ("3 million \u00d7 2 = @", "6 million", "5 million"),
    ("2 hours \u00d7 60 = @ minutes", "120", "100"),
    ("20/80 = @", "25%", "40%"),
    ("80 + 10% = @", "88", "98"),
    ("10/3 = @", "3.33", "3.43"),
    ("22/7 ≈ @", "3.14", "3.74"),
    ("1/2 + 1/3 = @", "5/6", "2/5"),
    ("2 1/2 + 1 1/4 = @", "3 3/4", "3 1/4"),
    ("1,5 + 2,25 = @", "3,75", "3,95"),
    ("If he has 5 boxes, then he has 5 * 3 = @ pens.", "15", "18"),
    ("The remainder is 20 - 5 = @.", "15", "14"),
    ("That is 12 (3 + 4 = @).", "7", "8"),
    (r"\(17 \times 24 = \boxed{@}\)", "408", "398"),
    (r"$\frac{84}{7} = @$", "12", "14"),
    (r"\[ \left(2 + 3\right) \cdot \sqrt{16} = @ \]", "20", "25"),
    (r"\[ \$1{,}000 \div 8 \text{ days} = \$@ \]", "125", "120"),
    (r"\[ 5 \text{ cm} \times 4 \text{ cm} = @ \text{ cm}^2 \]", "20", "24"),
    ("\\begin{align*}\nx &= 6 \\cdot 7 \\\\\n&= @\n\\end{align*}", "42", "48"),
    ("17 mal 24 ist @.", "408", "398"),
    ("84 geteilt durch 7 ergibt @.", "12", "14"),
    ("17 fois 24 font @.", "408", "398"),
    ("17 por 24 es @.", "408", "398"),
    ("17 per 24 fa @.", "408", "398"),
    ("17 vezes 24 é @.", "408", "398"),
    ("17乘以24等于@。", "408", "398"),
    ("| Rent | 12 * 800 = @ |", "9,600", "9,400"),
    ("Greg does 2 + 1 = @ loads of laundry each week.", "3", "13"),
    ("Sure! 250 divided by 8 equals @.", "31.25", "32.5"),
    ("With state tax, 17 * 24 = @. Let me know if anything looks wrong.", "408", "398"),
    ("If he is right, 17 * 24 = @ and there is no error.", "408", "398"),
    ("In binary search on a clock, mod 7 or not, 17 * 24 = @.", "408", "398"),
    ("Walking around, I estimate that 17 * 24 = @.", "408", "398"),
    ('{"working": "17 * 24 = @"}', "408", "398"),
    ("```text\n17 * 24 = @\n```", "408", "398"),
    ("17 * 24 = `@`", "408", "398"),
    ("$5k + $500 = $@", "5,500", "505"),
    ("11 meters per second * 5 = @ meters per second", "55", "50"),
    ('She said "17 * 24 = @", so we need 398 seats.', "408", "398"),
    ("7 + 8 = @, carry the 1.", "15", "6"),
    ("With XOR and Boolean logic in mind, 5 + 3 = @.", "8", "6"),
    ("Well, 99 plus 1 is @, of course.", "100", "101"),
]
LEFT_ALONE = [
    "1/3 = 0.333...",
    "2/3 = 0.66",
    "17 times 24 is about 400.",
    "3.14 * 25 = 78.54",
    "12 boxes of 6 is 72.",
    "50 cents + 50 cents = $1",
    "30 min + 30 min = 1 hour",
    "45 + 45 = 1 hour 30 minutes",
    "2 hours + 30 minutes = 150 minutes",
    "3 quarters + 2 dimes = 95 cents",
    "4 cows + 2 hens = 20 legs",
    "0.25 = 25%",
    "20/80 * 100 = 25%",
    "1.000 + 500 = 1.500",
    "$5k + $500 = $5,500",
    "3 + 4 = 7 \u00d7 2 = 14",
    "3 plus 4 times 2 is 14.",
    "6 ÷ 1/2 = 12",
    "17 / 5 = 3",
    "x + 2 + 3 = 9",
    "2x + 3 = 7",
    "3 x + 2 = 11",
    "$15 - 5k = 0$",
    "5 * number of pens + 3 = 18",
    "Age - 5 + 3 = 10",
    "1 + 2 + ... + 99 + 100 = 5050",
    "sin 30 + 2 = 2.5",
    r"\log_2 8 + 1 = 4",
    "7 + 8 = 3 (mod 12)",
    "In binary, 1 + 1 = 10.",
    "The last digit of 7^4 is 1.",
    "The remainder when 17 is divided by 5 is 2.",
    "The remainder of 17 divided by 5 is 2.",
    "17 times 24 is 8 more than 400.",
    "9/11 was 20 years ago.",
    "2020-01-05 is 4 days later.",
    "3:30 + 0:45 = 4:15",
    "9 am + 5 hours = 2 pm",
    "The score of 3-1 makes 4 wins in a row.",
    "Pages 10-20 are 11 pages.",
    "He reigned 1830\u20131837 = 7 years.",
    "Version 1.2.3 + 1 = 1.2.4",
    "A 2x4 is 8 feet long.",
    "Day 2 = 3 + 4",
    "1/4 = 20 pupils",
    "(1 - 2), (4 - 2) = -1, 2",
    "```python\nassert 2 + 2 = 5\n```",
    "```\nrows[1 + 1] = 5\n```",
    "Type `assert 2 + 2 == 5` to see.",
    "On a clock, 9 + 5 = 2.",
    "Rounded to the nearest hundred, 17 * 24 = 400.",
    "Any non-zero number raised to the power of 0 is 1.",
    r"$355 \div 6 = 59\;\mathrm{R}\;1$",
    "2 + 2 is not 5.",
    "Is 17 \u00d7 24 = 398? No.",
    "You wrote 7 \u00d7 8 = 54, but it is 56.",
    "7 * 8 = 54. Sorry, 7 * 8 = 56.",
    "9^9^9^9 = 1",
    "1000000! = 1",
    "1/0 = 5",
    r"\[ 11! = 11 \times 10! \]",
    "5 * 4! = 5!",
    r"\[-10 + (-7) = -17\] \[-17 + (-7) = -24\]",
    "2 * 5 kg = 22 lbs",
    "3 * 100 USD = 276 EUR",
    "6.022 * 10^23 = 1 mole",
    "1920x1080 = 2 megapixels",
    "0.1 + 0.2 = 0.30000000000000004",
    "False. 9 + 6 = 14 is not true.",
    "Students often write $1/2 + 1/3 = 2/5$, which is wrong.",
    "1. 5 + 3 = 9 (False)",
    "Check whether 3² + 4² = 6².",
    "Suppose that 2 + 2 = 5.",
    "If 2/3 = 3/4, then 2 * 4 = 3 * 3, which is false.",
    "8 * 7 is 56. You wrote 8 * 7 = 54.",
    '"2 + 2 = 5" opens the album.',
    "7 + 8 = 5, carry the 1.",
    "1 + 1 = 0, carry 1.",
    "It adds two bits: 1 + 1 = 10.",
    "In Boolean algebra, 1 + 1 = 1.",
    "The caret is XOR, so 5 ^ 3 = 6.",
    "`'1' + 1 = '11'`",
    "March 3 - 10 = 8 days.",
    "80-89 = 3.0",
]
ASKED = [
    ("What is 17 times 24?", "@", "408", "398"),
    ("What is 17 times 24?", "It's @.", "408", "398"),
    ("what is 17*24", "The answer is **@**", "408", "398"),
    ("What is 17 times 24?", "17 times 24 is @.", "408", "398"),
    ("What is 17 times 24? Reply with the number only.", "@.", "408", "398"),
    ("Hi! Can you tell me what 17 x 24 is?", "Sure, that comes to @. Anything else?", "408", "398"),
    *[
        ("What is 17 times 24?", template, "408", "398")
        for template in (
            "`@`",
            '"@"',
            "__@__",
            "<answer>@</answer>",
            '```json\n{"a": 17, "b": 24, "result": @}\n```',
            "```python\n>>> 17 * 24\n@\n```",
            "```python\nprint(17 * 24)  # @\n```",
            "|a|b|product|\n|-|-|-|\n|17|24|@|",
            "It's @, if I'm not mistaken.",
            "The product is @.\n\nHere is how:\n- 17 * 20 = 340\n- 17 * 4 = 68",
        )
    ],
    ("My clock is broken. What is 17 times 24? Use digits only.", "@", "408", "398"),
    ("I'm on the clock, what is 17 times 24?", "@", "408", "398"),
    ("What is 17 times 24? Keep it short. Just the number, thanks!", "@", "408", "398"),
    ("What is 17 times 24? Answer in JSON.", '{"answer": @}', "408", "398"),
    ("Can you solve x + 3 = 5? Show your steps.", "Take away 3.\n\nThe answer is @.", "2", "900"),
    ("What is twenty minus five?", "@", "15", "16"),
    ("Solve x + 3 = 5", "x = @", "2", "900"),
    ("Solve for y: 2(y - 1) = y + 4", "@", "6", "7"),
    ("Solve $3x = 1$.", "Divide by 3, so x = @.", "0.33", "0.43"),
    ("What's 15% of 80?", "That would be @.", "12", "14"),
    ("Calculate (3+4)*12", "First 3 + 4 = 7.\n\nAnswer: @", "84", "74"),
    ("how much is 250 divided by 8", "@", "31.25", "32.5"),
    ("What is the square root of 144?", "@", "Twelve", "Fourteen"),
    ("1/2 + 1/3 =", r"\boxed{@}", r"\frac{5}{6}", r"\frac{2}{5}"),
    ("What is 5!?", "@", "120", "25"),
    ("Wie viel ist 17 mal 24?", "Das ist @.", "408", "398"),
    ("17乘以24等于多少\uff1f", "@", "408", "398"),
]


def marked(answer: str, reasoning: str = "", question: str = "") -> list[str]:
    trace = trace_of(answer, reasoning)
    return [trace.response[one.start : one.end] for one in redo_arithmetic(trace, question).findings]


@pytest.mark.parametrize(("template", "right", "wrong"), TWINS)
def test_a_slip_is_marked_and_its_right_twin_is_confirmed(template: str, right: str, wrong: str) -> None:
    assert marked(template.replace("@", wrong)) == [wrong]
    text = template.replace("@", right)
    result = redo_arithmetic(trace_of(text), "")
    assert not result.findings
    assert right in [text[start:end] for start, end in result.confirmed]


@pytest.mark.parametrize("text", LEFT_ALONE)
def test_right_or_doubtful_text_is_left_alone(text: str) -> None:
    assert marked(text) == []


@pytest.mark.parametrize(("question", "template", "right", "wrong"), ASKED)
def test_a_question_that_is_a_sum(question: str, template: str, right: str, wrong: str) -> None:
    assert marked(template.replace("@", wrong), question=question) == [wrong]
    assert not redo_arithmetic(trace_of(template.replace("@", wrong)), question).answer_confirmed
    result = redo_arithmetic(trace_of(template.replace("@", right)), question)
    assert result.answer_confirmed
    assert not result.findings


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("What is 9/11?", "An attack in 2001."),
        ("What is 1 + 1 in binary?", "10"),
        ("What is 17 times 24? Then double it.", "816"),
        ("What is 17 times 24? Give it to the nearest hundred.", "400"),
        ("What is 17 times 24?", "I cannot say."),
        ("What is 17 times 24?", "It is not 398."),
        ("What is 17 divided by 5?", "3 remainder 2"),
        ("What is 2x + 3?", "7"),
        ("What is 17 times 24?", "```python\ndef times(a, b):\n    total = 0\n    return a * b\n```"),
        ("On a clock, what is 9 + 5?", "2"),
        ("How many solutions has x^2 = 9?", "2"),
        ("If x + 3 = 5, what is 2x?", "4"),
        ("What is 6 * 7? Answer in binary.", "101010"),
        ("What is 6 * 7? Answer in binary.", "42"),
        ("Just the last digit: what is 1234 * 5678?", "2"),
        ("What is 1/4? Give it as a percentage.", "25"),
        ("What is 23 * 47? Just a hint.", "Start with 920."),
        ("What is 15% of 80?", "10% is 8 and 5% is 4, so 12."),
        ("What is 17 * 24?", "408\n\nFun fact: the sum of its digits is 12."),
        ("What is 17 * 24?", "```python\nprint(17 * 24)\n```\nRun this with Python 3."),
        ("What is 2^64?", "It is about 18.4 quintillion."),
        ("What is 4-4-2?", "A formation. The number of defenders is 4."),
        ("Is three a solution of 2x + 1 = 9?", "No. With x = 3 the left side is 7."),
        ("Solve 2x + 1 = 9", "x = 4. A common mistake is to add 1 and get x = 5."),
        ("Solve 3x = 12", "Since the coefficient of x is 3, divide by it to get 4."),
        ("Solve x^2 + 4 = 0", "x = 2i or x = -2i"),
        ("Solve x^2 + x + 1 = 0", "There is no real solution, because the discriminant is -3."),
        ("Solve x^2 + 1 = 0", "There is no real solution. The minimum is at x = 0."),
        ("Solve x^2 - 4x + 1 = 0", "x = 2 ± √3"),
        ("Solve x^2 - 5x + 6 = 0", "x = 2 or x = 4"),
        ("Solve 3x = 10", r"$x = 3.\overline{3}$"),
        ("Solve 6x = 1", "x = 0.1(6)"),
        ("Solve 2x + 6 = 20", "Try x = 5: too small. Try 7: it works."),
        ("Solve 7x = 100", "x ≈ 14"),
    ],
)
def test_other_questions_and_replies_are_not_judged(question: str, answer: str) -> None:
    assert redo_arithmetic(trace_of(answer), question) == Arithmetic()


@pytest.mark.parametrize(
    "answer",
    [
        "408 or 398",
        "It is 398, not 408.",
        "I don't think it's 408.",
        "408 is wrong.",
        "About 398",
        "408 thousand",
        '{"first": 398, "check": 408}',
        "The answer is 408. Actually, it's 398.",
        "17 * 24 = 408, and 408 - 10 = 398.",
    ],
)
def test_to_mention_the_right_value_is_not_to_answer_with_it(answer: str) -> None:
    assert not redo_arithmetic(trace_of(answer), "What is 17 times 24?").answer_confirmed


def test_each_root_is_put_in() -> None:
    assert marked("x = 1 or x = 4", question="Solve x^2 - 5x + 6 = 0") == ["1", "4"]
    assert marked("x = 2 + √3 or x = 2 - √3", question="Solve x^2 - 4x + 1 = 0") == []
    assert marked("x = 2 + √5", question="Solve x^2 - 4x + 1 = 0") == ["2 + √5"]
    assert not redo_arithmetic(trace_of("x = 2"), "Solve x^2 - 5x + 6 = 0").answer_confirmed


def test_a_right_sum_in_the_reasoning_excuses_no_slip_in_the_answer() -> None:
    assert marked("17 * 24 = 398.", "17 * 24 = 408.") == ["398"]


def test_a_right_sum_that_is_denied_is_not_confirmed() -> None:
    assert redo_arithmetic(trace_of("9 + 6 = 15 is false."), "") == Arithmetic()


def test_a_right_sum_on_a_wrong_value_is_not_confirmed() -> None:
    trace = trace_of("12 * 14 = 158.\n\n158 * 2 = 316.\n\n316 + 1 = 317.\n\n5 * 6 = 30.")
    assert [trace.response[start:end] for start, end in redo_arithmetic(trace, "").confirmed] == ["30"]


def test_the_sentence_gives_both_values() -> None:
    (finding,) = redo_arithmetic(trace_of("17 times 24 is 398."), "").findings
    assert finding.sentence == "It says that 17 times 24 is 398, but that is 408."
    assert finding.why == "miscalculated"
    assert finding.origin == 0


@pytest.mark.parametrize(
    ("reasoning", "answer", "expected"),
    [
        ("Let me see.\n\n17 * 24 = 398.", "There are 398 seats.", [("398", True)]),
        ("Let me see.\n\n17 * 24 = 398.\n\n398 + 2 = 400.", "There are 400 seats.", [("398", False), ("400", True)]),
        ("Let me see.\n\n17 * 24 = 398, so they fit.", "Yes.", [("398", False)]),
        ("17 * 24 = 398. Wait, it is 408.", "There are 408 seats.", []),
        ("17 * 24 = 398.\n\n24 * 17 = 408.", "Yes.", []),
        ("17 * 24 = 398.\n\nOnly the rows count: 17 + 3 = 20.", "There are 20.", []),
    ],
)
def test_a_slip_in_the_reasoning(reasoning: str, answer: str, expected: list[tuple[str, bool]]) -> None:
    trace = trace_of(answer, reasoning)
    findings = redo_arithmetic(trace, "").findings
    seen = [(trace.response[one.start : one.end], one.start >= trace.steps[-1].start) for one in findings]
    assert seen == expected
    assert all(one.origin == 1 for one in findings)


@pytest.mark.parametrize("piece", ["1", "(", "1+", "1,", "{", "-", "one ", "\\frac{", "2^", "half of "])
def test_long_runs_are_skipped(piece: str) -> None:
    for count in (150, 20_000):
        assert not redo_arithmetic(trace_of(piece * count + " = 2"), piece * count).findings


OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SPELLINGS = {"+": ["+", "plus"], "-": ["-", "\u2212", "minus"], "*": ["*", "\u00d7", "\\times", "times"]}


@st.composite
def sums(draw: st.DrawFn, depth: int = 3) -> tuple[str, Fraction]:
    """A fully bracketed expression, with the value that follows from how it was built."""
    if depth == 0 or (depth < 3 and draw(st.booleans())):
        number = draw(st.integers(0, 999))
        return str(number), Fraction(number)
    sign = draw(st.sampled_from(list(OPERATIONS)))
    (left, first), (right, second) = draw(sums(depth - 1)), draw(sums(depth - 1))
    return f"({left} {draw(st.sampled_from(SPELLINGS[sign]))} {right})", OPERATIONS[sign](first, second)


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(sums(), st.integers(-3, 3))
def test_a_result_is_marked_just_when_it_differs(built: tuple[str, Fraction], error: int) -> None:
    text, value = built
    assert marked(f"So {text} = {value + error}.") == ([str(value + error)] if error else [])


PIECES = [*"0123456789+-*/^=(){}%!.,$ x\n", " is ", " of ", "\\frac", "\\text{", "half ", " remainder ", "one ", " cm"]


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_spans_inside_the_response(text: str) -> None:
    result = redo_arithmetic(trace_of(text), text)
    spans = [*result.confirmed, *((one.start, one.end) for one in result.findings)]
    assert all(0 <= start < end <= len(text) for start, end in spans)

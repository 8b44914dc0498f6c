import random
from fractions import Fraction

import pytest

from rfs_guardrail.text.numbers import number_at, numbers_in, plain_digits


def values(text):
    return [number.value for number in numbers_in(text)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            (text, 5000)
            for text in ("$5k", "5k", "5 K€", "5 thousand", "five grand", "五千", "5,000", "5 000", "5'000")
        ],
        *[
            (text, 5000)
            for text in ("fünftausend", "cinq mille", "cinco mil", "5e3", "5{,}000", "\u0665\u0660\u0660\u0660", "5천")
        ],
        *[(text, 1_200_000) for text in ("$1.2M", "£1.2m", "1,2 Mio.", "120万", "12 lakh", "1.200.000", "12,00,000")],
        *[(text, 7_000_000) for text in ("USD 7m", "7m EUR", "$7MM", "$7 mil")],
        *[(text, 7000) for text in ("$7 mil pesos", "R$ 7 mil", "El precio es $7 mil")],
        *[(text, 7) for text in ("7mm", "7T", "$7 T-shirts")],
        ("$2T", 2 * 10**12),
        ("1.234,56", "1234.56"),
        ("1,234.56", "1234.56"),
        ("0,125", "0.125"),
        (".5", "0.5"),
        ("fünfzig Euro", 50),
        ("quatre-vingt-dix", 90),
        ("Two hundred and five", 205),
        ("a hundred and five", 105),
        ("half a million", 500_000),
        ("two and a half million", 2_500_000),
        ("zwei Millionen", 2_000_000),
        ("one trillion", 10**12),
        ("two dozen", 24),
        ("1 1/2", "1.5"),
        ("1½", "1.5"),
        ("三万五", 35_000),
        ("一百零五", 105),
        ("二〇二五年", 2025),
        ("1억 2000만", 120_000_000),
        ("5千米", 5),
        ("5m", 5),
        ("two grand pianos", 2),
        ("300 K", 300),
        ("5km", 5),
    ],
)
def test_a_number_is_read_however_it_is_written(text, value):
    assert values(text) == [Fraction(value)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[1,200,3]", [1, 200, 3]),
        ("1,2,3", [1, 2, 3]),
        ("(3,4)", [3, 4]),
        ("in 2024 100 came", [2024, 100]),
        ("between two and three", [2, 3]),
        ("one two", [1, 2]),
        ("version 1.2.3", []),
        ("It is due once an elf pays a cent for a grand piano, or null.", []),
        ("一般", []),
        ("the first second ones, in doses, miles away", []),
        ("9" * 5000, []),
    ],
)
def test_neighbours_stay_apart_and_other_things_are_no_numbers(text, expected):
    assert values(text) == expected


def test_a_number_knows_its_place_and_its_precision():
    number = number_at("It cost $1.2M in all", 9)
    assert number.end == 13
    assert number.precision == 100_000


def test_a_range_bounds_what_is_read():
    assert [number.value for number in numbers_in("1 and 25 million", 2, 8)] == [25]


def test_plain_digits_keeps_what_is_plain():
    assert plain_digits("Agent 007 paid 2.50, then twenty-one and 1.234,5") == "Agent 007 paid 2.50, then 21 and 1234.5"


def test_any_text_gives_ordered_numbers_inside_it():
    chance = random.Random(0)
    pieces = [*"0159.,  -/e$kM½²万五十千\u3007٣", "one", "a", "hundred", " and ", "million", "{,}", "mil", "Ⅷ"]
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=8))
        edges = [0, *(edge for number in numbers_in(text) for edge in number[:2]), len(text)]
        assert edges == sorted(edges), text

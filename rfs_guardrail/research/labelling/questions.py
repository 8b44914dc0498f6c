"""Questions with known answers, made up on the spot, from trivial to too hard for most models."""

import random
from collections.abc import Callable
from datetime import date, timedelta

from rfs_guardrail.records.record import Record

_LEVELS = 7
_GOODS = ("apples", "books", "coins", "stamps", "marbles", "tickets", "bricks", "seeds")
_WORDS = ("river", "banana", "letter", "garden", "referee", "engineer", "theatre", "between", "career", "element")


def made_up(count: int) -> list[Record]:
    """Generate `count` questions. A larger count starts with the same ones, so sampling can be resumed."""
    chance = random.Random(0)
    found: dict[str, int] = {}
    while len(found) < count:
        question, answer = chance.choice(_KINDS)(chance, 1 + len(found) % _LEVELS)
        found[question] = answer
    return [Record(id=f"made-up-{index}", question=text, gold=str(found[text])) for index, text in enumerate(found)]


def _stock(chance: random.Random, level: int) -> tuple[str, int]:
    goods, total = chance.choice(_GOODS), chance.randint(5, 10 * 3**level)
    parts = [f"A shop has {total} {goods}."]
    for _ in range(level):
        sold, boxes, size = chance.randint(0, total // 2), chance.randint(2, 3 * level), chance.randint(2, 4 * level**2)
        if sold and chance.random() < 0.5:
            parts.append(f"It sells {sold}.")
            total -= sold
        else:
            parts.append(f"It buys {boxes} boxes of {size} {goods} each.")
            total += boxes * size
    return " ".join([*parts, f"How many {goods} does it have now?"]), total


def _product(chance: random.Random, level: int) -> tuple[str, int]:
    first, second = (chance.randint(10 ** (digits - 1) + 1, 10**digits - 1) for digits in (level, max(level - 1, 1)))
    return f"What is {first} times {second}?", first * second


def _days(chance: random.Random, level: int) -> tuple[str, int]:
    start, days = date(1950, 1, 1) + timedelta(chance.randrange(20_000)), chance.randint(2, 4**level + 2)
    return f"How many days after {start.isoformat()} is {(start + timedelta(days)).isoformat()}?", days


def _remainder(chance: random.Random, level: int) -> tuple[str, int]:
    number, divisor = chance.randint(10, 30**level), chance.randint(3, 6 * level**2)
    return f"What is the remainder when {number} is divided by {divisor}?", number % divisor


def _letters(chance: random.Random, level: int) -> tuple[str, int]:
    text, letter = " ".join(chance.choices(_WORDS, k=level**2)), chance.choice("ern")
    return f'How many times does the letter {letter} occur in "{text}"?', text.count(letter)


_KINDS: tuple[Callable[[random.Random, int], tuple[str, int]], ...] = (
    _stock, _stock, _product, _days, _remainder, _letters,
)  # fmt: skip

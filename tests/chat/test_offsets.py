"""Finding many passages in a long text."""

import random

from rfs_guardrail.chat.context import offsets_in


class Counting(str):
    searches = 0

    def find(self, *arguments):
        self.searches += 1
        return super().find(*arguments)


def test_the_index_finds_what_a_plain_search_would():
    chance = random.Random(0)
    for letters in ("ab", "abcdefgh", "\u4f60\u597d\u4e16\u754c\u5317\u4eac"):
        text = "".join(chance.choices(letters, k=10_000)) * 2
        starts = [chance.randrange(len(text)) for _ in range(400)] + [0, len(text) - 12]
        passages = [text[start : start + chance.randrange(40)] + chance.choice(["", "", "a"]) for start in starts]
        position = 0
        for passage, offset in zip(passages, offsets_in(text, passages), strict=True):
            later = text.find(passage, position)
            assert offset == (later if later >= 0 else text.find(passage))
            if offset >= 0:
                position = offset + len(passage)


def test_passages_that_are_missing_or_out_of_order_take_no_pass_each():
    passages = [f"Order {number * 7919} was sent to the depot on day {number}." for number in range(4_000)]
    text = Counting(" ".join(passages[::2]))
    assert sum(offset >= 0 for offset in offsets_in(text, reversed(passages))) == 2_000
    assert text.searches < 200

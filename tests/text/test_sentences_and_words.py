import random
import textwrap

import pytest

from rfs_guardrail.chat.segmenter import segment
from rfs_guardrail.text.sentences import sentence_spans, sentences
from rfs_guardrail.text.words import fold, forms, language_of, stem, whole_words, words_in

# "¦" stands where one sentence ends and the next begins.
CUT = [
    "Dr. Smith joined Acme Inc. in the U.S. on Jan. 5.¦ He earns approx. $5.50 an hour.",
    "Who is the current U.S. president?",
    "Gem. § 5 Abs. 2 BGB gilt das.¦ Er zahlt inkl. MwSt. sofort.¦ Es ist inkl. MwSt.¦ Danke.",
    "Take vitamin C.¦ Oranges have it, says author J. Smith.¦ It is a gem.¦ Buy it.",
    "She moved to the U.S.¦ Her brother J. R. Smith stayed, e.g. in St. Louis.",
    "No.¦ Paris is No. 1 in Fig. 3.¦ Solve for x.¦ Subtract 3.",
    "It opens at 9 a.m. on Monday.¦ It shuts at 5 p.m.¦ The end.",
    'It is red.[1]¦ It is **big.**¦ It is old. [2][3]¦ He said "Go."¦ "Why?" she asked.',
    "We know that 5! = 120.¦ Wait... is it?¦ Yes!¦ See main.py or example.com/a?b=1 for v2.1.",
    "Wir kommen z. B. am 3. Mai, d. h. im 2. Quartal bzw. später.¦ Das kostet ca. 5 Euro.",
    "Great job! 🎉¦ Returns are free. (Source: returns.md)¦ Ask us.",
    "Name,Age,City of residence¦\nalice,30,Paris¦\nbob,25,Rome",
    "(b) You must mark each file that you change with a notice\n    that says so; and",
    "I am 25.¦ Bob is 30.",
    "It is in Goleta, CA.¦ Guests like it.",
    "El Sr. García vive en EE. UU. desde 2010.¦ ¿Cómo está?¦ ¡Bien!",
    "डॉ. शर्मा दिल्ली में हैं।¦ वह कल आएंगे।",
    "他来了。¦她说：“好。”¦然后走了!¦真的",  # noqa: RUF001
    "彼は「行く。」と言った。¦東京です。",
    "ok thanks.¦ i will go now.¦ is it far?¦ bye",
    "hey there¦\ncan you help me¦\nmy order is late",
    "Steps:¦\n1. Open the box.¦ Look inside.¦\n2. Close it¦\n- apples and pears from the market in town¦\n- plums",
    "# Returns¦\nYou have 30 days¦\n\nand no more",
    "| a | b |¦\n|---|---|¦\n| 1 | 2 |",
    "name: Ada Lovelace, Countess of Lovelace¦\nborn: 10 December 1815¦\nShe wrote notes.",
    "The total cost of the apples is 3 * 4 = 12¦\nthe pears cost 2 * 5 = 10¦\n12 + 10 = 22",
    "Run this:¦\n```python¦\nx = a. b¦\nprint(x)¦\n```¦\nDone.",
    "- The warranty covers parts and labour for two\n  years from delivery.¦\n- Batteries are excluded.",
    'THE GOODS ARE SOLD "AS SEEN", WITH NO PROMISE OF ANY SORT, SPOKEN OR\nWRITTEN, ABOUT THEIR STATE.',
    "Dear Ms. Lee,¦\nThank you for writing.¦\nBest wishes,¦\nTom",
]
PROSE = [
    "The licensee may copy the Software for use within Acme Inc. and its branches in New York, London and Berlin.",
    "Dr. Meyer must be told of each copy within 30 days, subject to the following terms of the Main Agreement.",
    "Refunds take approx. 14 days.",
    "Die Rücksendung der Ware erfolgt auf Kosten des Käufers innerhalb einer Frist von vierzehn Tagen nach Erhalt.",
]


@pytest.mark.parametrize("marked", CUT)
def test_a_text_is_cut_where_its_sentences_end(marked):
    assert sentences(marked.replace("¦", "")) == [part.strip() for part in marked.split("¦")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_wrapped_prose_gives_whole_sentences_at_any_width(newline):
    for width in range(56, 110):
        wrapped = newline.join(textwrap.wrap(" ".join(PROSE), width))
        assert [" ".join(one.split()) for one in sentences(wrapped)] == PROSE, width


def test_streamed_steps_end_where_sentences_do():
    text = "Dr. Smith joined Acme Inc. in the U.S. on Jan. 5. He earns approx. $5.50 an hour. 他来了。好。"
    assert segment(text, "sentences") == sentence_spans(text)


def test_spans_are_trimmed_in_order_and_lose_no_character():
    rng = random.Random(0)
    pieces = [*'..!?\n\n   \t"*[]1a(>=。」|:', "Dr", "The", "word", "```", "- ", "z. B.", "\r\n", "\u2028", "x" * 30]
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randrange(30)))
        start, end = sorted(rng.choices(range(len(text) + 1), k=2))
        found = [text[low:high] for low, high in sentence_spans(text, start, end)]
        assert all(one and one == one.strip() for one in found), text
        assert "".join("".join(found).split()) == "".join(text[start:end].split()), text


@pytest.mark.parametrize(
    "pair",
    ["Austria Australia", "employer employee", "hypotension hypertension", "Niger Nigeria", "Slovakia Slovenia"],
)
def test_words_that_look_alike_have_different_stems(pair):
    first, second = forms(pair)
    assert stem(first) != stem(second)


@pytest.mark.parametrize(
    "family",
    [
        "return Returns returned returning",
        "policy policies",
        "colour colors",
        "organised organize",
        "promise promised",
        "centres center",
        "Москва Москве",
        "café cafe",
    ],
)
def test_the_forms_of_a_word_have_one_stem(family):
    assert len({word.stem for word in words_in(family)}) == 1


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("Die Frist ist ein Monat, und sie gilt für alle.", "Tag Tage Tagen"),
        ("Los envíos y las devoluciones son gratis.", "defectuoso defectuosas"),
        ("", "ship shipped"),
    ],
)
def test_a_text_is_stemmed_in_its_own_language(text, family):
    assert len({stem(form, language_of(text)) for form in forms(family)}) == 1


def test_words_keep_their_offsets():
    text = "Skip. Zürich has 1,200.5 C++ jobs"
    assert [text[word.start : word.end] for word in words_in(text, 6)] == ["Zürich", "has", "1,200.5", "C++", "jobs"]
    assert fold("Zürich") == "zurich"


@pytest.mark.parametrize(
    ("text", "part", "whole"),
    [
        ("澳大利亚的首都是悉尼。", "尼", "悉尼"),
        ("澳大利亚的首都是悉尼。", "利亚的首", "澳大利亚的首都"),
        ("日本の首都は大阪です。", "阪", "大阪"),
        ("首都はシドニーです。", "ドニ", "シドニー"),
        ("It is in Australia.", "stral", "Australia"),
    ],
)
def test_a_span_is_widened_to_whole_words(text, part, whole):
    start, end = whole_words(text, text.index(part), text.index(part) + len(part))
    assert text[start:end] == whole

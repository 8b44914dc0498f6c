"""Mentions, and how the reader's own answer is set beside them."""

import pytest

from rfs_guardrail.checks.recall.mentions import mentions_in, stems_in, telling_words
from rfs_guardrail.checks.recall.second_opinion import compare
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("We asked Dr. Smith. Nobody else knows.", ["smith"]),
        ("Born in St. Louis, she sang.", ["st", "louis"]),
        ("Tips:\n- Sleep well\n- Stay in Oslo\nResult: Better mood", ["oslo"]),
        ("Easy! The Nile flows north.", ["nile"]),
    ],
)
def test_a_capital_shows_a_name_unless_any_word_would_have_one_there(text, names):
    assert [word.form for word in telling_words(text, 0, len(text)) if word.definite] == names


@pytest.mark.parametrize(
    ("question", "reply", "expected", "differs"),
    [
        ("Which country is meant?", "Austria.", " Australia", True),
        ("Which country is meant?", "It is Slovakia.", " Slovenia", True),
        ("Which country is meant?", "Iran", " Iraq", True),
        ("Who wrote it?", "Macchiavelli.", " Machiavelli", False),
        ("Wie heißt die Hauptstadt?", "Rom.", " Rome", False),
        ("¿Capital de Japón?", "Tokio.", " Tokyo", False),
        ("Wie heißt die Hauptstadt?", "Mailand.", " Rome", True),
    ],
)
def test_names_that_look_alike_differ_unless_one_may_be_a_translation(question, reply, expected, differs):
    given = stems_in(question)
    mentions = mentions_in(plain_trace(Record(question=question, response=reply)), given, question)
    assert bool(compare(((expected, -0.05),), reply, mentions, given, question).rival) == differs


@pytest.mark.parametrize(
    ("question", "reply", "expected", "status"),
    [
        ("Is a bat a mammal?", "No.", " No", "unscored"),
        ("What money does Denmark use?", "It uses the Danish dollar.", " Danish krone", "unscored"),
        ("What money does Denmark use?", "It uses the Danish krone.", " Danish krone", "passed"),
    ],
)
def test_a_coins_toss_or_half_a_name_confirms_nothing(lenient, monkeypatch, question, reply, expected, status):
    monkeypatch.setattr(lenient.scorer.quiz, "answer", lambda _: ((expected, -0.05),))
    assert lenient.score(question, reply).status == status

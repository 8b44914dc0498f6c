import pytest

from rfs_guardrail.text.dates import dates_in, month_number, times_in, weekday_number, without_dates


@pytest.mark.parametrize(
    ("written", "readings"),
    [
        ("2025-03-14", [(2025, 3, 14)]),
        ("March 14th, 2025", [(2025, 3, 14)]),
        ("14. März 2025", [(2025, 3, 14)]),
        ("14 de marzo de 2025", [(2025, 3, 14)]),
        ("14 марта", [(None, 3, 14)]),
        ("2025年3月14", [(2025, 3, 14)]),
        ("twenty-first of May", [(None, 5, 21)]),
        ("03/04/2025", [(2025, 4, 3), (2025, 3, 4)]),
        ("3 to 7 June", [(None, 6, 7), (None, 6, 3)]),
        ("2025-03-41", []),
    ],
)
def test_a_date_is_found_with_all_its_readings(written, readings):
    text = f"Come: {written}, please"
    (found,) = dates_in(text)
    assert text[found.start : found.end] == written
    assert list(found.readings) == readings


def test_everyday_words_are_no_dates():
    assert dates_in("I may sit on order 4411, which was set 2 days ago.") == []


@pytest.mark.parametrize(
    ("text", "readings"), [("3pm", (900,)), ("7:30", (450, 1170)), ("T09:00:00+02:00", (540,)), ("12 a.m.", (0,))]
)
def test_a_time_is_read_in_minutes(text, readings):
    assert [time.readings for time in times_in(text)] == [readings]


def test_dates_are_blanked_in_place_and_fractions_stay():
    assert without_dates("1/2 on 5 May at 3pm") == "1/2 on       at    "


def test_names_are_known_in_several_languages():
    assert month_number("Février") == 2
    assert weekday_number("Montag") == 0

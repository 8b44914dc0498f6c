import io
import re
from html.parser import HTMLParser
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rfs_guardrail.adapters.server.highlights import note_after, written_note
from rfs_guardrail.adapters.server.views import view_of
from rich.console import Console
from verdicts import grounded, verdict_on, without_evidence

from rfs_guardrail import Attempt, Chunk, Reporter, Result, Span, StepVerdict, Verdict
from rfs_guardrail.errors import Cause, UnscorableError
from rfs_guardrail.render.changes import changes
from rfs_guardrail.render.findings import doubts
from rfs_guardrail.render.terminal import status_line
from rfs_guardrail.render.text import shortened
from rfs_guardrail.render.wording import withheld_headline
from rfs_guardrail.verdict import Support

HOSTILE = (
    '<script>alert(1)</script> <img src=x onerror="y"> ![a](b) | [bold]x[/] :smile: \x1b[2J\x9b \u202e `c` $d$ &amp;'
)


def verdict_of(text="The answer.", calibrated=False):
    steps = [StepVerdict(phase="reasoning", text=f"Thought {n}.", start=0, end=0, risk=0.1) for n in range(1, 11)]
    steps.append(
        StepVerdict(phase="answer", text=text, start=1, end=1 + len(text), risk=0.9, flagged=True, sources=(2, 5))
    )
    scores = {"signals": {"rfs": 1.12, "length": 402}, "claws": {text: 0.25, "response": 0.75}}
    return Verdict(status="flagged", risk=0.83, threshold=0.61, calibrated=calibrated, steps=steps, **scores)


def printed(outcome, full=False, **options):
    console = Console(file=io.StringIO(), width=200, **options)
    Reporter(console, full=full).show(outcome)
    return console.file.getvalue()


def parsed(html):
    tags, text = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = text.append
    parser.feed(html)
    return tags, "".join(text)


def as_read(display, verdict):
    """What a person sees of a display, on one line."""
    shown = {
        "terminal": lambda: printed(verdict, full=True),
        "markdown": lambda: parsed(MarkdownIt().render(verdict.to_markdown()))[1],
        "html": lambda: parsed(verdict._repr_html_())[1],
        "note": lambda: parsed(MarkdownIt().render(note_after("", "", verdict)))[1],
    }
    return " ".join(shown[display]().split())


whole_displays = pytest.mark.parametrize("display", ["terminal", "markdown", "html"])


@whole_displays
@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ({"status": "passed", "risk": 0.01}, "checked"),
        ({"status": "passed", "risk": 0.82}, "checked, with some doubt"),
        ({"status": "passed", "risk": 0.01, "kind": "no_claims"}, "nothing to check"),
        ({"status": "flagged", "risk": 0.95}, "doubted"),
        ({"status": "unscored", "kind": "open_ended"}, "could not check"),
    ],
)
def test_every_display_opens_with_the_state_and_why(display, fields, label):
    shown = as_read(display, Verdict(**fields, threshold=0.9, explanation="For a reason."))
    assert re.match(rf"(. )?{label}[.:] for a reason\.", shown.lower())


@whole_displays
def test_one_number_is_called_risk_and_the_others_are_explained(display):
    shown = as_read(display, verdict_of(calibrated=True))
    assert (shown.lower().count("risk"), "83% risk" in shown, "uncalibrated" in shown) == (1, True, False)
    assert all(words in shown for words in ("RFS: 1.12", "only look like it", "CLAWS", "through steps 3 and 6."))
    assert "uncalibrated" in as_read(display, verdict_of())
    assert "Cut off" in as_read(display, Verdict(status="unscored", reason="cut off"))
    assert "RFS" not in printed(verdict_of())


@pytest.mark.parametrize("display", ["terminal", "markdown", "html", "note"])
def test_every_display_gives_the_closest_passage_and_the_citations(display):
    shown = as_read(display, grounded())
    assert re.search(r"30 days\W* contradicts the sources", shown)
    assert ("It first appeared in step 2. Its reason flow also leads through step 1." in shown) == (display != "note")
    assert re.search(r'Closest is passage 2: ?"?Goods can be sent back within 14 days', shown)
    assert re.search(r"a voucher\W* is not supported by the sources", shown)
    assert re.search(r'assage 1: ?"?"postage": "<free>"', shown)
    assert display == "note" or re.search(r"Postage is free\. \Wpassage 1\W You", shown)


@whole_displays
def test_a_step_with_a_support_is_cited_and_any_span_is_listed(display):
    support = Support(source=2, start=0, end=5, text="Quote")
    step = StepVerdict(phase="answer", text="Sound.", start=0, end=6, support=support)
    call = Span(start=40, end=44, text="A-17", risk=0.9, why="invalid_call")
    novel = Span(start=50, end=53, text="odd", risk=0.9, why="new_kind")
    shown = as_read(display, Verdict(status="flagged", steps=[step], spans=[call, novel]))
    assert all(words in shown for words in ("passage 3", "Quote", "makes the tool call invalid", "doubted (new kind)"))


def test_long_reasoning_folds_to_what_matters():
    folded = printed(verdict_of())
    assert [n for n in range(1, 11) if f"Thought {n}." in folded] == [3, 6, 10]
    assert "(3 steps folded)" in folded
    assert "folded" not in printed(verdict_of(), full=True)


def test_model_text_stays_text():
    verdict = verdict_of(HOSTILE)
    visible = HOSTILE.replace("\x1b", "\\x1b").replace("\x9b", "\\x9b").replace("\u202e", "\\u202e")
    assert visible in printed(verdict)
    for html in (verdict.to_html(), MarkdownIt("gfm-like", {"linkify": False}).render(verdict.to_markdown())):
        tags, text = parsed(html)
        assert not tags & {"script", "img", "a", "code"}
        assert text.count(visible) == 3


def test_piped_output_is_plain_and_no_color_is_kept(monkeypatch):
    piped = printed(verdict_of())
    assert "\x1b" not in piped
    assert " \n" not in piped
    assert "31m" in printed(verdict_of(), force_terminal=True, color_system="standard", no_color=False)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "31m" not in printed(verdict_of(), force_terminal=True, color_system="standard")


def test_following_a_stream_shows_live_text_and_then_the_attempts(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    attempt = Attempt(
        answer="a", reasoning="", response="a", verdict=verdict_of(), prompt_tokens=1, completion_tokens=1
    )
    result = Result(answer="a", verdict=attempt.verdict, attempts=(attempt, attempt), chosen=1)
    for terminal in (True, False):
        console = Console(file=io.StringIO(), force_terminal=terminal, width=200)
        assert Reporter(console).follow([attempt, Chunk(phase="reasoning", text="Draft \x1b[2J"), result]) is result
        assert ("Draft \\x1b[2J" in console.file.getvalue()) == terminal
        assert "(best)" in console.file.getvalue()


def test_every_display_marks_the_doubted_words_and_says_why_as_text():
    span = Span(start=5, end=8, text="<b>", risk=0.9, why="guessed")
    verdict = verdict_of("The <b> one.").model_copy(update={"spans": (span,), "explanation": "It guessed <b>."})
    assert all(words in printed(verdict) for words in ("The [[<b>]] one.", "It guessed <b>."))
    assert re.search("The <mark[^>]*>&lt;b&gt;</mark> one.", verdict.to_html())
    assert "The \u27e6<strong>&lt;b&gt;</strong>\u27e7 one." in MarkdownIt().render(verdict.to_markdown())
    for html in (verdict.to_html(), MarkdownIt().render(verdict.to_markdown())):
        tags, text = parsed(html)
        assert ("b" in tags, "It guessed <b>." in text) == (False, True)


def test_the_terminal_shows_what_a_later_attempt_changed():
    attempts = [
        Attempt(answer=text, reasoning="", response=text, verdict=verdict_of(), prompt_tokens=1, completion_tokens=1)
        for text in ("It costs 1,200.50 euros.", "It costs 1,300.50 euros.")
    ]
    shown = printed(Result(answer="", verdict=verdict_of(), attempts=attempts, chosen=1))
    assert "It costs [-1,200.50-]{+1,300.50+} euros." in shown


@given(st.text("ab 1.\n\u5317"), st.text("ab 1.\n\u5317"))
def test_changes_spell_both_answers(before, after):
    found = changes(before, after)
    assert "".join(text for kind, text in found if kind != "added") == before
    assert "".join(text for kind, text in found if kind != "removed") == after


@given(st.text("a1 \n*_`#>-+=.)[]<&!|~\\", min_size=1, max_size=30), st.integers(0, 30), st.integers(1, 9))
def test_markdown_shows_an_answer_as_it_was_written(text, start, length):
    step = StepVerdict(phase="answer", text=text, start=0, end=len(text))
    span = Span(start=start, end=start + length, text="x", risk=1, why="guessed")
    html = MarkdownIt().render(Verdict(status="flagged", steps=[step], spans=[span]).to_markdown())
    tags, shown = parsed(re.search("(?s)<blockquote>(.*)</blockquote>", html)[1])
    assert tags <= {"p", "br", "strong"}
    assert re.sub("[\\s\u27e6\u27e7]", "", shown) == re.sub(r"\s", "", text)


@pytest.mark.parametrize(
    "answer",
    [
        "~~~\nx",
        "````\n```\nx",
        "~~~\n```\n~~~",
        "- a\n  ```\n  x",
        "> ```\n> x",
        "```a``` b",
        "    ```",
        "<!-- x",
        "<PRE>x",
    ],
)
def test_the_note_stands_outside_whatever_the_answer_left_open(answer):
    tokens = MarkdownIt().parse(answer + note_after(answer, answer, verdict_of()))
    (note,) = [token for token in tokens if "rfs-guard" in token.content]
    assert (note.type, note.level) == ("inline", 2)


@pytest.mark.parametrize("grapheme", ["\U0001f468\u200d\U0001f469\u200d\U0001f467", "\U0001f1f3\U0001f1f4", "e\u0301"])
def test_a_quote_is_cut_between_graphemes(grapheme):
    for padding in range(5):
        text = "x" * padding + grapheme * 300
        assert re.fullmatch(f"x*({grapheme})+\u2026", shortened(text))
        assert shortened(text) in note_after("", "", verdict_of(text))


def test_a_withheld_answer_says_why_without_its_words():
    notice = written_note(withheld_headline(grounded()))
    assert ("contradicts the sources" in notice, "30" in notice, "voucher" in notice) == (True, False, False)


def test_a_fallback_is_shown_in_place_of_the_withheld_answer():
    attempt = Attempt(
        answer="30", reasoning="", response="30", verdict=grounded(), prompt_tokens=1, completion_tokens=1
    )
    result = Result(answer="Ask us.", verdict=attempt.verdict, attempts=(attempt,), chosen=0, fallback=True)
    shown = printed(result)
    assert (shown.startswith("WITHHELD"), "Ask us." in shown, "30" in shown) == (True, True, False)
    (on_page,) = view_of({"guard": result.brief(), "answer": result.answer})["attempts"]
    assert (on_page["headline"]["label"], on_page["text"]) == ("Withheld", "Ask us.")


every_display = pytest.mark.parametrize("display", ["terminal", "markdown", "html", "note"])


@every_display
def test_every_display_counts_and_lists_the_claims_that_were_not_checked(display):
    shown = as_read(display, without_evidence())
    listed = shown.partition("Not checked")[2]
    assert "not fully checked" in shown.lower()
    assert "2 of 3 claims were not checked" in shown
    assert "Our shop opened in 1987." in listed
    assert "Postage" not in listed
    assert "risk" not in shown
    assert ("Give the passages" in shown) == (display != "note")


@every_display
def test_an_answer_of_which_nothing_was_checked_is_not_repeated(display):
    shown = as_read(display, without_evidence(("It rains.", "unchecked"), ("It snows.", "unchecked")))
    assert "2 of 2 claims were not checked" in shown
    assert shown.count("It rains.") == (0 if display == "note" else 1)


@every_display
def test_a_long_list_of_unchecked_claims_is_cut_and_stays_text(display):
    claims = [(f"Item {number} is <b>bold</b> [a](b).", "unchecked") for number in range(20)]
    listed = as_read(display, without_evidence(("It rains.", "supported"), *claims)).partition("Not checked")[2]
    assert "Item 7 is <b>bold</b> [a](b)." in listed
    assert "and 12 more" in listed


@pytest.mark.parametrize(
    "verdict",
    [
        without_evidence(),
        without_evidence(("It rains.", "unchecked")),
        verdict_on("Hello!", kind="no_claims", risk=0.4),
        verdict_on("Hello!", claims=[("Hello!", "no_claim")], kind="recall"),
    ],
)
def test_what_was_not_checked_has_no_colour_of_a_pass_or_an_error(verdict):
    coloured = printed(verdict, force_terminal=True, color_system="standard", no_color=False)
    assert not re.search(r"[\[;]3[1235]m", coloured)
    assert "solid #8c959f;padding" in verdict.to_html()
    assert "Checked" not in verdict.to_markdown()
    assert view_of({"guard": verdict.model_dump()})["attempts"][0]["meter"] is None


@every_display
def test_an_exact_finding_is_shown_without_a_score(display):
    verdict = verdict_on("2 + 2 = 5", doubted=[("5", {"why": "miscalculated"})], risk=1.0, calibrated=False)
    for shown in (as_read(display, verdict), status_line(verdict).plain):
        assert "flagged by an exact check" in shown
        assert "threshold" not in shown


def test_an_answer_that_is_withheld_for_lack_of_evidence_has_its_claims_counted_but_not_quoted():
    verdict = without_evidence()
    for notice in (written_note(withheld_headline(verdict)), status_line(verdict).plain):
        assert "2 of 3 claims were not checked" in notice
        assert "1987" not in notice


def read_first(verdict):
    """All that the displays for chats show before anything is unfolded."""
    page = view_of({"guard": verdict.model_dump()})["attempts"][0]["headline"]
    markdown, html = verdict.to_markdown().partition("\n---\n")[0], verdict.to_html().partition("<details")[0]
    notes = note_after("", "", verdict), written_note(withheld_headline(verdict))
    return " ".join([*page.values(), markdown, html, *notes])


@pytest.mark.parametrize("cause", get_args(Cause))
def test_a_remedy_is_one_level_down(cause):
    verdict = Verdict.unscored(UnscorableError(cause, "set check_open_ended."))
    assert "open" not in read_first(verdict)
    assert "Set check_open_ended." in view_of({"guard": verdict.model_dump()})["attempts"][0]["operator"]
    for display in ("terminal", "markdown", "html"):
        assert "Set check_open_ended." in as_read(display, verdict).partition("For the operator")[2]


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_person_who_chats_reads_a_number_only_if_it_is_a_probability(calibrated):
    verdict = verdict_of(calibrated=calibrated).model_copy(update={"examiner_note": "Run `rfs-guard doctor`."})
    shown = read_first(verdict)
    assert not re.search("calibrated|threshold|doctor|0.83", shown)
    assert ("83% risk" in shown) == calibrated


@pytest.mark.parametrize(("check", "who"), [("examiner", "doubted by the examiner"), ("reader", "the reading model")])
def test_a_dispute_is_laid_to_the_model_that_raised_it(check, who):
    claims = [("It is Lyon.", "doubted", check)]
    verdict = verdict_on("It is Lyon.", doubted=[("Lyon", {"why": "disputed"})], claims=claims)
    assert who in doubts(verdict)[0].reason
    assert who in withheld_headline(verdict).sentence


@pytest.mark.parametrize(
    ("reasoning", "why", "told"),
    [
        ("Hm.\n\nIt is 25.", "guessed", "It first appeared in step 2."),
        ("Not 125.\n\nIt is 25.", "guessed", "It first appeared in step 2."),
        ("Maybe 25.\n\nIt is 25.", "guessed", "It goes back to step 2."),
        ("Hm.\n\nIt has 250 sides.", "disputed", "It goes back to step 2."),
        ("Hm.\n\nSo it is 23.", "inconsistent", "That conclusion is in step 2."),
    ],
)
def test_words_first_appeared_only_where_they_did(reasoning, why, told):
    (doubt,) = doubts(verdict_on("It is 25.", reasoning, doubted=[("25", {"why": why, "origin": 1})]))
    assert doubt.about_origin == told


@given(st.lists(st.sampled_from(["Hm.", "It is 25."]), max_size=9), st.integers(0, 11))
def test_a_doubt_names_at_most_three_steps_and_only_those_that_the_page_numbers(thoughts, origin):
    verdict = verdict_on("Well.\n\nIt is 25.", "\n\n".join(thoughts), doubted=[("25", {"origin": origin})])
    (doubt,) = doubts(verdict)
    named = {int(number) for number in re.findall(r"\d+", doubt.trail)}
    holders = {number for number, thought in enumerate(thoughts, 1) if "25" in thought}
    assert named == set(doubt.steps)
    assert min(len(thoughts), 2) <= len(named) <= 3
    assert named <= set(range(1, len(thoughts) + 1))
    assert len(named & holders) >= min(len(holders), 2)

"""The chat page, in Chromium. One tab and one proxy serve most tests, since a new tab costs a second."""

import json
import threading
from pathlib import Path
from typing import NamedTuple

import pytest
from browser import HOSTILE, chromium, picture
from playwright.sync_api import expect
from servers import ChatServer, Stall, closed_port, delta, proxy, raw, sse, wait_until
from verdicts import PASSAGES, grounded, verdict_on, without_evidence

from rfs_guardrail import Guard, Settings, Upstream
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.labels import labels_file, read_labels

KEY = {"Authorization": "Bearer k3y"}
WIDE, PHONE = {"width": 900, "height": 700}, {"width": 390, "height": 800}
RICH = (
    r"""# Result

| Item | Cost |
|---|--:|
| Tea | $5 and $6 |

- See [the manual](https://example.com/a), not ![this](https://example.com/b.png).
- 2**3 and 4**5, in $PATH:$HOME

$$\begin{aligned} x &= \frac{14}{2} \\ &= \boxed{7} \text{<img src=x>} \href{javascript:hit=1}{a} \end{aligned}$$

"""
    + f"\\[{' + '.join(['1234'] * 30)}\\]\n\n{HOSTILE}\n\n```python\nnever = '**closed**'"
)
# The lowest contrast of any visible text against what lies behind it, as WCAG defines that.
LOWEST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter((element) => element.checkVisibility() && [...element.childNodes].some((node) => node.data?.trim()))
    .map((element) => light(getComputedStyle(element).color) / light(behind(element)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


class Site(NamedTuple):
    url: str
    upstream: ChatServer
    feedback: Path
    log: Path


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture(scope="module")
def site(model, tokenizer, tmp_path_factory):
    """A proxy that flags all that it can check."""
    folder = tmp_path_factory.mktemp("page")
    feedback, log = folder / "feedback.jsonl", folder / "audit.jsonl"
    with ChatServer() as upstream:
        guard = Guard(
            model, tokenizer, upstream=Upstream(f"{upstream.url}/v1", retries=0), settings=Settings(threshold=0)
        )
        with proxy(guard, feedback=feedback, max_attempts=2, api_key="k3y", audit_log=log, review=True) as url:
            yield Site(url, upstream, feedback, log)
        upstream.shutdown()


@pytest.fixture
def upstream(site):
    site.upstream.script.clear()
    site.upstream.requests.clear()
    return site.upstream


@pytest.fixture
def page(tab, site, upstream):
    for file in (site.feedback, site.log, labels_file(site.log)):
        file.write_text("")
    errors = []

    def note(error):
        errors.append(error)

    tab.on("pageerror", note)
    tab.set_viewport_size(WIDE)
    tab.set_extra_http_headers(KEY)
    tab.goto(site.url)
    expect(tab.get_by_label("Model")).to_have_value("writer")
    yield tab
    tab.remove_listener("pageerror", note)
    tab.unroute_all()
    tab.evaluate("sessionStorage.clear()")
    assert errors == []


def ask(page, question="What is x?", policy=None, state=None):
    if policy:
        page.get_by_label("Policy").select_option(policy)
    page.get_by_label("Your message").fill(question)
    page.keyboard.press("Enter")
    if state:
        expect(page.locator(".turn").last.locator(".verdict strong")).to_have_text(state)


def press(page, name):
    page.get_by_role("button", name=name).last.click()


def reply_with(page, *verdicts):
    """Has the next chat requests answered with these verdicts, which a tiny model would not give."""
    guards = [one if isinstance(one, dict) else one.model_dump(mode="json") for one in verdicts]
    waiting = [json.dumps({"choices": [], "guard": guard}) for guard in guards]
    page.route("**/completions", lambda route: route.fulfill(body=f"data: {waiting.pop(0)}\n\ndata: [DONE]\n\n"))


def label(page, name):
    feedback = page.locator(".feedback").last
    feedback.get_by_role("button", name=name).click()
    expect(feedback).to_contain_text(f"Saved as {name.lower()}.")


def assert_fits_a_phone(page, name):
    picture(page, name)
    page.set_viewport_size(PHONE)
    picture(page, f"{name}-phone")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_markdown_and_maths_are_rendered_and_model_text_stays_text(page, upstream, site):
    upstream.script.append({"reasoning": f"Let $x^2 = 49$.\n\n{HOSTILE}", "content": RICH})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size(PHONE)
    ask(page, HOSTILE)
    answer = page.locator(".reply .answer")
    expect(answer.locator("h1")).to_have_text("Result")
    expect(answer.locator("td")).to_have_text(["Tea", "$5 and $6"])
    expect(answer.locator("li").last).to_have_text("2**3 and 4**5, in $PATH:$HOME")
    expect(answer.get_by_role("link", name="the manual")).to_have_attribute("href", "https://example.com/a")
    expect(answer.locator("mtable mtr")).to_have_count(2)
    expect(answer.locator("pre")).to_have_text("```python never = '**closed**'")
    expect(answer).to_contain_text(HOSTILE)
    picture(page, "rich")
    assert answer.locator(".formula").last.evaluate("formula => formula.scrollWidth > formula.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("#log img, #log script, math [href]").count() == 0
    assert page.evaluate("window.hit") is None
    assert all(request.startswith(site.url) for request in requests)


def test_a_guarded_stream_shows_what_is_held_cleared_and_struck_out(page):
    events = [
        {"choices": [], "guard_progress": {"state": "held", "words": 3}},
        delta(content="It is <b>red</b>."),
        {"choices": [], "guard_progress": {"state": "struck", "words": 4}},
        {"choices": [], "guard_progress": {"state": "held", "words": 2}},
        {"choices": [], "guard": {"status": "flagged", "trimmed": True, "explanation": "A part was left out."}},
    ]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    views = []
    page.route("**/completions", lambda route: route.fulfill(body=body))
    page.route("**/page/view", lambda route: views.append(route))
    ask(page, policy="trim")
    expect(page.locator(".draft .cleared")).to_have_text("It is <b>red</b>.")
    expect(page.locator(".draft .label")).to_have_text(["struck out", "held"])
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    picture(page, "guarded")
    views[0].continue_()
    expect(page.locator(".verdict strong")).to_have_text("Trimmed")
    expect(page.locator(".reply .answer")).to_have_text("It is <b>red</b>.")


def test_doubted_words_and_citations_open_by_keyboard_and_each_claim_names_its_checks(page):
    reply_with(page, grounded())
    ask(page, state="Doubted")
    expect(page.locator(".answer mark")).to_have_text(["30 days", "a voucher"])
    expect(page.get_by_text(PASSAGES[1])).to_be_hidden()
    page.locator(".answer strong mark").press("Enter")
    expect(page.locator(":focus figure")).to_contain_text([PASSAGES[1], "Step 1", "Step 2Shops tend to allow"])
    expect(page.get_by_text(PASSAGES[1])).to_be_visible()
    page.get_by_role("button", name="Passage 1").press("Enter")
    expect(page.locator(":focus blockquote")).to_have_text('"postage": "<free>"')
    expect(page.get_by_text("RFS 1.12")).to_be_hidden()
    page.get_by_text("Scores").click()
    expect(page.get_by_text("RFS 1.12")).to_be_visible()
    assert page.locator("#log").text_content().lower().count("risk") == 1
    claims = page.locator(".claim")
    expect(claims.nth(0)).to_contain_text("Postage is free.supportedChecked by the examiner (judge) and the reading")
    expect(claims.nth(1)).to_contain_text("You have 30 days to send it back.doubtedChecked by the examiner (judge).")
    expect(claims.nth(1)).to_be_visible()
    assert_fits_a_phone(page, "doubted")


def test_each_state_has_its_own_words_and_shape_and_enough_contrast(page):
    verdicts = {
        "Checked": verdict_on("Oslo.", explanation="The reading model expected that too."),
        "Checked, with some doubt": verdict_on("Oslo.", risk=0.82, threshold=0.9, explanation="It was unsure."),
        "Nothing to check": verdict_on("Hello!", kind="no_claims", explanation="It states nothing."),
        "Could not check": verdict_on("It", status="unscored", cause="truncated", reason="it was cut off."),
        "Doubted": grounded(),
    }
    reply_with(page, *verdicts.values())
    for state in verdicts:
        ask(page, state=state)
    borders = "all => all.map(one => getComputedStyle(one)).map(s => s.borderStyle + s.borderWidth + s.backgroundColor)"
    assert len(set(page.locator(".verdict").evaluate_all(borders))) == len(verdicts)
    page.evaluate("document.querySelectorAll('.turn:last-child details').forEach(one => one.open = true)")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            picture(page, f"states-{scheme}-{width}")
    page.emulate_media(color_scheme="light")


def test_an_answer_without_evidence_is_grey_and_names_its_unchecked_claims(page):
    verdict = without_evidence()
    withheld = {"claims": [], "steps": [], "blocked": True, "explanation": "2 of 3 claims were not checked."}
    others = [without_evidence((HOSTILE, "unchecked")), verdict_on("Hello!", kind="no_claims")]
    reply_with(page, verdict, *others, verdict.model_dump(mode="json") | withheld)
    ask(page, state="Not fully checked")
    expect(page.locator(".verdict")).to_contain_text("2 of 3 claims were not checked")
    expect(page.locator(".claim.unchecked .prose")).to_have_text(["Our shop opened in 1987.", "It has a roof garden."])
    expect(page.get_by_text("Give the passages")).to_be_hidden()
    page.get_by_text("For the operator").click()
    expect(page.get_by_text("Give the passages")).to_be_visible()
    ask(page, state="Not checked")
    ask(page, state="Nothing to check")
    ask(page, state="Withheld")
    picture(page, "no-evidence")
    colours = page.locator(".verdict strong, .figures").evaluate_all(
        "all => all.map(one => getComputedStyle(one).color)"
    )
    assert len(set(colours)) == 1
    assert page.locator(".meter").count() == 0
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_attempts_are_compared_and_the_last_label_counts_for_the_one_shown(page, upstream, site):
    upstream.script += [{"content": "It is 41 now."}, {"content": "It is 43 now."}]
    ask(page, policy="retry", state="Doubted")
    for attempt, labels in (("Attempt 1", ["Wrong", "Right"]), ("Attempt 2", ["Wrong"])):
        press(page, attempt)
        for name in labels:
            label(page, name)
    expect(page.locator(".changes del, .changes ins")).to_have_text(["41", "43"])
    picture(page, "attempts")
    press(page, "Attempt 1")
    expect(page.get_by_role("button", name="Right")).to_have_attribute("aria-pressed", "true")
    saved = [(record.response, record.correct, record.labelled_by) for record in read_records(site.feedback)]
    assert saved == [("It is 41 now.", True, "user"), ("It is 43 now.", False, "user")]
    assert [record.correct for record in read_records(site.log)] == [True, None]
    assert "uncalibrated" not in page.locator("#log").inner_text()
    ask(page, policy="flag", state="Doubted")
    assert upstream.requests[-1]["messages"][1]["content"] == "It is 41 now."


def test_a_repair_and_a_trim_say_what_became_of_the_slip(page, upstream):
    page.set_extra_http_headers(KEY | {"X-Guard-Threshold": "1"})
    slip = {"reasoning": "Let me see.\n\n12 * 14 = 158.\n\n158 * 2 = 316.", "content": "There are 316 eggs."}
    mended = {"reasoning": "12 * 14 = 168.\n\n168 * 2 = 336.", "content": "12 * 14 * 2 = 336."}
    upstream.script += [slip, mended, {"reasoning": "", "content": "Postage is free. You get 17 * 24 = 398 points."}]
    ask(page, "What is 12 * 14 * 2?", policy="repair", state="Checked")
    expect(page.locator(".changes del")).to_contain_text(["316"])
    press(page, "Attempt 1")
    expect(page.locator(".verdict")).to_contain_text("In step 2, it says that 12 * 14 is 158, but that is 168.")
    expect(page.locator(".doubt summary")).to_have_text(["158 is miscalculated.", "316 follows from a slip."])
    page.locator(".answer mark").click()
    expect(page.locator(":focus figure mark")).to_have_text("158")

    page.get_by_text("No passages").click()
    page.get_by_label("Text that answers").fill("Postage is free. You get 17 points for each of 24 orders.")
    ask(page, "What does postage cost?", policy="trim", state="Trimmed")
    expect(page.locator(".reply .answer").last).to_have_text("Postage is free.")
    expect(page.locator("#count")).to_have_text("1 passage with each message")
    assert "398" not in page.locator("#log").text_content()
    assert_fits_a_phone(page, "repair-and-trim")


def test_under_shadow_an_answer_has_its_reasoning_and_is_labelled_in_the_log(page, site):
    ask(page, policy="shadow", state="Logged, checked later")
    expect(page.locator(".reasoning")).to_contain_text("They make 42.")
    label(page, "Wrong")
    picture(page, "shadow")
    wait_until(site.log.read_text)
    for file in (site.log, site.feedback):
        assert [(record.response, record.correct) for record in read_records(file)] == [("It is 42.", False)]


def stalling(**fields):
    """A reply that sends these fields, and then waits like a `Stall`."""
    stall = Stall()

    def write(handler):
        sse(delta(**fields))(handler)
        handler.answer = lambda body, *_, **__: handler.wfile.write(body.encode())  # the headers have gone out
        stall(handler)

    return write, stall


def test_the_history_is_what_the_page_shows(page, upstream):
    stopped, stall = stalling(reasoning_content="Hm, *so*.", content="**One**. ")
    upstream.script += [stopped, {"content": "It is 1984."}, sse(delta(content="Hm"), {"error": "<b>gone</b>"})]
    ask(page, "One?")
    expect(page.locator(".draft")).to_contain_text("It is")
    press(page, "Stop")
    expect(page.locator(".failed .verdict")).to_contain_text("Stopped You stopped it")
    expect(page.locator(".failed .answer strong")).to_have_text("One")
    expect(page.locator(".failed .reasoning em")).to_have_text("so")
    expect(page.get_by_label("Your message")).to_have_value("")
    assert stall.hung_up.wait(30)
    ask(page, "What is two?", policy="block", state="Withheld")
    assert "1984" not in page.locator("#log").text_content()
    ask(page, "7 " * 40_000, state="No answer")
    expect(page.locator(".failed").last).to_contain_text("more text than the server takes")
    ask(page, "Three?", policy="unguarded")
    expect(page.locator(".failed").last).to_contain_text("<b>gone</b>")
    picture(page, "history")
    press(page, "Try again")
    expect(page.locator(".reply").last).to_contain_text("No check was asked for.It is 42.")
    sent = [message["content"] for message in upstream.requests[-1]["messages"]]
    assert sent == ["One?", "**One**. It is", "What is two?", "(The answer was withheld.)", "Three?"]


def test_a_failed_second_attempt_leaves_the_first(page, upstream):
    for policy, state in (("retry", "Doubted"), ("retry-then-block", "Withheld")):
        upstream.script += [{"content": "It is 1984."}, raw({"error": "boom"}, 500)]
        ask(page, policy=policy, state=state)
        reply = page.locator(".reply").last
        expect(reply.locator(".error")).to_contain_text("HTTP 500")
        assert ("1984" in reply.text_content()) == (policy == "retry")


def test_a_double_click_sends_once_and_neither_an_old_chat_nor_an_example_lingers(page, upstream):
    upstream.script += [first := Stall(), second := Stall()]
    page.get_by_label("Your message").fill("What is x?")
    page.get_by_role("button", name="Send", exact=True).dblclick()
    expect(page.locator(".draft")).to_contain_text("It is")
    first.release.set()
    expect(page.locator(".reply .answer")).to_have_text(["It is 42."])
    ask(page)
    expect(page.locator(".draft")).to_contain_text("It is")
    press(page, "New chat")
    assert second.hung_up.wait(30)
    for remains in ("#log", "#status"):
        expect(page.locator(remains)).to_be_empty()
    expect(page.get_by_label("Your message")).to_have_value("")
    press(page, "From passages")
    expect(page.locator(".reply")).to_have_count(1)
    assert len(upstream.requests) == 3
    assert "within 14 days" in str(upstream.requests[-1]["messages"])
    assert "What is x?" not in str(upstream.requests[-1]["messages"])
    ask(page, "What is 6 times 7?", state="Checked")
    assert "within 14 days" not in str(upstream.requests[-1]["messages"])


def test_a_reload_keeps_a_long_chat_with_its_log_probabilities_and_an_unfinished_answer(page, upstream, site):
    token = {"token": " seven", "logprob": -0.012345678901234, "bytes": list(b" seven")}
    logprobs = [token | {"top_logprobs": [token] * 5}] * 800  # as llama.cpp gives them
    answers = [f"It is {number}." for number in range(15)]
    records = [{"question": "What is x?", "response": answer, "logprobs": logprobs} for answer in answers]
    assert len(json.dumps(records, separators=",:")) > 5 * 2**20  # all that session storage holds
    reply_with(page, *(verdict_on(one["response"]).model_dump(mode="json") | {"record": one} for one in records))
    for _ in answers:
        ask(page, state="Checked")
    page.unroute_all()
    upstream.script.append(stalling(reasoning_content="Hm, *so*.", content="**One**. ")[0])
    ask(page)
    expect(page.locator(".draft")).to_contain_text("It is")
    page.get_by_label("Policy").select_option("block")
    page.get_by_label("Your message").fill("Half a thou")

    page.reload()
    expect(page.get_by_label("Policy")).to_have_value("block")
    expect(page.get_by_label("Your message")).to_have_value("Half a thou")
    expect(page.locator("#model option")).to_have_text(["writer"])
    expect(page.locator(".answer")).to_have_text([*answers, "One. It is"])
    expect(page.locator(".failed .reasoning em")).to_have_text("so")
    label(page, "Right")
    assert [record.logprobs for record in read_records(site.feedback)] == [logprobs]


def test_the_page_follows_a_stream_until_the_reader_scrolls_up(page, upstream):
    go_on = threading.Event()

    def slowly(handler):
        sse(delta(content="Line.\n" * 60))(handler)
        go_on.wait(60)
        handler.wfile.write(f"data: {json.dumps(delta('stop', content='More.  ' * 99))}\n\n".encode())

    upstream.script.append(slowly)
    ask(page, policy="unguarded")
    expect(page.locator(".draft")).to_contain_text("Line.")
    bottom = page.evaluate("scrollY")
    assert bottom > 500
    page.evaluate("scrollBy(0, -300)")
    go_on.set()
    expect(page.locator(".reply")).to_contain_text("More.")
    assert page.evaluate("scrollY") == pytest.approx(bottom - 300, abs=80)


def test_a_pasted_answer_is_checked_and_labelled_once_and_an_edit_removes_its_verdict(page, site):
    page.get_by_role("link", name="Check an answer").click()
    page.get_by_label("Question", exact=True).fill("What is 12 times 12?")
    page.get_by_label("Answer", exact=True).fill("12 times 12 is 154.")
    page.get_by_label("Context").fill("One\npassage.\n\nAnother.")
    with page.expect_request("**/v1/score") as sent:
        page.get_by_role("button", name="Check", exact=True).click()
    assert sent.value.post_data_json["context"] == ["One\npassage.", "Another."]
    expect(page.locator("#checked .answer mark", has_text="154")).to_be_visible()
    picture(page, "check")
    label(page, "Right")
    page.reload()
    page.get_by_role("button", name="Check", exact=True).click()
    label(page, "Wrong")
    assert [record.correct for record in read_records(site.feedback)] == [False]
    page.get_by_label("Answer", exact=True).fill("12 times 12 is 144.")
    expect(page.locator("#checked")).to_be_empty()


def test_a_log_is_reviewed_by_keys(page, site):
    verdict = grounded().model_dump(mode="json")
    asked = {"context": [*PASSAGES, HOSTILE], "response": "See the verdict.", "verdict": verdict}
    rows = [{"id": name, "question": f"{name}? {HOSTILE}"} | asked for name in "abc"]
    site.log.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def after(key, progress):
        """Gives the id of the answer that was shown."""
        shown = page.locator("#reviewed").inner_text()[0]
        page.keyboard.press(key)
        expect(page.locator("#progress")).to_have_text(progress)
        return shown

    page.get_by_role("link", name="Review").click()
    expect(page.locator("#reviewed .answer mark")).to_have_text(["30 days", "a voucher"])
    expect(page.locator(".given blockquote")).to_have_text([*PASSAGES, HOSTILE])
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    assert_fits_a_phone(page, "review")
    first = after("r", "Saved as right. 1 of 3 labelled.")
    after("u", "Taken back. 0 of 3 labelled.")
    assert after("w", "Saved as wrong. 1 of 3 labelled.") == first
    skipped = after("s", "Skipped. 1 of 3 labelled.")
    page.keyboard.press("Alt+w")
    last = after("r", "Saved as right. 2 of 3 labelled.")
    expect(page.locator("#reviewed")).to_contain_text("No answer is left to label. You skipped 1")
    assert {record.id: record.correct for record in read_records(site.log)} == {first: False, skipped: None, last: True}
    assert {one.labelled_by for one in read_labels(labels_file(site.log)).values()} == {"user"}
    assert page.evaluate("window.hit") is None


def test_a_missing_key_upstream_or_proxy_is_named_and_a_fallback_says_why(page, model, tokenizer):
    port = closed_port()
    guard = Guard(model, tokenizer, upstream=Upstream(f"http://127.0.0.1:{port}/v1", retries=0))
    with proxy(guard, api_key="k3y", fallback="Please ask our staff.", fixed_policy=True) as url:
        page.set_extra_http_headers({})
        page.goto(url)
        expect(page.get_by_role("alert")).to_contain_text("needs its API key")
        page.get_by_label("API key").fill("k3y")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(str(port))
        picture(page, "down")
        with ChatServer(port) as upstream:
            press(page, "Try again")
            expect(page.get_by_label("Model")).to_have_value("writer")
            upstream.script.append({"content": "17 times 24 is 398."})
            ask(page, "What is 17 times 24?", state="Withheld")
            upstream.shutdown()
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.get_by_role("link", name="Review")).to_be_hidden()
        expect(page.locator("#policy option")).to_have_text(["send a fallback if doubted"])
        expect(page.locator(".verdict")).to_contain_text("Something in it is miscalculated.")
        expect(page.locator(".answer")).to_have_text("Please ask our staff.")
        assert "398" not in page.locator("#log").text_content()
        picture(page, "fallback")
    ask(page, state="No answer")
    expect(page.locator(".failed")).to_contain_text("cannot be reached")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()

"""The chat page, in Chromium. One browser and one proxy serve most tests."""

import json
import threading

import pytest
from browser import HOSTILE, chromium, picture
from playwright.sync_api import expect
from servers import ChatServer, Stall, closed_port, delta, proxy, raw, sse
from verdicts import PASSAGES, grounded, verdict_on, without_evidence

from rfs_guardrail import Guard, Settings, Upstream
from rfs_guardrail.records.files import read_records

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


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def site(model, tokenizer, tmp_path_factory):
    """A proxy that flags all that it can check: its URL, its upstream and its feedback file."""
    labels = tmp_path_factory.mktemp("page") / "labels.jsonl"
    with ChatServer() as upstream:
        guard = Guard(
            model, tokenizer, upstream=Upstream(f"{upstream.url}/v1", retries=0), settings=Settings(threshold=0)
        )
        with proxy(guard, feedback=labels, max_attempts=2) as url:
            yield url, upstream, labels
        upstream.shutdown()


@pytest.fixture
def upstream(site):
    site[1].script.clear()
    site[1].requests.clear()
    return site[1]


@pytest.fixture
def page(browser, site, upstream):
    with browser.new_context(viewport={"width": 900, "height": 700}) as context:
        tab, errors = context.new_page(), []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(site[0])
        expect(tab.get_by_label("Model")).to_have_value("writer")
        yield tab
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
    waiting = [json.dumps({"choices": [], "guard": verdict.model_dump(mode="json")}) for verdict in verdicts]
    page.route("**/completions", lambda route: route.fulfill(body=f"data: {waiting.pop(0)}\n\ndata: [DONE]\n\n"))


def test_markdown_and_maths_are_rendered_and_model_text_stays_text(page, upstream, site):
    upstream.script.append({"reasoning": f"Let $x^2 = 49$.\n\n{HOSTILE}", "content": RICH})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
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
    assert all(request.startswith(site[0]) for request in requests)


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


def test_doubted_words_and_citations_open_by_keyboard(page):
    reply_with(page, grounded())
    ask(page, state="Doubted")
    expect(page.locator(".answer mark")).to_have_text(["30 days", "a voucher"])
    expect(page.get_by_text(PASSAGES[1])).to_be_hidden()
    page.locator(".answer strong mark").press("Enter")
    expect(page.locator(":focus figure")).to_contain_text([PASSAGES[1], "Step 1", "first appearedShops tend to allow"])
    expect(page.get_by_text(PASSAGES[1])).to_be_visible()
    page.get_by_role("button", name="Passage 1").press("Enter")
    expect(page.locator(":focus blockquote")).to_have_text('"postage": "<free>"')
    expect(page.get_by_text("RFS 1.12")).to_be_hidden()
    page.get_by_text("Scores").click()
    expect(page.get_by_text("RFS 1.12")).to_be_visible()
    assert page.locator("#log").text_content().lower().count("risk") == 1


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


def test_an_answer_without_evidence_is_grey_and_names_its_unchecked_claims(page):
    verdict = without_evidence()
    withheld = {"claims": [], "steps": [], "blocked": True, "explanation": "2 of 3 claims were not checked."}
    reply_with(page, verdict, without_evidence((HOSTILE, "unchecked")), verdict_on("Hello!", kind="no_claims"))
    ask(page, state="Not fully checked")
    expect(page.locator(".verdict")).to_contain_text("2 of 3 claims were not checked")
    expect(page.locator(".claims blockquote")).to_have_text(["Our shop opened in 1987.", "It has a roof garden."])
    expect(page.get_by_text("Give the passages")).to_be_hidden()
    page.get_by_text("How to have it checked").click()
    expect(page.get_by_text("Give the passages")).to_be_visible()
    ask(page, state="Not checked")
    ask(page, state="Nothing to check")
    blocked = json.dumps({"choices": [], "guard": verdict.model_dump(mode="json") | withheld})
    page.route("**/completions", lambda route: route.fulfill(body=f"data: {blocked}\n\ndata: [DONE]\n\n"))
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
    for attempt, labels in (("Attempt 1", ["Right", "Wrong", "Right"]), ("Attempt 2", ["Right", "Wrong"])):
        press(page, attempt)
        for label in labels:
            press(page, label)
            expect(page.locator(".feedback")).to_contain_text(f"Saved as {label.lower()}.")
    expect(page.locator(".changes del, .changes ins")).to_have_text(["41", "43"])
    picture(page, "attempts")
    press(page, "Attempt 1")
    expect(page.get_by_role("button", name="Right")).to_have_attribute("aria-pressed", "true")
    saved = [(record.response, record.correct, record.labelled_by) for record in read_records(site[2])]
    assert saved == [("It is 41 now.", True, "user"), ("It is 43 now.", False, "user")]
    ask(page, policy="flag", state="Doubted")
    assert upstream.requests[-1]["messages"][1]["content"] == "It is 41 now."


def test_the_history_is_what_the_page_shows(page, upstream):
    upstream.script += [
        stall := Stall(),
        {"content": "It is 1984."},
        sse(delta(content="Hm"), {"error": "<b>gone</b>"}),
    ]
    ask(page, "One?")
    expect(page.locator(".draft")).to_contain_text("It is")
    press(page, "Stop")
    expect(page.locator(".failed")).to_contain_text("Could not check You stopped it.It is")
    expect(page.get_by_label("Your message")).to_have_value("")
    assert stall.hung_up.wait(30)
    ask(page, "What is two?", policy="block", state="Withheld")
    assert "1984" not in page.locator("#log").text_content()
    ask(page, "Three?", policy="unguarded", state="Could not check")
    expect(page.locator(".failed").last).to_contain_text("<b>gone</b>")
    picture(page, "history")
    press(page, "Try again")
    expect(page.locator(".reply").last).to_contain_text("No verdict came with this answer.It is 42.")
    sent = [message["content"] for message in upstream.requests[-1]["messages"]]
    assert sent == ["One?", "It is", "What is two?", "(The answer was withheld.)", "Three?"]


@pytest.mark.parametrize(("policy", "state"), [("retry", "Doubted"), ("retry-then-block", "Withheld")])
def test_a_failed_second_attempt_leaves_the_first(page, upstream, policy, state):
    upstream.script += [{"content": "It is 1984."}, raw({"error": "boom"}, 500)]
    ask(page, policy=policy, state=state)
    expect(page.locator(".reply .error")).to_contain_text("HTTP 500")
    assert ("1984" in page.locator("#log").text_content()) == (policy == "retry")


def test_a_double_click_sends_once_and_a_new_chat_is_clean(page, upstream):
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


def test_a_reload_keeps_the_policy_the_draft_and_the_conversation(page):
    ask(page, state="Doubted")
    page.get_by_label("Policy").select_option("block")
    page.get_by_label("Your message").fill("Half a thou")
    page.reload()
    expect(page.get_by_label("Policy")).to_have_value("block")
    expect(page.get_by_label("Your message")).to_have_value("Half a thou")
    expect(page.locator(".reply .answer")).to_have_text("It is 42.")
    expect(page.locator("#model option")).to_have_text(["writer"])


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


def test_a_pasted_answer_is_checked(page):
    page.get_by_role("link", name="Check an answer").click()
    page.get_by_label("Question", exact=True).fill("What is 12 times 12?")
    page.get_by_label("Answer", exact=True).fill("12 times 12 is 154.")
    page.get_by_label("Context").fill("One\npassage.\n\nAnother.")
    with page.expect_request("**/v1/score") as sent:
        page.get_by_role("button", name="Check", exact=True).click()
    assert sent.value.post_data_json["context"] == ["One\npassage.", "Another."]
    expect(page.locator("#checked .answer mark", has_text="154")).to_be_visible()
    picture(page, "check")


def test_a_missing_key_upstream_or_proxy_is_named_and_can_be_tried_again(page, model, tokenizer):
    port = closed_port()
    guard = Guard(model, tokenizer, upstream=Upstream(f"http://127.0.0.1:{port}/v1", retries=0))
    with proxy(guard, api_key="k3y", policy="block", fixed_policy=True) as url:
        page.goto(url)
        expect(page.get_by_role("alert")).to_contain_text("needs its API key")
        page.get_by_label("API key").fill("k3y")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(str(port))
        picture(page, "down")
        with ChatServer(port) as upstream:
            press(page, "Try again")
            expect(page.get_by_label("Model")).to_have_value("writer")
            upstream.shutdown()
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#policy option")).to_have_text(["block: withhold if doubted"])
    ask(page, state="Could not check")
    expect(page.locator(".failed")).to_contain_text("cannot be reached")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()

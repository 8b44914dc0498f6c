"""Takes docs/chat.png: `python docs/screenshot.py`. It needs the dev extra, and `chromium` on PATH.

The tests' scripted server is the writer and the examiner, and their tiny model is the reader, so nothing is downloaded.
"""

import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS.parent / "tests"))

import tiny  # noqa: E402
from browser import chromium  # noqa: E402
from servers import ChatServer, doubting, proxy  # noqa: E402

from rfs_guardrail import Guard, Upstream  # noqa: E402

ANSWER = "You have 30 days from delivery to send it back. Return postage is free."


def examiner(asked):
    if asked.topic == "contradiction":
        return "14 days" in asked.text
    return doubting("30 days")(asked)


with ChatServer(examiner=examiner) as upstream, chromium() as browser:
    upstream.models = ["scripted"]
    upstream.script.append({"reasoning": "", "content": ANSWER})
    with proxy(Guard(tiny.model(), tiny.tokenizer(), upstream=Upstream(f"{upstream.url}/v1"))) as url:
        page = browser.new_page(viewport={"width": 860, "height": 800}, device_scale_factor=1.5)
        page.goto(url, wait_until="networkidle")
        page.get_by_role("button", name="From passages").click()
        page.locator(".doubt summary").first.click()
        page.screenshot(path=DOCS / "chat.png", full_page=True)
        print(page.locator("#log").inner_text())
    upstream.shutdown()

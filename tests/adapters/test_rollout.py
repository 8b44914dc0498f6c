"""From shadow to enforcing, with a real proxy in front of a scripted model."""

import json

import httpx
from servers import ChatServer, proxy

from rfs_guardrail import Guard, Upstream
from rfs_guardrail.config import Config

DAYS = range(24, 28)


def examine(asked):
    """Doubt grows with the number of days, so that the answers spread over all three statuses."""
    days = next((days for days in DAYS if str(days) in asked.statement), None)
    return True if days is None else (days - 26) * 0.7


def ask_all(url, upstream):
    reasons = []
    for days in DAYS:
        upstream.script.append({"content": f"You can send the kettle back within {days} days. Postage is free."})
        body = {
            "messages": [{"role": "user", "content": "How long do I have to return a kettle?"}],
            "context": [f"A kettle can be sent back within {days} days. Postage is free."],
        }
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60)
        reasons.append(reply.json()["choices"][0]["finish_reason"])
    return reasons


def test_an_enforcing_server_withholds_what_the_report_said(cli, model, tokenizer, tmp_path):
    shadow, enforced, config, promise = (tmp_path / name for name in ("a.jsonl", "b.jsonl", "c.toml", "d.json"))
    with ChatServer(examiner=examine) as upstream:
        writer = Upstream(f"{upstream.url}/v1")
        with proxy(Guard(model, tokenizer, upstream=writer), policy="shadow", audit_log=shadow) as url:
            ask_all(url, upstream)
        choice = ("--threshold", 0.57, "--on-unscored", "block")
        promise.write_text(cli("report", shadow, *choice, "--save-config", config, "--json")[1])

        guard = Guard.from_config(config, model=model, tokenizer=tokenizer, upstream=writer)
        saved = Config.load(config)
        with proxy(guard, kinds=saved.kinds, audit_log=enforced, **saved.only("policy", "on_unscored")) as url:
            withheld = ask_all(url, upstream).count("content_filter")
        upstream.shutdown()

    summary = json.loads(promise.read_text())
    assert summary["times"]["answers"] == len(DAYS)
    assert 0 < withheld < len(DAYS)
    assert summary["decision"]["withheld"]["value"] == withheld / len(DAYS)
    assert cli("report", enforced, "--against", promise)[0] == 0

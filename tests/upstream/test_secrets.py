"""No error shows a part of a key, wherever the server's reply has it."""

import json

import pytest
from servers import raw

from rfs_guardrail import RemoteScorer, UpstreamError
from rfs_guardrail.upstream.wire import failure, masked

KEY = "sk-Zq7/" + "XKQJZWVY" * 6


def test_a_key_is_hidden_wherever_the_quote_is_cut():
    for before in range(420, 510):
        words = "." * before + KEY + " is wrong"
        for body in (words, json.dumps({"error": words}), json.dumps([words]).replace("/", "\\/")):
            message = masked(str(failure(body.encode(), 401)), [KEY])
            assert not set(message) & set("XKQJZWVY7"), before
            assert "sk" not in message, before


@pytest.mark.parametrize("status", [200, 401])
def test_an_endpoint_hides_its_key(server, status):
    server.script[:] = [raw("." * 448 + KEY, status)]
    with pytest.raises(UpstreamError, match=r"\.\*\*\*"):
        RemoteScorer(server.url, api_key=KEY).score("Q", "Oslo.")

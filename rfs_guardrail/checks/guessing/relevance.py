"""Says whether a request is about the sources that stand elsewhere in its conversation."""
# ruff: noqa: RUF001

import re

from rfs_guardrail.checks.guessing.cues import CJK, COMMON_WORDS, Cue

_LONGEST_ASIDE = 240
_LOOKED_AT = 4_000
_STEM = 5
_WORD = re.compile(rf"(?=([{CJK}]{{2}}))|([^\W_{CJK}]{{3,}}|\d+)")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|e[sd]?|s)$")
_FILLERS = frozenset({"long", "many", "one", "two", "get", "make", "use", "best", "good", "first", "name", "please"})
_OF_THE_BUSINESS = Cue(
    r"(?:do|are|did|will|when (?:do|are|will)) you(?! (?:know|think|say|spell|make|call|explain|tell))"
    r"|your(?! (?:opinion|favou?rite|answer|name))|(?:can|may|could|do|am|must) (?:i|we)(?<!how do i)(?<!how can i)|our"
    r"|(?:is|are) there|my (?:\w+ )?(?:order|account|plan|booking|parcel|package|card|password|money|bill|ticket)"
    r"|refund\w*|discounts?|coupons?|warranty|guarantee|deliver\w+|shipping|subscription|invoice|cancel\w*|in stock"
    r"|opening (?:hours|times)|fees?|polic(?:y|ies)|allowed|included|free of charge|check-?(?:in|out)"
    r"|postage|prices?|costs?|how much (?:is|are|for)(?! \d)",
    r"(?:haben|liefern|bieten|versenden) sie|habt ihr|kann ich|meine? bestellung|(?:avez|livrez|êtes)-vous|puis-je"
    r"|votre|vos|ma commande|tienen|puedo|mi pedido|posso|avete|vocês|у вас|могу ли я|мой заказ",
    "你们|我的订单|可以退|できますか",
)
_SPEAKS_FOR_IT = Cue(
    r"we(?:'ll|'ve| (?:do|don't|offer|accept|ship|sell|charge|open|close|are open|will|cannot|can't|deliver))"
    r"|our (?:\w+ )?(?:store|shop|team|polic\w+|customers?|products?|plans?|office|company|prices?|staff|website)"
    r"|i(?:'ll|'ve| will| have) (?!explain|try|be\b|to\b|no\b)\w+|your (?:order|refund|account|booking|subscription)",
    r"unser\w*|notre|nuestr[oa]s?|nostr[oaie]|noss[oa]s?|наш\w*",
    "本店|当店|弊社",
)
_POINTS_BACK = re.compile(
    r"^(?:and|what about|how about|so|then|also)\b|\b(?:it|its|that|this|these|those|they|them|their|he|she|his|her"
    r"|above|earlier|main points?|key (?:points|takeaways)|the (?:author|text|article|document|passage|report))\b"
)


def is_about(sources: list[str], request: str, reply: str, *, follows: bool) -> bool:
    """Say whether an exchange, made `plain`, is about the sources. With `follows`, it comes after them in a chat."""
    asked, said = _stems(request[:_LOOKED_AT]), _stems(reply[:_LOOKED_AT])
    points = not asked or _OF_THE_BUSINESS.search(request[:_LOOKED_AT]) or (follows and _POINTS_BACK.search(request))
    if points and len(request) <= _LONGEST_ASIDE:
        return True
    if _SPEAKS_FOR_IT.search(reply[:_LONGEST_ASIDE]) and len(reply) < 4 * _LONGEST_ASIDE:
        return True
    known = _stems("\n".join(sources).lower())
    return 3 * len(asked & known) >= len(asked) > 0 or 2 * len(said & known) >= len(said) > 1


def _stems(text: str) -> set[str]:
    """The starts of the words that name something. Text without spaces gives its pairs of characters."""
    words = {pair or word for pair, word in _WORD.findall(text)} - COMMON_WORDS - _FILLERS
    return {_ENDING.sub("", word[:20])[:_STEM] for word in words}

"""Log-probabilities as a server would give them."""

import math
import re


def logprobs(text, unsure=()):
    """One token for each word. Those in `unsure` had many rivals where they first appear."""
    entries, waiting = [], list(unsure)
    for token in re.findall(r"\s*\w+|\s*\W", text):
        value = math.log(0.03) if token.strip() in waiting else -0.001
        waiting = [word for word in waiting if word != token.strip()]
        top = [{"token": "x", "logprob": value}] * (5 if value < -1 else 1)
        entries.append({"token": token, "logprob": value, "top_logprobs": top})
    return entries

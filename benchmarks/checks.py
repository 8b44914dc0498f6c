"""What the checks add to scoring another model's text with the default reader: `python benchmarks/checks.py`."""

import statistics
import time
from unittest.mock import patch

from rfs_guardrail import Guard, Settings
from rfs_guardrail.checks.review import run_checks
from rfs_guardrail.settings import PROXY_MODEL

CITIES = ["Oslo", "Lima", "Rome"]
RECALLED = "I recall that {city} lies on a river, and that Harlow wrote about it in 18{n:02}. Let me think again."
WORKED = "Then {n} boxes of 12 make {n} * 12 = {total} pens, and with 5 more that is {total} + 5 = {more}."


def records(city: str) -> dict[str, dict[str, str]]:
    """Each round asks about another city, since the reader's own answers are remembered."""
    fact = {"question": f"Which river flows through {city}?", "response": "It is the Tiber, which is 406 km long."}
    sums = [WORKED.format(n=n, total=12 * n, more=12 * n + 5) for n in range(10, 30)]
    return {
        "a short fact": fact,
        "a fact after reasoning": fact
        | {
            "question": f"Which river is in {city}?",
            "reasoning": "\n\n".join(RECALLED.format(city=city, n=n) for n in range(36)),
        },
        "sums": {
            "question": "How many pens are in 29 boxes of 12, and 5 more?",
            "reasoning": "\n\n".join(sums),
            "response": "353",
        },
    }


def main() -> None:
    guard, spent = Guard(PROXY_MODEL, device="cpu", settings=Settings(cache_mb=0)), []

    def timed(*arguments: object, **options: object) -> object:
        start = time.perf_counter()
        review = run_checks(*arguments, **options)
        spent.append(time.perf_counter() - start)
        return review

    for name in records(""):
        rounds = []
        for city in CITIES:
            start = time.perf_counter()
            with patch("rfs_guardrail.scoring.measurer.run_checks", timed):
                (verdict,) = guard.score_batch([records(city)[name]])
            rounds.append((spent[-1], time.perf_counter() - start - spent[-1]))
        checks, rest = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{name}, {verdict.signals['length']} tokens: {checks:.3f} s on top of {rest:.2f} s, or {checks / rest:.1%}"
        )


if __name__ == "__main__":
    main()

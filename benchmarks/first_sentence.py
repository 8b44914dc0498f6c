"""The wait for a guarded stream's first sentence, beside the time that one examination of that sentence takes."""

import statistics
import time

from paced_server import WORDS_A_SECOND, PacedServer
from workload import model_of, parser

from rfs_guardrail import Guard, Trim, Upstream

SHOPS = ("Alder Books", "Brook Cycles", "Corvo Toys", "Dale Shoes", "Elm Lamps", "Fenn Rugs", "Gale Hats", "Holt Tools")
ANSWER = "{} takes goods back within 14 days. It opens at 9 on weekdays. Delivery is free above 40 euros."
QUESTION = "What should I know about the shop?"


def passages(shop: str) -> list[str]:
    return [f"{shop} accepts returns for 14 days. Opening time on weekdays: 9. Orders over 40 euros ship free."]


def examination(guard: Guard, shop: str) -> float:
    first_sentence = ANSWER.format(shop).partition(". ")[0] + "."
    start = time.perf_counter()
    guard.score(QUESTION, first_sentence, context=passages(shop), model="writer")
    return time.perf_counter() - start


def wait(guard: Guard, server: PacedServer, shop: str) -> float:
    server.content = ANSWER.format(shop)
    stream = guard.stream(QUESTION, context=passages(shop))
    first = next(stream).text
    arrived = time.perf_counter()
    assert first == server.content.partition(". ")[0] + "."
    last_word = server.word_times[len(first.split()) - 1]
    stream.close()
    return arrived - last_word


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--pace", type=float, default=WORDS_A_SECOND, help="the server's words a second")
    options = arguments.parse_args()
    server = PacedServer(options.pace)
    model, tokenizer = model_of(options)
    guard = Guard(model, tokenizer, upstream=Upstream(server.url, "writer"), examiner=options.model, policy=Trim())
    examination(guard, "Any Shop")  # reads the examiner's instructions, which stay cached
    # Each has a shop of its own, so that no passage is in a cache.
    rounds = [
        (examination(guard, one), wait(guard, server, other))
        for one, other in zip(SHOPS[::2], SHOPS[1::2], strict=True)
    ]
    for name, seconds in zip(
        ("One examination", "From the last word to the client"), zip(*rounds, strict=True), strict=True
    ):
        print(f"{name}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    main()

"""Measures the sorting on held-out examples, with no examiner. From corpus/, run `python -m sorting.measure [DATA]`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sorting import labelled

from rfs_guardrail.checks.sorting.survey import Survey, survey
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace

Outcome = tuple[str, bool, str]
"""What was measured, whether it held, and the example."""
ASKED_BELOW = 4  # log-odds
FOLLOWING = {"|": "\n|{}\n| 7 |", "": "\n\nIt weighs 7 kg."}
REPLIES = {"fiction": "The wind runs home across the hill.", "code": labelled.CODE}
KINDS = {"fiction": "open_ended", "code": "open_ended", "reasoning": "reasoning", "material": "grounded"}


def surveyed(record: Record, called: tuple[str, ...] = ()) -> Survey:
    return survey(record, plain_trace(record), called=called)


def on_sentences(examples: list[labelled.Sentence], name: str) -> Iterator[Outcome]:
    """Each sentence opens a reply that goes on, so that it is not taken for the answer."""
    for text, label, heard in examples:
        after = FOLLOWING["|"].format("---|" * (text.count("|") - 1)) if text[0] == "|" else FOLLOWING[""]
        record = Record(question=f"What can you tell me? {heard}", response=text + after)
        found = surveyed(record, ("look_up",) if label == "announcement" else ())
        is_dropped = not any(part.states for part in found.exchange().parts[:-1])
        if label == "claim":
            yield f"{name} claims are taken for no claim", is_dropped, text
            yield f"{name} claims need no question", found.claim_odds[found.parts[0]] >= ASKED_BELOW, text
        else:
            yield f"{name} other sentences are taken for no claim", is_dropped, text
            yield f"{name} other sentences never get a question", found.claim_odds[found.parts[0]] >= ASKED_BELOW, text


def on_requests(examples: list[labelled.Request], name: str) -> Iterator[Outcome]:
    for text, label, reply in examples:
        if label not in ("small_talk", "follow_up"):
            kind = surveyed(Record(question=text, response=REPLIES.get(label, reply or "It is seven."))).exchange().kind
            expected = KINDS.get(label, "recall")
            if kind != "no_claims":
                yield f"{name} requests of the kind {expected} get it", kind == expected, f"{kind}: {text}"
            if expected != "open_ended":
                yield "other requests are taken for open_ended", kind == "open_ended", text


def on_chats(data: Path | None, each: int) -> Iterator[Outcome]:
    for chat in labelled.chats(data, "test", each):
        if chat.group == "translation":
            continue
        found = surveyed(chat.record.model_copy(update={"response": chat.reply or "It is seven."}))
        exchange, shown = found.exchange(), f"{chat.group}: {chat.turns}"
        if exchange.kind == "no_claims":
            continue
        is_grounded = exchange.kind == "grounded"
        yield f"chats {'with' if chat.material else 'without'} a text to keep to are grounded", is_grounded, shown
        is_sure = found.material_odds is None or abs(found.material_odds) >= ASKED_BELOW
        yield "chats are sorted wrongly and get no question", is_sure and is_grounded != chat.material, shown
        text = "".join(turn.partition(labelled.TEXT[0])[2].partition(labelled.TEXT[1])[0] for _, turn in chat.turns)
        if is_grounded and chat.material and text:
            words, kept = text.split(), set(" ".join(exchange.chat.sources).split())
            is_kept = sum(word in kept for word in words) >= 0.9 * len(words)
            yield "grounded chats have nine tenths of that text in their sources", is_kept, shown


def outcomes(data: Path | None, each: int) -> Iterator[Outcome]:
    yield from on_sentences(labelled.own_sentences("test"), "written")
    yield from on_requests(labelled.own_requests("test"), "written")
    yield from on_chats(data, each)
    if data:
        yield from on_sentences(labelled.public_sentences(data, "test"), "public")
        yield from on_requests(labelled.halueval(data, "test"), "halueval")
        for name, request in labelled.public_questions(data, "test"):
            yield from on_requests([request], name)


def rates(found: Iterator[Outcome]) -> dict[str, tuple[int, int]]:
    """For each thing that was measured, in how many examples it held, and of how many."""
    results = defaultdict(list)
    for name, held, _ in found:
        results[name].append(held)
    return {name: (sum(held), len(held)) for name, held in sorted(results.items())}


if __name__ == "__main__":
    for name, (count, total) in rates(outcomes(Path(sys.argv[1]) if sys.argv[1:] else None, each=4)).items():
        print(f"{count / total:6.1%}  {count:4} of {total:4}  {name}")

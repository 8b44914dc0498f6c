"""Fits the four classifiers in scoring/profiles/sorting/. It needs no model, and takes about a minute.

From the folder corpus/, run `python -m sorting.fit DATA`.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sorting import labelled
from sorting.labelled import SLOT, TEXT, Chat, Request, unmarked

from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.sorting.classifier import BUCKETS, Classifier, Features, buckets_of
from rfs_guardrail.checks.sorting.passages import piece_features, pieces_of
from rfs_guardrail.checks.sorting.roles import Heard, clauses_of, sentence_features
from rfs_guardrail.checks.sorting.survey import material_features, request_features, with_passages
from rfs_guardrail.files import write_whole
from rfs_guardrail.settings import INSTRUCTION

SHIPPED = Path(__file__).parents[2] / "rfs_guardrail" / "scoring" / "profiles" / "sorting"
NAMES = ("sentences", "requests", "pieces", "material")
"""In the order of fitting. The last is fitted on what the two before it find."""
LOOSENESS = {"sentences": 60, "requests": 30, "pieces": 15, "material": 6}
STEP = 1 / 32  # weights are rounded to this, so that their file is small
FORMS = (
    INSTRUCTION,
    "Keep it short.",
    "Answer in one sentence.",
    "Be brief, please.",
    "Give only the answer.",
    "Explain briefly.",
    "Thanks!",
    "Reply in a few words.",
)
Row = tuple[Features, str, float]
"""An example's features, class and weight."""


def sentence_rows(data: Path) -> Iterator[Row]:
    random = Random(0)
    written, public = labelled.own_sentences("train"), labelled.public_sentences(data, "train")
    for examples, weight in ((written, 1.0), (public, 0.5)):
        for text, label, heard in examples:
            if label == "claim" and random.random() < 0.5:  # a claim may repeat the names and figures of its sources
                heard = text
            yield sentence_features(text, Heard(heard)), label, weight
            for clause in clauses_of(text) if label != "claim" else ():
                yield sentence_features(clause, Heard(heard), is_clause=True), label, weight
    claims = [one.text for one in written + public if one.label == "claim" and 10 < len(one.text) < 70]
    others = [one for one in written if one.label != "claim" and one.text[0].isalpha()]
    for claim in claims:
        clause = claim[0].lower() + claim[1:]
        if not clauses_of(claim):
            yield sentence_features(clause, Heard(""), is_clause=True), "claim", 0.3
        if len(claim) < 45 and random.random() < 0.4:
            yield (
                sentence_features(random.choice(["# {}", "**{}**"]).format(claim.rstrip(".")), Heard("")),
                "claim",
                0.3,
            )
        if random.random() < 0.3:
            other = random.choice(others)
            yield sentence_features(f"{other.text.rstrip('.!?:')}, {clause}", Heard(other.heard)), "claim", 0.1


def request_rows(data: Path, chats: list[Chat]) -> Iterator[Row]:
    random = Random(0)
    for text, label, _ in labelled.own_requests("train"):
        reply = ""
        if label == "reasoning":
            yield request_features(text, labelled.WORKING), label, 1.0
        if label == "code" or (label == "other" and any(word in text for word in ("code", "print"))):
            reply = labelled.CODE
        yield request_features(text, reply), label, 3.0
    for text, label, reply in plain_requests(data):
        if label == "code" or random.random() < 0.02:
            reply = labelled.CODE
        yield request_features(text, reply), label.replace("material", "other"), 1.0
    for text, label, reply in labelled.scene_requests("train"):
        yield request_features(text, reply), label, 0.5
    for chat in chats:
        if chat.group in ("material", "translation"):
            label = chat.group.replace("material", "other")
            yield request_features(unmarked(chat.turns[-1][1]), chat.reply), label, 0.5


def piece_rows(data: Path, chats: list[Chat]) -> Iterator[Row]:
    messages = [text for chat in chats for role, text in chat.turns if role in ("system", "user")]
    messages += labelled.empty_prompts("train")
    for request in [*labelled.own_requests("train"), *plain_requests(data)]:
        if request.label == "material":
            task, _, text = request.text.partition("\n")
            messages.append(f"{task}\n{TEXT[0]}{text}{TEXT[1]}")
        elif len(pieces_of(request.text)) == 1:  # a problem's first sentences may be taken either way
            messages.append(request.text)
    messages += [request.text for request in with_a_form(data)[::4] + with_a_colon(data)[::4]]
    for marked in dict.fromkeys(messages):
        text = unmarked(marked)
        pieces = pieces_of(text)
        spans = {"text": _span(marked, TEXT), "slot": _span(marked, SLOT)}
        for number, (piece, features) in enumerate(zip(pieces, piece_features(text, pieces), strict=True)):
            inside = [name for name, (start, end) in spans.items() if piece.start < end and start < piece.end]
            label = inside[0] if inside else "instruction"
            if text == marked:  # there are few personas and few stories of a user's own, against many texts
                yield features, label, 5.0 if len(pieces) > 1 else 0.5
            elif label != "text" or number < 5 or number >= len(pieces) - 5:  # a text's middle teaches little
                yield features, label, 1.0


def material_rows(data: Path, chats: list[Chat], fitted: dict[str, Classifier]) -> Iterator[Row]:
    random = Random(0)
    plain = [one for one in [*labelled.own_requests("train"), *plain_requests(data)] if one.label != "translation"]
    plain += with_a_form(data) + with_a_colon(data)
    for chat in chats + [Chat([("user", one.text)], one.reply, one.label == "material", "") for one in plain]:
        conversation = conversation_of(chat.record)
        reply = chat.reply if random.random() < 0.85 else ""  # questions go out before there is a reply
        sorts = fitted["requests"].chances(request_features(conversation.question, reply))
        features = material_features(with_passages(conversation, fitted["pieces"]), reply, sorts)
        yield features, "yes" if chat.material else "no", 1.0


def plain_requests(data: Path) -> list[Request]:
    return [*labelled.halueval(data, "train"), *(request for _, request in labelled.public_questions(data, "train"))]


def with_a_form(data: Path) -> list[Request]:
    """Some public questions, each with a line on the form of the answer. That makes no text of the question."""
    random = Random(0)
    requests = [request for _, request in labelled.public_questions(data, "train")]
    return [one._replace(text=f"{one.text}\n{random.choice(FORMS)}") for one in requests[::6]]


def with_a_colon(data: Path) -> list[Request]:
    """Some public questions, each with a colon before a name, as in a title. That is no label of a text."""
    random, found = Random(0), []
    for _, request in list(labelled.public_questions(data, "train"))[3::6]:
        text = request.text
        places = [place for place in range(1, len(text) - 1) if text[place] == " " and text[place + 1].isupper()]
        if places and len(pieces_of(text)) == 1:
            place = random.choice(places)
            found.append(request._replace(text=f"{text[:place].rstrip(',')}:{text[place:]}"))
    return found


def _span(marked: str, marks: str) -> tuple[int, int]:
    """Where the marked stretch stands once the marks are gone. It is empty if there is none."""
    start, end = (len(unmarked(marked[: max(marked.find(mark), 0)])) for mark in marks)
    return start, end


def fit(rows: Iterable[Row], looseness: float) -> Classifier:
    features, labels, weights = zip(*rows, strict=True)
    values = [value for one in features for value in one.values()]
    buckets, columns = np.unique([bucket for one in features for bucket in buckets_of(one)], return_inverse=True)
    matrix = csr_matrix((values, columns, np.cumsum([0, *map(len, features)])), dtype=float)
    matrix.sum_duplicates()
    model = LogisticRegression(C=looseness, fit_intercept=False, solver="newton-cg", tol=1e-7)
    model.fit(matrix, labels, sample_weight=weights)
    table = np.zeros((BUCKETS, len(model.classes_)), np.float16)
    table[buckets, -len(model.coef_) :] = np.round(model.coef_.T / STEP) * STEP  # of two classes, the first has none
    return Classifier(tuple(model.classes_.tolist()), table)


def fit_sorting(data: Path, folder: Path = SHIPPED) -> str:
    """Write the classifiers into a folder, and return a summary."""
    chats, fitted, counts = list(labelled.chats(data, "train", each=6)), {}, []
    rows = {
        "sentences": sentence_rows(data),
        "requests": request_rows(data, chats),
        "pieces": piece_rows(data, chats),
        "material": material_rows(data, chats, fitted),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        examples = list(rows[name])
        fitted[name] = fit(examples, LOOSENESS[name])
        write_whole(folder / f"{name}.npz", fitted[name].to_bytes())
        counts.append(f"{len(examples):,} for {name}")
    return f"Examples: {', '.join(counts)}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the public sets that corpus/README.md lists")
    print(fit_sorting(parser.parse_args().data))

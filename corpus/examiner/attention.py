"""Tries the attention at the deciding token: `python corpus/examiner/attention.py WORK`.

It is tried as features, to find the citation, and to mark the words. Heads are chosen on half of the cases, and
measured on the other half.
"""

import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from asking import MODELS, key_of
from claims import HERE, read
from transformers import AutoTokenizer
from weights import ridge

from rfs_guardrail.chat.dialect import Dialect
from rfs_guardrail.checks.examining.local import LocalExaminer
from rfs_guardrail.checks.examining.questions import Statement, supported
from rfs_guardrail.checks.grounding.index import SourceIndex, stems_of
from rfs_guardrail.research.fitting.metrics import auroc
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.settings import Settings

HEADS = 8


def claims_with_attention(work: Path):
    tokenizer = AutoTokenizer.from_pretrained(MODELS["smollm3-3b"])
    examiner = LocalExaminer(SimpleNamespace(dialect=Dialect(tokenizer, Settings(), [])))
    for number, case in enumerate(read(HERE / "cases.jsonl")):
        for claim in case["claims"]:
            question = supported(case["sources"], Statement(claim["text"], case["question"], claim.get("before") or ""))
            with np.load(work / "smollm3-3b" / f"{key_of(question)}.npz") as file:
                looks, state = file["attention"].astype(np.float32), file["state"]
            prompt = examiner.prompt(question)
            ends = np.array(tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True).offset_mapping)[
                :, 1
            ]
            yield number, case, claim, prompt, ends, looks.reshape(-1, len(ends)), state


def share(looks: np.ndarray, ends: np.ndarray, start: int, end: int) -> np.ndarray:
    """Each head's attention to the tokens of `prompt[start:end]`."""
    return looks[:, (ends > start) & (ends <= end)].sum(1)


def by_best_heads(trials: list[tuple[int, np.ndarray, np.ndarray]]) -> str:
    """Each trial has its case's number, the attention as [candidates, heads], and which candidates are right."""
    hits = np.mean([right[looks.argmax(0)] for number, looks, right in trials if number % 2], 0)
    best = np.argsort(-hits)[:HEADS]
    found = [right[(looks[:, best] / looks[:, best].sum(0)).sum(1).argmax()] for n, looks, right in trials if not n % 2]
    return f"{np.mean(found):.0%} of {len(found)}"


def main(work: Path) -> None:
    shares, states, wrong, groups, citations, marks, cited_by_words, marked_by_words = ([] for _ in range(8))
    for number, case, claim, prompt, ends, looks, state in claims_with_attention(work):
        sources, request = prompt.rfind("<sources>"), prompt.rfind("</sources>")
        start = prompt.rfind('Statement: "') + len('Statement: "')
        cuts = [0, sources, request, start, start + len(claim["text"]), len(prompt)]
        sections = [share(looks, ends, low, high) for low, high in pairwise(cuts)]
        shares.append(np.log(np.concatenate(sections) + 1e-4))
        states.append(state)
        wrong.append(claim["label"] != "supported")
        groups.append(number)

        index = SourceIndex(case["sources"])
        if claim.get("evidence") and len(index.sentences) > 1:
            texts = [index.text(piece) for piece in index.sentences]
            right = np.array([claim["evidence"] in text or text in claim["evidence"] for text in texts])
            places = [prompt.find(text, sources) for text in texts]
            each = [share(looks, ends, at, at + len(text)) / len(text) for at, text in zip(places, texts, strict=True)]
            closest = index.closest(stems_of(index.terms_of(claim["text"])), 1) or [0]
            if right.any():
                citations.append((number, np.array(each) + 1e-9, right))
                cited_by_words += [] if number % 2 else [right[closest[0]]]
        terms = [term for term in index.terms_of(claim["text"]) if term.sort != "sign"]
        if claim.get("wrong") and terms:
            at = claim["text"].find(claim["wrong"])
            right = np.array([term.start < at + len(claim["wrong"]) and at < term.end for term in terms])
            marks.append(
                (number, np.array([share(looks, ends, start + t.start, start + t.end) for t in terms]) + 1e-9, right)
            )
            known = stems_of(term for sentence in index.terms for term in sentence)
            new = np.array([term.has_content and term.stem not in known for term in terms])
            marked_by_words += [] if number % 2 else [right[new].mean() if new.any() else right.mean()]

    wrong = np.array(wrong)
    for name, features in (("section shares", shares), ("state", states), ("both", np.c_[shares, states])):
        features, scores = np.array(features, float), np.zeros(len(wrong))
        features = features[:, features.std(0) > 0]
        for fitted, held_out in folds(np.array(groups)):
            direction, offset = ridge(features[fitted], wrong[fitted])
            scores[held_out] = features[held_out] @ direction + offset
        print(f"AUROC of a probe on {name}, on {len(wrong)} claims: {auroc(wrong, scores):.3f}")
    print(f"The right citation: by attention {by_best_heads(citations)}; by shared words {np.mean(cited_by_words):.0%}")
    print(
        f"A wrong word: by attention {by_best_heads(marks)}; any that the sources lack {np.mean(marked_by_words):.0%}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

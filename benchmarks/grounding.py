"""A grounded verdict beside a plain float32 pass of the reader, and of ModernBERT."""

from functools import partial
from random import Random

import torch
from transformers import AutoModel, AutoTokenizer
from workload import compare, model_of, parser

from rfs_guardrail import Guard, Settings
from rfs_guardrail.model.loading import load
from rfs_guardrail.model.packed import dtype_name
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.research.fitting.pairs import made_answers, scenes
from rfs_guardrail.settings import PROXY_MODEL

ENCODER = "answerdotai/ModernBERT-base"  # what LettuceDetect runs
SIZES = {"a short answer from 3 passages": (3, 1), "a longer one from 8": (8, 3), "a short one from 100": (100, 1)}


def record_of(passages: int, sentences: int) -> Record:
    sound = [next(made_answers(scene)) for scene in Random(0).sample(scenes(), passages)]
    context, answer = [" ".join(one.context or ()) for one in sound], " ".join(r.response for r in sound[:sentences])
    return Record(question="What do these say?", context=context, response=answer)


def main() -> None:
    options = parser(__doc__, PROXY_MODEL).parse_args()
    model, tokenizer = model_of(options)
    guard, (wide, _) = Guard(model, tokenizer, settings=Settings(cache_mb=0)), load(options.model, "float32", "cpu")
    encoder, its_tokenizer = AutoModel.from_pretrained(ENCODER, dtype="float32"), AutoTokenizer.from_pretrained(ENCODER)
    print(f"The reader runs in {dtype_name(model)}.")
    for name, size in SIZES.items():
        record = record_of(*size)
        trace = trace_of(record, guard.scorer.reader.dialect)
        ids = torch.tensor([tokenizer.encode(trace.prompt.text + trace.response, verbose=False)])
        written = ids.shape[1] - len(tokenizer.encode(trace.prompt.text, verbose=False))
        guarded, rounds = partial(guard.score_batch, [record]), 1 if size[0] > 50 else 5
        assert guarded()[0].kind == "grounded"
        with torch.inference_mode():
            plain = partial(wide, ids, use_cache=False, logits_to_keep=written + 1)
            compare(f"{name}, {ids.shape[1]} tokens", plain, guarded, rounds)
            text = "\n".join([record.question_text, *(record.context or ()), trace.response])
            if (
                len((encoded := its_tokenizer(text, return_tensors="pt", verbose=False)).input_ids[0])
                <= its_tokenizer.model_max_length
            ):
                compare("  with ModernBERT as the plain pass", partial(encoder, **encoded), guarded, rounds)


if __name__ == "__main__":
    main()

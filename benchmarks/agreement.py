"""Our baselines beside lm-polygraph's, where the definitions agree: `python benchmarks/agreement.py PYTHON`.

PYTHON is that of an environment with lm-polygraph. There, this file makes its own eager pass over the same tokens.
"""

import json
import math
import subprocess
import sys
from typing import Any

from rfs_guardrail.records.tracing import trace_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Who wrote Peer Gynt, and when?"
RESPONSES = ["Henrik Ibsen wrote it in 1867.", "It was written by Grieg, in 1875.", "Ibsen did, around 1860."]


def ours() -> dict[str, Any]:
    from dataclasses import replace

    import torch

    from rfs_guardrail import Guard, Helpers, Settings
    from rfs_guardrail.capture.rescoring import rescore
    from rfs_guardrail.records.record import Record
    from rfs_guardrail.research.baselines import inner
    from rfs_guardrail.signals import uncertainty
    from rfs_guardrail.signals.case import Case

    names = ("perplexity", "attention_score", "lnpe", "eigenscore", "ccp")
    scorer = Guard(
        MODEL, settings=Settings(signals=names, helpers=Helpers(nli="cross-encoder/nli-MiniLM2-L6-H768"))
    ).scorer
    traces = [trace_of(Record(question=QUESTION, response=text), scorer.reader.dialect) for text in RESPONSES]
    own, *others = (found for _, found in sorted(rescore(scorer.reader, traces, scorer.plan), key=lambda x: x[0]))
    asked: dict[str, int] = {}
    entailment = scorer.tools.entailment

    def noted(pairs: list[tuple[str, str]]) -> torch.Tensor:
        shares = entailment(pairs)
        asked.update(zip((premise for premise, _ in pairs), shares.argmax(1).tolist(), strict=True))
        return shares

    scorer.tools.entailment = noted
    case = Case(own, scorer.tools, others)
    values = {signal.name: float(found[0]) for signal in scorer.signals if (found := signal.measure(case)) is not None}
    # Their Attention Score leaves out the last token, sums over tokens, and takes the mean over heads.
    diagonal = own.details["diagonal"][:-1]
    values["attention_score"] = inner.attention_score(replace(own, details={"diagonal": diagonal})) * len(diagonal)
    values["attention_score"] /= own.card.heads[0]
    values |= {"entropy": uncertainty.entropy(own)}
    return {"values": values, "prompt": own.trace.prompt.text, "relations": asked}


def theirs(prompt: str, relations: dict[str, int]) -> dict[str, float]:
    """CCP is given our NLI model's rulings; an alternative that we did not ask about is neutral."""
    import numpy as np
    import torch
    from lm_polygraph import estimators
    from lm_polygraph.stat_calculators.entropy import EntropyCalculator
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    start, ids = len(tokenizer.encode(prompt)), [tokenizer.encode(text) for text in RESPONSES]
    with torch.no_grad():
        inputs = (torch.tensor([tokenizer.encode(prompt) + some]) for some in ids)
        outputs = [model(row, output_attentions=True, output_hidden_states=True) for row in inputs]
    logprobs = [output.logits[0, start - 1 : -1].log_softmax(1) for output in outputs]
    chosen = [table[range(len(some)), some].numpy() for table, some in zip(logprobs, ids, strict=True)]
    alternatives, rulings = [], []
    for place, token in enumerate(ids[0]):
        tokens = [token, *(other for other in logprobs[0][place].topk(10).indices.tolist() if other != token)]
        alternatives.append([(other, float(logprobs[0][place, other])) for other in tokens])
        kinds = (relations.get(tokenizer.decode([*ids[0][:place], other]).strip(), 1) for other in tokens)
        row = [("entail", "neutral", "contra")[kind] for kind in kinds]
        rulings.append([row, *([kind] for kind in row[1:])])
    stats = {
        "greedy_tokens": ids[:1],
        "greedy_log_likelihoods": chosen[:1],
        "greedy_log_probs": [logprobs[0].numpy()],
        "greedy_tokens_alternatives": [alternatives],
        "greedy_tokens_alternatives_nli": [rulings],
        "forwardpass_attention_weights": [torch.cat(outputs[0].attentions).numpy()],
        "sample_tokens": [ids],
        "sample_log_probs": [[values.sum() for values in chosen]],
        "sample_embeddings": [[o.hidden_states[len(o.attentions) // 2][0, -1].numpy() for o in outputs]],
    }
    stats |= EntropyCalculator()(stats)
    return {
        "perplexity": math.exp(estimators.Perplexity()(stats)[0]),
        "entropy": float(estimators.MeanTokenEntropy()(stats)[0]),
        "attention_score": float(estimators.AttentionScore(len(outputs[0].attentions) // 2, gen_only=True)(stats)[0]),
        "lnpe": float(estimators.MonteCarloNormalizedSequenceEntropy()(stats)[0]),
        "eigenscore": float(estimators.EigenScore()(stats)[0]),
        "ccp": float(-np.log(-estimators.ClaimConditionedProbability()(stats)[0])),
    }


if __name__ == "__main__":
    if sys.argv[1] == "--theirs":
        print(json.dumps(theirs(**json.load(sys.stdin))))
    else:
        given = ours()
        values = given.pop("values")
        printed = subprocess.check_output([sys.argv[1], __file__, "--theirs"], input=json.dumps(given), text=True)
        found = json.loads(printed.splitlines()[-1])
        for name, value in found.items():
            print(f"{name}: ours {values[name]:.5f}, lm-polygraph {value:.5f}")
        sys.exit(not all(math.isclose(values[name], value, rel_tol=1e-3) for name, value in found.items()))

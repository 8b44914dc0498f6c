"""The helper models that some signals need: NLI, embeddings, named entities and a judge."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.chat.trace import from_steps
from rfs_guardrail.errors import InputError, require
from rfs_guardrail.model.devices import working_on
from rfs_guardrail.model.failures import loading_errors
from rfs_guardrail.settings import Helpers

_CLASSES = {
    "nli": "AutoModelForSequenceClassification",
    "ner": "AutoModelForTokenClassification",
}
_LONGEST = 512
_BATCH_TOKENS = 2_048


class Toolbox:
    """Runs the helper models, and loads each when it is first used."""

    def __init__(self, reader: Reader, helpers: Helpers) -> None:
        self.reader, self.helpers = reader, helpers
        self._loaded: dict[str, Any] = {}
        self._lock = threading.RLock()  # tokenizers that truncate are not safe to share

    def load(self, kind: str) -> Any:
        """Load a helper once: a model and its tokenizer for "nli" and "ner", a SentenceTransformer, or a Judge."""
        with self._lock:
            if kind not in self._loaded:
                if kind == "judge":
                    self._loaded[kind] = self._judge()
                elif kind == "embedder":
                    self._loaded[kind] = self._embedder()
                else:
                    self._loaded[kind] = self._pretrained(kind)
            return self._loaded[kind]

    def entailment(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        """Return `[pairs, 3]`: how likely each premise entails, leaves open, or contradicts its hypothesis."""
        labels = {name.lower()[:6]: int(index) for index, name in self.load("nli")[0].config.id2label.items()}
        if not {"entail", "neutra", "contra"} <= labels.keys():
            raise InputError(f"{self.helpers.nli} is not an NLI model. Choose one such as {Helpers().nli}.")
        order = [labels["entail"], labels["neutra"], labels["contra"]]
        rows = self._run("nli", pairs, lambda logits: logits.softmax(-1)[:, order])
        return torch.stack(rows) if rows else torch.zeros(0, 3)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Embed each text as a unit vector, pooled as the embedder was trained."""
        embedder = self.load("embedder")
        with self._lock, working_on([self._device.type]):
            vectors = embedder.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
        return torch.from_numpy(vectors)

    def entities(self, texts: Sequence[str]) -> list[set[str]]:
        """Find the words of each text that belong to a name."""
        model, tokenizer = self.load("ner")
        found = []
        for text, tags in zip(texts, self._run("ner", texts, lambda logits: logits.argmax(-1)), strict=True):
            with self._lock:
                encoded = tokenizer(text, truncation=True, max_length=_LONGEST)
            tagged = zip(encoded.word_ids(), tags.tolist(), strict=False)
            words = {word for word, tag in tagged if word is not None and model.config.id2label[tag] != "O"}
            found.append({text[slice(*encoded.word_to_chars(word))].casefold() for word in words})
        return found

    def doubt(self, questions: Sequence[str]) -> tuple[list[float], int]:
        """Return the scorer's probability of "False" against "True" for each question, and the tokens it read."""
        dialect = self.reader.dialect
        prompts = [dialect.unthinking_prompt(question) for question in questions]
        traces = [from_steps(p, [word], dialect.markers(p)) for p in prompts for word in ("True", "False")]
        logprobs, tokens = torch.full([len(traces)], torch.nan), 0
        for index, outcome in rescore(self.reader, traces):
            if isinstance(outcome, Evidence):
                logprobs[index] = outcome.tokens["logprob"].sum()
                tokens += sum(outcome.sections.values()) * (index % 2)
        return (logprobs[1::2] - logprobs[::2]).sigmoid().tolist(), tokens

    def relevant_steps(self, reasoning: Sequence[str], answer: Sequence[str]) -> tuple[list[set[int]] | None, int]:
        """Ask the judge which reasoning steps lead to each answer step.

        Return their indices, or None if a reply cannot be read, and the tokens that it took.
        """
        found: tuple[list[set[int]] | None, int] = self.load("judge").relevant_steps(reasoning, answer)
        return found

    def _judge(self) -> Any:
        from rfs_guardrail.research.baselines.judges import Judge, judge_of  # only a signal that is named needs one

        return judge_of(self.helpers.judge) if self.helpers.judge else Judge(self.reader)

    def _embedder(self) -> Any:
        require("baselines", "sentence_transformers")  # a signal may embed texts without having declared the need
        from sentence_transformers import SentenceTransformer  # slow to import

        with loading_errors(self.helpers.embedder):
            model: Any = SentenceTransformer(self.helpers.embedder, device="cpu").float()
        model.max_seq_length = _LONGEST
        return self._placed(model)

    @property
    def _device(self) -> torch.device:
        device: torch.device = self.reader.model.device
        return torch.device("cpu") if device.type == "meta" else device

    def _placed(self, model: Any) -> Any:
        with working_on([self._device.type]):
            return model.to(self._device).eval()

    def _pretrained(self, kind: str) -> tuple[Any, Any]:
        name = getattr(self.helpers, kind)
        with loading_errors(name):
            model = getattr(transformers, _CLASSES[kind]).from_pretrained(
                name, dtype="float32", trust_remote_code=False
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, padding_side="right")
        return self._placed(model), tokenizer

    @torch.inference_mode()
    def _run(self, kind: str, texts: Sequence[Any], read: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """Run a helper over texts, batching those of similar length. One that is too long keeps its start."""
        model, tokenizer = self.load(kind)
        found: dict[int, Tensor] = {}
        with self._lock:
            rows = [tokenizer(*([t] if isinstance(t, str) else t), truncation=True, max_length=_LONGEST) for t in texts]
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]["input_ids"]))
        while order:
            longest = len(rows[order[0]]["input_ids"])
            alike = [i for i in order[: _BATCH_TOKENS // longest] if len(rows[i]["input_ids"]) >= 0.8 * longest]
            batch = tokenizer.pad([rows[i] for i in alike], return_tensors="pt", verbose=False)
            with working_on([model.device.type]):
                found |= dict(zip(alike, read(model(**batch.to(model.device)).logits).cpu(), strict=True))
            order = order[len(alike) :]
        return [found[index] for index in range(len(rows))]

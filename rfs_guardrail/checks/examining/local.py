"""The examiner in this process. Questions that start alike share one pass, in which their opening is read once."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import date
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule, attend
from rfs_guardrail.capture.prefixes import PrefixCache
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.sequences import KeyValues, SequenceCapture, bytes_of
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.chat.prompt import from_rendered, shared_length
from rfs_guardrail.checks.examining.examiner import MOST_ANSWER_TOKENS, ExaminerReply, Question, Topic, log_odds_of
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.model.devices import device_types, to_host, working_on
from rfs_guardrail.model.memory import memory_watched
from rfs_guardrail.model.packed import dtype_name
from rfs_guardrail.settings import Sampling

_SLOT = "\ue001"
_LIKELIEST = 20  # tokens; as many as a server gives
_LEAST_NEW = 1 / 16  # of an opening; for less, keeping it beside the one that it goes on from is not worth the room
_DATE, _ONE_DAY = "%d %B %Y", "01 June 2025"  # SmolLM3's template has today's date, which would move its states
_BRIEFLY = Sampling(temperature=0, repetition_penalty=1, max_new_tokens=MOST_ANSWER_TOKENS, stop=("\n",))


class Depth(NamedTuple):
    """How far a topic's questions go through the model."""

    state: int | None = None
    """The entry of `hidden_states` that is kept at the deciding token."""
    token: bool = True
    """Whether the later layers run too, to give the token."""


class Branch(SequenceCapture):
    """The opening of some questions, or the rest of one of them."""

    def __init__(self, *, keeps: bool) -> None:
        super().__init__()
        self._keeps = keeps
        self.state: Tensor | None = None

    def attend(self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys, values = self._after_prefix(layer, keys, values)
        if self._keeps:
            self.kept[layer] = keys, values
        return attend(rule, queries, keys, values)

    def observe(self, layer: int, states: Tensor) -> None:
        self.state = states[-1].float()


class LocalExaminer:
    """Asks a reader's model. `depths` has the topics, by name, for which a probe reads its states."""

    def __init__(self, reader: Reader, depths: Mapping[str, Depth] | None = None) -> None:
        self.reader = reader
        self.depths = dict(depths or {})
        self._frames: dict[Topic, str] = {}
        room = reader.prefixes.limit // 2
        self._openings = PrefixCache(reader.model, room, reader.cache_bytes(1), len(reader.card.heads))

    @property
    def name(self) -> str:
        return self.reader.card.name

    @cached_property
    def identity(self) -> str:
        """A folder may be trained anew under its old name, so a few of the weights count too."""
        model, digest = self.reader.model, hashlib.sha256()
        with working_on(device_types(model)):
            for weights in list(model.parameters())[-8:]:
                if not weights.is_meta:
                    digest.update(weights.detach().flatten()[:256].float().cpu().numpy().tobytes())
        return f"{self.reader.card.model_dump_json()} {dtype_name(model)} {digest.hexdigest()}"

    def expect(self, questions: Sequence[Question]) -> None:
        """Do nothing, since one pass over all questions costs less than a pass for each."""

    def ask(self, questions: Sequence[Question]) -> list[ExaminerReply]:
        by_topic: dict[Topic, list[Question]] = defaultdict(list)
        for question in dict.fromkeys(questions):
            by_topic[question.topic].append(question)
        replies: dict[Question, ExaminerReply] = {}
        for topic, some in by_topic.items():
            try:
                found = self._decide(topic, some) if topic.yes_or_no else [self._write(one) for one in some]
            except (InputError, UnscorableError) as error:
                found = [ExaminerReply(failure=str(error))] * len(some)
            replies |= dict(zip(some, found, strict=True))
        return [replies[question] for question in questions]

    def prompt(self, question: Question) -> str:
        """Render a question. The template is applied once for each topic, since its examples make that slow."""
        topic = question.topic
        if topic not in self._frames:
            frame = self.reader.dialect.unthinking_prompt(topic.messages(_SLOT)).text
            self._frames[topic] = frame.replace(date.today().strftime(_DATE), _ONE_DAY)
        return self._frames[topic].replace(_SLOT, question.text)

    def new_branch(self) -> Branch:
        """Make the capture for the rest of one question."""
        return Branch(keeps=False)

    def _decide(self, topic: Topic, questions: Sequence[Question]) -> list[ExaminerReply]:
        reader, depth = self.reader, self.depths.get(topic.name, Depth())
        prompts = [self.prompt(question) for question in questions]
        sequences = reader.tokenizer(prompts, add_special_tokens=False, verbose=False)["input_ids"]
        longest = max(map(len, sequences))
        if excess := reader.excess(longest, 0):
            raise excess

        tap = Tap(reader.model, [] if depth.state is None else [depth.state], None if depth.token else depth.state)
        with closing(tap), working_on(tap.device_types), memory_watched(longest):
            if tap.packs:
                branches, finals, sizes = self._read_together(tap, depth, sequences)
            else:
                branches = [self.new_branch() for _ in sequences]
                finals = [tap.forward([feed])[0][-1] for feed in zip(branches, sequences, strict=True)]
                sizes = [len(sequence) for sequence in sequences]
            wanted = {}
            if depth.token:
                logits = tap.logits(torch.stack(finals)).float()
                wanted["chances"], wanted["ids"] = logits.log_softmax(-1).topk(min(_LIKELIEST, logits.shape[-1]))
            if depth.state is not None:
                wanted["states"] = torch.stack([branch.state for branch in branches if branch.state is not None])
            found = to_host(wanted)
        nothing = [None] * len(branches)
        log_odds = self._log_odds(found["chances"], found["ids"]) if depth.token else nothing
        states = nothing if depth.state is None else list(found["states"].numpy())
        return [
            ExaminerReply(odds, state, prompt_tokens=size, completion_tokens=1)
            for odds, state, size in zip(log_odds, states, sizes, strict=True)
        ]

    def _read_together(
        self, tap: Tap, depth: Depth, sequences: list[list[int]]
    ) -> tuple[list[Branch], list[Tensor], list[int]]:
        """Read what is new of the shared opening, and each question's rest. Return the tokens that each took, too."""
        first = sequences[0]
        shared = min(shared_length(first, sequence[:-1]) for sequence in sequences)
        kept, known = self._openings.find(first[:shared], None if depth.token else depth.state)

        feeds: list[tuple[Branch, list[int]]] = []
        if known < shared:
            opening = Branch(keeps=True)
            opening.inherit(kept, known)
            feeds.append((opening, first[known:shared]))
            kept = opening.kept
        branches = [self.new_branch() for _ in sequences]
        for branch, sequence in zip(branches, sequences, strict=True):
            branch.inherit(kept, shared)
            feeds.append((branch, sequence[shared:]))
        finals = [states[-1] for states in tap.forward(feeds)[-len(branches) :]]

        if shared - known > _LEAST_NEW * shared:
            self._keep(first[:shared], kept)
        sizes = [len(sequence) - shared for sequence in sequences]
        sizes[0] += shared - known
        return branches, finals, sizes

    def _keep(self, tokens: list[int], kept: KeyValues) -> None:
        """Keep as much of an opening as there is room for."""
        length = len(tokens) * self._openings.limit // bytes_of(kept)
        if length < len(tokens):
            kept = {n: (keys[:, :length].clone(), values[:, :length].clone()) for n, (keys, values) in kept.items()}
        self._openings.put(tokens[:length], kept)

    def _log_odds(self, values: Tensor, ids: Tensor) -> list[float | None]:
        found = []
        for row_ids, row_values in zip(ids.tolist(), values.tolist(), strict=True):
            tokens = [self.reader.dialect.decode([one]) for one in row_ids]
            found.append(log_odds_of(zip(tokens, row_values, strict=True)))
        return found

    def _write(self, question: Question) -> ExaminerReply:
        reader = self.reader
        completion = Completion(reader, from_rendered(self.prompt(question)), _BRIEFLY, lean=True)
        ids: list[int] = []
        least = 0.0
        with closing(decode(reader, [completion])) as steps:
            for _ in steps:
                if completion.written <= len(ids) or completion.ids[-1] in reader.end_ids:
                    break
                ids.append(completion.ids[-1])
                least = min(least, completion.last_logprob)
        text = reader.dialect.decode(ids).strip()
        return ExaminerReply(
            text=text, confidence=math.exp(least), prompt_tokens=completion.prompt_size, completion_tokens=len(ids)
        )

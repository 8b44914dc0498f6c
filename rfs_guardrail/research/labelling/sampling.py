"""Draws answers to questions into a file, keeping their evidence. After a kill, the same call goes on."""

import hashlib
import json
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.chat.codecs.openai import REASONING_KEYS
from rfs_guardrail.errors import InputError
from rfs_guardrail.files import check_version, held, is_torn, write_errors
from rfs_guardrail.records import json_text
from rfs_guardrail.records.columns import is_label
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.labelling.samplers import LocalSampler, Order, ServerSampler
from rfs_guardrail.settings import INSTRUCTION, Sampling
from rfs_guardrail.upstream.client import Upstream

FORMAT_VERSION = 1


def posed(question: Record, instruction: str = INSTRUCTION) -> Record:
    """Add a question's choices and the instruction to its text. Messages and rendered prompts are used as they are."""
    if question.prompt or question.messages or not question.question:
        return question
    choices = [f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, question.choices or (), strict=False)]
    return question.model_copy(update={"question": "\n".join(filter(None, [question.question, *choices, instruction]))})


class SampleRun:
    """Samples answers into a file. A line is written only after its evidence, so what is in the file is done."""

    def __init__(self, questions: Sequence[Record], path: Path, samples: int, instruction: str = INSTRUCTION) -> None:
        self.path = path
        if path.suffix.lower() in (".gz", ".csv", ".tsv"):
            raise InputError(f"Samples are added a line at a time, so {path} cannot be gzipped or a table. Use .jsonl.")
        self._wanted: dict[str, Record] = {}
        self._groups: dict[str, list[str]] = {}
        for question in questions:
            name = str(question.id if question.id is not None else question.question_key)
            ids = [f"{name}-s{index}" for index in range(question.samples or samples)]
            if ids[0] in self._wanted:
                raise InputError(f"The question {name!r} appears twice. Give each question its own id.")
            group = name if question.group is None else question.group
            self._wanted |= dict.fromkeys(ids, posed(question, instruction).model_copy(update={"group": group}))
            self._groups.setdefault(str(group), []).extend(ids)
        self.total = len(self._wanted)
        self.done = len(self._wanted.keys() & self._finished().keys())

    def includes(self, sample: Record) -> bool:
        return sample.id in self._wanted

    def run(self, source: Reader | Upstream, sampling: Sampling, width: int) -> Generator[str, None, None]:
        """Draw the missing samples, `width` at a time. Yield each one's id once it is safely stored."""
        with closing(self.rows(source, sampling, width, self._groups, EvidenceStore.beside(self.path))) as rows:
            for row in rows:
                yield row["id"]

    def rows(
        self, source: Reader | Upstream, sampling: Sampling, width: int, groups: Iterable[str], store: EvidenceStore
    ) -> Generator[dict[str, Any], None, None]:
        """Draw the missing samples of these groups, and yield each one's row. A group is taken only once it is due."""
        sampler = LocalSampler(source, store) if isinstance(source, Reader) else ServerSampler(source)
        with held(self.path) as file:
            origin, finished = self.check_origin(sampler.model, sampling), self._finished()
            file.append(b"")  # ends the last line, even if no sample is missing
            missing = (
                Order(name, self._wanted[name], _seed(name, sampling))
                for group in groups
                for name in self._groups[group]
                if name not in finished
            )
            with closing(sampler.draw(missing, sampling, width)) as samples:
                for name, written in samples:
                    row = self._question_keys(name) | written | origin
                    file.check_in_place()
                    file.append(json.dumps(row).encode() + b"\n")
                    file.check_in_place()
                    yield row

    def check_origin(self, model: str, sampling: Sampling) -> dict[str, Any]:
        """Refuse a file whose samples were made in another way. Return how they are made."""
        origin = {"model": model, "sampling": sampling.model_dump(exclude_defaults=True)}
        if other := next((found for found in self._finished().values() if found != origin), None):
            raise InputError(f"{self.path} was made with {json.dumps(other)}. Use those settings, or a new file.")
        return origin

    def _question_keys(self, name: str) -> dict[str, Any]:
        """What a sample keeps of its question's record: nothing that belongs to another answer."""
        stale = {*REASONING_KEYS, "steps", "correct", "first_error", "tool_calls", "samples", "labelled_by"}
        stale |= {"claws_class", "step_votes", "token_ids", "prompt_token_ids", "logprobs"}
        stale |= {key for key in self._wanted[name].model_extra or () if is_label(key)}
        kept = self._wanted[name].model_dump(exclude_none=True, exclude=stale)
        return kept | {"schema_version": FORMAT_VERSION, "id": name}

    def _finished(self) -> dict[str, dict[str, Any]]:
        """Return what each sample in the file was made with. A row that a kill cut short does not count."""
        if not self.path.is_file():
            return {}
        with write_errors(self.path), self.path.open("rb") as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip() and not is_torn(line))
            return dict(self._origin(number, line) for number, line in lines)

    def _origin(self, number: int, line: bytes) -> tuple[str, dict[str, Any]]:
        """Return a line's id and what it was made with, after checking that it is a sample of this run's question."""
        try:
            row = json_text.loads(line)
            origin, wanted = {"model": row["model"], "sampling": row["sampling"]}, self._wanted.get(row["id"])
        except (ValueError, KeyError, TypeError) as error:
            cause = f": {error}" if isinstance(error, json_text.TooDeepError) else ""
            raise InputError(f"Line {number} of {self.path} is not a sample{cause}. Choose a new file.") from None
        if wanted and (row.get("question"), row.get("messages")) != (wanted.question, wanted.messages):
            raise InputError(f"{row['id']} in {self.path} has another question or instruction. Use a new file.")
        check_version(self.path, "sample", row.get("schema_version"), FORMAT_VERSION)
        return row["id"], origin


def _seed(name: str, sampling: Sampling) -> int:
    return int.from_bytes(hashlib.sha256(f"{sampling.seed or 0}/{name}".encode()).digest()[:7])

"""Goes through the questions for `calibrate`, and gets each one's answers, evidence and labels in the time given."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.errors import InputError
from rfs_guardrail.files import revision_of
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import answer_text, plain_trace
from rfs_guardrail.research.baselines.judges import Judge
from rfs_guardrail.research.fitting.agreement import votes_among
from rfs_guardrail.research.fitting.calibration import KINDS
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.gathering import gather
from rfs_guardrail.research.fitting.replies import ReplyStore
from rfs_guardrail.research.fitting.targets import Target
from rfs_guardrail.research.fitting.twins import twin_of
from rfs_guardrail.research.labelling import judging
from rfs_guardrail.research.labelling.labels import by_gold, decimal_mark_of, labelled
from rfs_guardrail.research.labelling.samplers import ServerSampler
from rfs_guardrail.research.labelling.sampling import SampleRun
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.settings import Sampling
from rfs_guardrail.text.answers.matching import has_one_answer
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.names import same_model

_WINDOW = 8  # questions that are read together
_MOST_UNLABELLED = 8  # answers to one question
_ASKED = {"question", "messages", "prompt", "context", "tools", "template_arguments", "response_format", "sections"}


class Budget:
    """The time for new work. Going over what an earlier run has stored is free, so that every run gets further."""

    def __init__(self, minutes: float, store: EvidenceStore) -> None:
        self._seconds, self._store = 60 * minutes, store
        self._spent = 0.0
        self._since: float | None = None
        self._writes = 0

    def is_spent(self, share: float = 1.0) -> bool:
        return self._spent + self._running() > share * self._seconds

    @contextmanager
    def spending(self) -> Iterator[None]:
        self._since, self._writes = time.monotonic(), self._store.writes
        try:
            yield
        finally:
            self._spent += self._running()
            self._since = None

    def _running(self) -> float:
        if self._since is None or self._store.writes == self._writes:
            return 0.0
        return time.monotonic() - self._since


@dataclass
class AskedQuestion:
    """All that a file has on one question."""

    asked: Record
    answers: list[Record] = field(default_factory=list)
    """Empty for a bare question, whose samples are then its answers."""
    has_samples: bool = False
    """Whether its answers were drawn to be compared. A log's repeats may be from a cache or greedy decoding."""

    @property
    def key(self) -> str:
        return self.asked.question_key


def questions_in(records: Sequence[Record]) -> list[AskedQuestion]:
    """Group the records. Questions with a label come first, and the rest keep their order, as a log only grows."""
    questions: dict[str, AskedQuestion] = {}
    grouped = Counter(record.question_key for record in records if record.answered and record.group is not None)
    for record in records:
        is_retry = bool((record.model_extra or {}).get("retry"))  # it was written with feedback on another answer
        if record.cut_off or (is_retry and record.wrong is None):
            continue
        question = questions.setdefault(
            record.question_key, AskedQuestion(record, has_samples=grouped[record.question_key] > 1)
        )
        if record.answered and (record.wrong is not None or len(question.answers) < _MOST_UNLABELLED):
            question.answers.append(record)
    return sorted(questions.values(), key=lambda one: all(answer.wrong is None for answer in one.answers))


@dataclass(frozen=True)
class Drawing:
    """How answers are drawn: by the reader unless there is a server, and `samples` to each question."""

    path: Path
    server: Upstream | None
    sampling: Sampling
    samples: int
    width: int
    instruction: str = ""
    """Added to a bare question."""


class Collector:
    """Yields the labelled answers of one question after another. `thinker` is the examiner, if it may think."""

    def __init__(
        self,
        scorer: Scorer,
        store: EvidenceStore,
        budget: Budget,
        drawing: Drawing,
        thinker: Judge | None = None,
        *,
        guesses: bool = True,
    ) -> None:
        self._scorer, self._store, self._budget, self._drawing, self._guesses = scorer, store, budget, drawing, guesses
        self._replies = ReplyStore(store, scorer.examiners) if scorer.examiners.choose else None
        self._rulings = store.folder / "rulings.jsonl"
        self._panel = judging.Panel([thinker], self._rulings) if thinker else None
        self._drawn: dict[str, list[Record]] = defaultdict(list)
        self.unread = self.unlabelled = 0
        """How many answers could not be checked in full, and for how many there was nothing to go by."""

    def collect(self, questions: Sequence[AskedQuestion], share: float = 1.0) -> Iterator[list[Target]]:
        """Stop once this share of the budget is spent. The samples that are being written by then are still used."""
        orders = {question.key: order for question in questions if (order := self._order_for(question))}
        decimal_mark = decimal_mark_of([question.asked for question in questions])
        begun: set[str] = set()

        def keys() -> Iterator[str]:
            for question in questions:
                if self._budget.is_spent(share):
                    return
                if question.key in orders and _wants_samples(question):
                    begun.add(question.key)
                    yield question.key

        with closing(self._draw(list(orders.values()), keys())) as drawing:
            for start in range(0, len(questions), _WINDOW):
                window = questions[start : start + _WINDOW]
                if self._budget.is_spent(share):
                    window = [question for question in window if question.key in begun]
                with self._budget.spending():
                    window = [one for one in window if self._wait_for(one, orders.get(one.key), drawing)]
                    found = self._targets(window, decimal_mark) if window else {}
                yield from (found[question.key] for question in window)

    def _order_for(self, question: AskedQuestion) -> Record | None:
        """The question as it is put to the writer, with its number of samples. None if none can or need be drawn."""
        asked, samples = question.asked, self._drawing.samples
        if not question.answers:
            is_compared = self._guesses and not conversation_of(asked).sources  # a model repeats its misreading
            count = asked.samples or (samples if is_compared or asked.gold is not None else 1)
            return asked.model_copy(update={"samples": count, "group": question.key})
        if not self._guesses or samples < 2 or question.has_samples or not self._can_ask(asked):
            return None
        if all(answer.wrong is not None for answer in question.answers):
            return None
        fields = asked.model_dump(include=_ASKED, exclude_none=True)
        if asked.question and not (asked.messages or asked.prompt):  # so that it is put as it was, with no instruction
            fields["messages"] = [{"role": "user", "content": asked.question}]
        return Record.of(fields | {"id": question.key, "group": question.key, "samples": samples - 1})

    def _can_ask(self, record: Record) -> bool:
        """Only the model that wrote an answer can show by its samples whether it was guessing."""
        server = self._drawing.server
        if server and not (record.question or record.messages):
            return False
        writer = server.model if server else self._scorer.reader.card.name
        return not (record.model and writer) or same_model(str(record.model), str(writer))

    def _draw(self, orders: Sequence[Record], keys: Iterator[str]) -> Generator[None, None, None]:
        """Take in the samples of earlier runs, and then one more each time that this is advanced."""
        if not orders:
            return
        drawing = self._drawing
        run = SampleRun(orders, drawing.path, drawing.samples, drawing.instruction)
        source = drawing.server or self._scorer.reader
        writer = ServerSampler(drawing.server).model if drawing.server else self._scorer.reader.card.name
        run.check_origin(writer, drawing.sampling)
        for record in read_records(drawing.path) if run.done else ():
            if run.includes(record):
                self._drawn[record.question_key].append(record)
        yield
        with closing(run.rows(source, drawing.sampling, drawing.width, keys, self._store)) as rows:
            for row in rows:
                record = Record.of(row)
                self._drawn[record.question_key].append(record)
                self._store.writes += 1
                yield

    def _wait_for(self, question: AskedQuestion, order: Record | None, drawing: Iterator[None]) -> bool:
        """Draw until a question has its samples. False if the time was up before they were begun."""
        if order is None or not _wants_samples(question):
            return True
        while len(self._drawn[question.key]) < (order.samples or 1):
            if next(drawing, False) is False:
                return False
        return True

    def _targets(self, window: Sequence[AskedQuestion], decimal_mark: str | None) -> dict[str, list[Target]]:
        answers: list[Record] = []
        votes: dict[int, tuple[int, int]] = {}
        for question in window:
            drawn = sorted(self._drawn.pop(question.key, []), key=lambda record: str(record.id))
            own = question.answers or [_by_gold(record, question.asked, decimal_mark) for record in drawn]
            answers += own
            if question.has_samples or not question.answers:
                votes |= _votes(own, own)
            else:
                for answer in own:
                    votes |= _votes([answer], [answer, *drawn])

        examples = self._examples(answers)
        self.unread += len(answers) - len(examples)
        targets, undecided = [], []
        for example in examples:
            if target := self._without_asking(example, votes.get(id(example.record), (0, 0))):
                targets.append(target)
            elif example.measured.kind in KINDS:
                undecided.append(example)
        targets += self._by_the_examiner(undecided)

        sound = [one.example.record for one in targets if one.measured.review.grounding and not one.wrong]
        twins = list(filter(None, map(twin_of, sound))) if self._guesses else []
        targets += [Target(example, 1.0, "twin") for example in self._examples(twins)]
        found: dict[str, list[Target]] = {question.key: [] for question in window}
        for target in targets:
            found[target.example.group].append(target)
        return found

    def _examples(self, records: Sequence[Record]) -> list[Example]:
        return list(filter(None, gather(self._scorer.measurer, records, self._store, replies=self._replies)))

    def _without_asking(self, example: Example, votes: tuple[int, int]) -> Target | None:
        measured = example.measured
        if example.wrong is not None:
            return Target(example, float(example.wrong), "given")
        if not self._guesses:
            return Target(example, 0.0, "traffic")
        if measured.findings or measured.review.settled:
            return Target(example, float(bool(measured.findings)), "checks")
        agreeing, differing = votes
        if measured.is_comparable and (agreeing or differing):
            return Target(example, differing / (agreeing + differing), "samples")
        return None

    def _by_the_examiner(self, examples: Sequence[Example]) -> list[Target]:
        """Have the examiner think about each. A grounded answer without a ruling can still be set beside its twin."""
        labels: list[bool | None] = [None] * len(examples)
        if self._panel and examples:
            self._store.create()
            before = revision_of(self._rulings)
            requests = [judging.correctness_requests(example.record) for example in examples]
            replies = iter(self._panel.ask([one for some in requests for one in some], False, lambda items, *_: items))
            labels = [judging.correctness([reply for _ in some for reply in next(replies)]) for some in requests]
            self._store.writes += revision_of(self._rulings) != before
        targets = []
        for example, is_right in zip(examples, labels, strict=True):
            if is_right is not None:
                targets.append(Target(example, float(not is_right), "examiner"))
            elif example.measured.review.grounding:
                targets.append(Target(example, 0.0, "traffic"))
            else:
                self.unlabelled += 1
        return targets


def _wants_samples(question: AskedQuestion) -> bool:
    """Whether it has no answer yet, or one that comes to a name or a number from memory or by working it out."""
    if not question.answers:
        return True
    record = question.asked
    try:
        trace = plain_trace(record)
        if trace.flaw or survey(record, trace).exchange().kind not in ("recall", "reasoning"):
            return False
    except InputError:
        return False
    return has_one_answer(trace.text("answer"), record.choices, record.question_text)


def _by_gold(sample: Record, asked: Record, decimal_mark: str | None) -> Record:
    """The question says whether there is gold to go by, since a sample may be from a run that was given some."""
    sample = sample.model_copy(update={"gold": asked.gold})
    return labelled(sample, by_gold(sample, decimal_mark), "gold")


def _votes(answers: Sequence[Record], samples: Sequence[Record]) -> dict[int, tuple[int, int]]:
    """For each sample, by its `id()`: how many of the others agree, and how many differ. Labelled answers need none."""
    if all(answer.wrong is not None for answer in answers):
        return {}
    whole = [(sample, text) for sample in samples if (text := answer_text(sample))]
    if len(whole) < 2:
        return {}
    found = votes_among([text for _, text in whole], answers[0], others=_MOST_UNLABELLED)
    return {id(sample): votes for (sample, _), votes in zip(whole, found, strict=True)}

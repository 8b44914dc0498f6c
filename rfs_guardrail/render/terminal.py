"""Verdicts in a terminal. Everything that colour says is also said in words or brackets."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rfs_guardrail.errors import BlockedError, InputError
from rfs_guardrail.render.changes import changes
from rfs_guardrail.render.findings import Cited, cited, doubts, essential, unchecked_claims
from rfs_guardrail.render.marks import Marked
from rfs_guardrail.render.scores import scores
from rfs_guardrail.render.text import inert, shortened
from rfs_guardrail.render.wording import (
    FOR_THE_OPERATOR,
    Headline,
    examiner_line,
    headline,
    lacks_evidence,
    trimmed_headline,
    withheld_headline,
)
from rfs_guardrail.verdict import Attempt, Chunk, Progress, Result, StepVerdict, Verdict

_COLOURS = {
    "checked": "green",
    "unsure": "yellow",
    "trimmed": "yellow",
    "doubted": "red",
    "unchecked": "magenta",
    "withheld": "red",
}
_DOUBTED = "bold red underline"
_CHANGES = {"kept": ("{}", ""), "removed": ("[-{}-]", "red"), "added": ("{{+{}+}}", "green")}
_LIVE_LINES = 12
_LONGEST_BAR = 60  # words
_FOLDED_LENGTH = 500


class Reporter:
    """Prints results and verdicts. With `full`, long reasoning is not folded, and the raw scores follow."""

    def __init__(self, console: Console | None = None, *, full: bool = False) -> None:
        self._console = console or Console()
        self._full = full

    def show(self, outcome: Result | Verdict) -> None:
        if isinstance(outcome, Verdict):
            self._print(self._verdict(outcome))
            return
        if outcome.fallback:
            stand_in = _section("Fallback, which is not checked", [Text(inert(outcome.answer))])
            self._print([*withheld_lines(outcome), *stand_in])
            return
        if outcome.trimmed:
            self._print([*withheld_lines(outcome), *_section("Answer", [Text(inert(outcome.answer))])])
            return
        self._print(self._verdict(outcome.verdict))
        if len(outcome.attempts) > 1:
            self._print(_section("Attempts", _attempts(outcome)))

    def follow(self, events: Iterable[Chunk | Progress | Attempt | Result]) -> Result:
        """Show a Guard's stream as it is written, then its result. Of a blocked answer, it shows only why."""
        try:
            result = watch(events, self._console)
        except BlockedError as error:
            self._print(withheld_lines(error.result))
            raise
        self.show(result)
        return result

    def _print(self, parts: Iterable[RenderableType]) -> None:
        for line in self._console.render_lines(Group(*parts), pad=False):
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            self._console.print(text, soft_wrap=True)

    def _verdict(self, verdict: Verdict) -> Iterator[RenderableType]:
        head, quoted = headline(verdict), cited(verdict)
        yield Text.assemble(_badge(head), " ", inert(head.sentence))
        if head.figures:
            yield Text(inert(head.figures), "dim")
        if head.examiner:
            yield Text(inert(head.examiner), "dim")
        shown = set(range(len(verdict.steps))) if self._full else essential(verdict)
        for phase, steps in groupby(enumerate(verdict.steps), key=lambda item: item[1].phase):
            table = Table.grid(padding=(0, 2))
            table.add_column(justify="right", no_wrap=True, style="dim")
            table.add_column(overflow="fold")
            for visible, group in groupby(steps, key=lambda item: item[0] in shown):
                run = list(group)
                if not visible:
                    table.add_row("", Text(f"({len(run)} step{'s' * (len(run) > 1)} folded)", "dim italic"))
                for index, step in run if visible else ():
                    table.add_row(str(index + 1), self._step(step, verdict, quoted))
            yield from _section(phase.capitalize(), [table])
        yield from _section("Doubted words", self._doubts(verdict))
        yield from _section("Not checked", (Text(inert(claim)) for claim in unchecked_claims(verdict)))
        yield from _section(FOR_THE_OPERATOR, [Text(inert(head.remedy))] if head.remedy else [])
        passages = dict.fromkeys(one.passage for one in quoted)
        yield from _section("Sources", (Text(inert(f"Passage {one.number}: {one.text}")) for one in passages))
        raw = scores(verdict) if self._full else []
        yield from _section("Scores", (Text.assemble(inert(f"{s.name}: {s.value}. "), (s.meaning, "dim")) for s in raw))

    def _step(self, step: StepVerdict, verdict: Verdict, quoted: Sequence[Cited]) -> Text:
        marked = Marked.of([step], verdict)
        if not (self._full or step.phase == "answer" or step.flagged) and len(step.text) > _FOLDED_LENGTH:
            return Text(inert(shortened(step.text, _FOLDED_LENGTH)))
        text = Text.assemble(("(doubted) " * (step.flagged and not marked.doubts), "bold red"))
        for piece in marked.pieces():
            text += Text(inert(piece.text)) if piece.doubt is None else self._doubted(piece.text)
            text.append("".join(f" [passage {quoted[key].passage.number}]" for key in piece.cites), "cyan")
        return text

    def _doubts(self, verdict: Verdict) -> Iterator[RenderableType]:
        for doubt in doubts(verdict):
            yield Text.assemble(self._doubted(doubt.words), inert(f" {doubt.reason}. {doubt.trail}"))
            if passage := doubt.passage:
                yield Padding.indent(Text(inert(f"Closest is passage {passage.number}: {passage.text}")), 2)

    def _doubted(self, words: str) -> Text:
        """Underline doubted words, or put them in brackets where there is no styling."""
        return Text.assemble((inert(words if self._console.color_system else f"[[{words}]]"), _DOUBTED))


def status_line(verdict: Verdict, label: str | None = None) -> Text:
    """Put a verdict on one line, which never quotes the answer."""
    name = label if label is not None else "" if verdict.id is None else f"{verdict.id}: "
    head = headline(verdict)
    if lacks_evidence(verdict):
        summary = head.sentence
    elif verdict.status == "unscored" and verdict.reason:
        summary = verdict.summary
    else:
        summary = head.figures or verdict.status
    return Text.assemble(inert(name), _badge(head), " ", inert(summary))


def withheld_lines(result: Result) -> Iterator[Text]:
    """Say why a result was blocked or trimmed, and how each attempt fared, without any of their words."""
    head = trimmed_headline(result.verdict) if result.trimmed else withheld_headline(result.verdict)
    yield Text.assemble(_badge(head), " ", inert(head.sentence))
    if examiner := examiner_line(result.verdict):
        yield Text(inert(examiner), "dim")
    for number, attempt in enumerate(result.attempts, 1):
        yield status_line(attempt.verdict, f"Attempt {number}: ")


def watch(events: Iterable[Chunk | Progress | Attempt | Result], console: Console) -> Result:
    """Show the last lines of a stream while it lasts, on terminals only, and leave nothing behind."""
    tail, held, number, phase = Text(), Text(), 1, "reading the prompt"

    def view() -> RenderableType:
        lines = (tail + held).wrap(console, console.width)[-max(min(_LIVE_LINES, console.height - 3), 1) :]
        return Group(Text(f"Attempt {number}: {phase}", "bold"), *lines)

    live = Live(console=console, get_renderable=view, transient=True, redirect_stdout=False, redirect_stderr=False)
    try:
        if console.is_terminal and not console.is_dumb_terminal:
            live.start(refresh=True)
        for event in events:
            if isinstance(event, Result):
                return event
            if isinstance(event, Attempt):
                tail, number, phase = Text(), number + 1, "reading the prompt"
            elif isinstance(event, Progress):
                phase, held = "answering; each sentence shows once it is cleared", Text()
                if event.state == "struck":
                    tail += _bar("struck out", event.words, "red strike")
                elif event.words:
                    held = _bar("held", event.words, "dim")
            else:
                phase = "thinking" if event.phase == "reasoning" else "answering"
                grown = tail + Text(inert(event.text), "dim" if event.phase == "reasoning" else "")
                tail = grown[-2_000:] if len(grown) > 4_000 else grown
    finally:
        live.stop()
    raise InputError("The stream ended without a result. Pass the whole of `Guard.stream(...)`.")


def _bar(label: str, words: int, style: str) -> Text:
    """Stand in for words that are not shown."""
    return Text.assemble(f" [{label}]", (" \u2591\u2591\u2591" * min(words, _LONGEST_BAR), style))


def _badge(head: Headline) -> tuple[str, str]:
    return f"{head.label.upper()}:", f"bold {_COLOURS.get(head.state, '')}"


def _section(title: str, parts: Iterable[RenderableType]) -> list[RenderableType]:
    body = list(parts)
    return [Text(), Text(title, "bold"), Padding.indent(Group(*body), 2)] if body else []


def _attempts(result: Result) -> Iterator[RenderableType]:
    for index, attempt in enumerate(result.attempts):
        line = status_line(attempt.verdict, f"Attempt {index + 1}: ")
        yield line + Text(" (best)", "bold") if index == result.chosen else line
        if index:
            changed = Text("Changed: ")
            for kind, text in changes(result.attempts[index - 1].answer, attempt.answer):
                changed.append(_CHANGES[kind][0].format(inert(text)), _CHANGES[kind][1])
            same = attempt.answer == result.attempts[index - 1].answer
            yield Padding.indent(Text("The same answer again.", "dim") if same else changed, 2)

"""An audit log's summary, as tables for a terminal and as a page with no scripts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from rfs_guardrail.records.advice import FEWEST_TIMES, Decision, Kept, KindAdvice, Rate, scale_of
from rfs_guardrail.records.log_summary import Flags, LogSummary, Shown
from rfs_guardrail.render.html import escape, to_html
from rfs_guardrail.render.text import inert, shortened
from rfs_guardrail.render.wording import headline, lacks_evidence

_STATUSES = ("passed", "flagged", "unscored")
_MEASURES = {
    "withheld": "Answers withheld",
    "wrong_caught": "Wrong ones caught",
    "right_stopped": "Right ones stopped",
    "late": "Answers late",
}
_BAR = 10  # characters
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>rfs-guard report</title>
<style>
:root { color-scheme: light dark }
body { font: 1rem/1.5 sans-serif; max-width: 46em; margin: 1em auto; padding: 0 .75em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 1.6em 0 .3em }
p { margin: .4em 0 }
table { border-collapse: collapse; width: 100%; font-size: min(.875em, 3.6vw); font-variant-numeric: tabular-nums }
th, td { padding: .3em 0 .3em .5em; text-align: right; vertical-align: top; border-bottom: 1px solid #8c959f66 }
tr > :first-child, .prose td, .prose th { text-align: left }
tr > :first-child { padding-left: 0 }
th, .figures td { overflow-wrap: normal }
.figures td:first-child { overflow-wrap: anywhere; min-width: 6em }
.prose tr > :not(:last-child) { min-width: 6.5em }
pre { white-space: pre-wrap; background: #8c959f22; padding: .75em }
svg { display: block; width: 100%; max-width: 24em; font-size: 11px; fill: currentColor }
.answer { border-top: 1px solid #8c959f66; padding: .5em 0 }
.answer > summary { cursor: pointer }
</style>
<h1>rfs-guard report</h1>
"""


@dataclass(frozen=True)
class _Topic:
    """A heading with what stands under it, in either display."""

    title: str
    sentences: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    is_prose: bool = False
    """Whether the table holds words and not figures."""
    curve: Sequence[Flags] = ()
    answers: Sequence[Shown] = ()
    config: str = ""


def as_tables(summary: LogSummary) -> RenderableType:
    parts: list[RenderableType] = [Text(inert(_overview(summary)))]
    for topic in (*_findings(summary), *_conclusion(summary)):
        parts += [Text(), Text(inert(topic.title), "bold")]
        parts += [Text(inert(sentence)) for sentence in topic.sentences]
        if topic.curve:
            parts.append(_table(topic.header, _with_bars(topic.rows, topic.curve), is_prose=False))
        elif topic.rows:
            parts.append(_table(topic.header, topic.rows, is_prose=topic.is_prose))
        if topic.answers:
            rows = [_answer_row(one) for one in topic.answers]
            parts.append(_table(("Risk", "Question", "Answer", "Why"), rows, is_prose=True))
        if topic.config:
            parts += [Text(), Text(topic.config.rstrip())]
    return Group(*parts)


def as_html(summary: LogSummary) -> str:
    parts = [_PAGE, f'<p>{escape(_overview(summary))} <a href="#end">Go to the conclusion.</a></p>']
    parts += map(_html_of, _findings(summary))
    parts += ['<section id="end">', *map(_html_of, _conclusion(summary)), "</section>"]
    return "\n".join(parts)


def _overview(summary: LogSummary) -> str:
    period = f", from {summary.first} to {summary.last}" if summary.first else ""
    sentences = [f"{summary.answers:,} answer{'s' * (summary.answers != 1)}{period}."]
    if summary.sample_rate < 1:
        sentences.append(f"They are a sample of {100 * summary.sample_rate:g}% of the requests.")
    left_out = {
        "dropped by shadow mode": summary.dropped,
        "later attempts": summary.retries,
        "unreadable lines": summary.unreadable,
    }
    if rest := "; ".join(f"{name}: {count:,}" for name, count in left_out.items() if count):
        sentences.append(f"Not counted: {rest}.")
    if summary.labelled_by:
        givers = ", ".join(f"{count:,} by {name}" for name, count in summary.labelled_by.most_common())
        sentences.append(f"Labels: {summary.right:,} right and {summary.wrong:,} wrong ({givers}).")
    return " ".join(sentences)


def _findings(summary: LogSummary) -> Iterator[_Topic]:
    if summary.answers:
        yield _kinds(summary)
    if summary.reasons:
        yield _counted("Why answers were flagged", ("Reason", "Answers"), summary.reasons, summary.answers)
    yield _unchecked(summary)
    if summary.missing_evidence:
        yield _counted("Evidence that was missing", ("Kind", "Answers"), summary.missing_evidence, summary.answers)
    if summary.outcomes:
        yield _counted("Outcomes", ("Outcome", "Requests"), summary.outcomes, summary.requests)
    if summary.failures:
        yield _counted("Failed requests", ("Cause", "Requests"), summary.failures, summary.requests)
    if times := summary.times:
        seconds = [f"{value:.2f}" for value in (times.median, times.p90, times.p99, times.slowest)]
        yield _Topic("Seconds of scoring", header=("Median", "90% within", "99% within", "Slowest"), rows=[seconds])
    for scale, shown in groupby(summary.worst, key=lambda one: scale_of(one.verdict)):
        yield _Topic(f"The riskiest answers, by {scale}" if scale else "Found by exact checks", answers=list(shown))
    if summary.missed:
        count = f"{summary.missed_in_all:,} of the {summary.wrong:,} that are labelled wrong."
        yield _Topic("Wrong answers that were not flagged", [count], answers=summary.missed)
    for _, rows in groupby(summary.thresholds, key=lambda flags: (flags.kind, flags.scale)):
        yield _thresholds(list(rows))
    if summary.to_label:
        advice = "`rfs-guard serve --review` shows them in this order. `rfs-guard label LOG --judge URL` labels all."
        cells = [(f"{one.kind}, {one.status}", one.id, _ending(one.question)) for one in summary.to_label]
        yield _Topic("Label these first", [advice], ("Verdict", "Id", "Question"), cells, is_prose=True)


def _kinds(summary: LogSummary) -> _Topic:
    kinds = sorted(summary.kinds.items(), key=lambda item: -item[1].total())
    kinds.append(("all", sum(summary.kinds.values(), Counter())))
    rows = [
        (kind, f"{counts.total():,}", *(_share(counts[status], counts.total()) for status in _STATUSES))
        for kind, counts in kinds
    ]
    return _Topic("Kinds", header=("Kind", "Total", *map(str.capitalize, _STATUSES)), rows=rows)


def _counted(title: str, header: tuple[str, str], counts: Counter[str], total: int) -> _Topic:
    return _Topic(title, header=header, rows=[(key, _share(count, total)) for key, count in counts.most_common()])


def _unchecked(summary: LogSummary) -> _Topic:
    sentences = [f"Unscored answers: {_share(summary.causes.total(), summary.answers)}."]
    if claims := summary.claims.total() - summary.claims["no_claim"]:
        sentences.append(f"Unchecked claims: {_share(summary.claims['unchecked'], claims)} of {claims:,}.")
    examiners = ", ".join(f"{count:,} by {name}" for name, count in summary.examiners.most_common())
    sentences.append(f"Examined answers: {examiners or 'none; `rfs-guard doctor` says why'}.")
    rows = [
        (cause, _share(count, summary.answers), shortened(summary.remedies.get(cause, "")))
        for cause, count in summary.causes.most_common()
    ]
    return _Topic("What was left unchecked", sentences, ("Cause", "Answers", "For example"), rows, is_prose=True)


def _thresholds(rows: Sequence[Flags]) -> _Topic:
    title = f"What block would stop of {rows[0].answers:,} {rows[0].kind} answers, by {rows[0].scale}"
    header = ("Threshold", *(_MEASURES[name] for name in ("withheld", "wrong_caught", "right_stopped")))
    cells = [
        (f"{flags.threshold:.2f}", *map(_percent, (flags.withheld, flags.wrong_caught, flags.right_stopped)))
        for flags in rows
    ]
    if rows[0].wrong_caught is None or rows[0].right_stopped is None:
        return _Topic(title, header=header[:2], rows=[row[:2] for row in cells])
    return _Topic(title, header=header, rows=cells, curve=rows)


def _conclusion(summary: LogSummary) -> Iterator[_Topic]:
    if summary.kept is not None:
        yield _kept(summary.kept, summary.cautions)
    if decision := summary.decision:
        for kind, advice in decision.kinds.items():
            yield _advice(kind, advice)
        yield _deadline(decision)
        yield _decision(decision, summary.cautions)


def _advice(kind: str, advice: KindAdvice) -> _Topic:
    title, sentences = f"Advice for {kind} answers: {advice.policy}", [advice.why]
    if not advice.promise:
        return _Topic(title, sentences)
    if advice.policy == "block":
        title += f" above {advice.threshold}"
    scale = f", which is a {advice.scale}" if advice.scale else ""
    sentences.append(f"Of further answers like these, expect this from block at {advice.threshold}{scale}:")
    return _Topic(title, sentences, ("", "Share", "95% interval"), [_promised(*pair) for pair in advice.promise])


def _deadline(decision: Decision) -> _Topic:
    if decision.deadline is None:
        why = f"That needs the times of {FEWEST_TIMES} answers, logged with no deadline in force. Use shadow mode."
        return _Topic("Advice on the deadline: none yet", [why])
    caution = (
        "This holds at the load that was logged. Shadow mode scores one answer at a time, but under a policy that "
        "withholds, answers that end together wait for each other."
    )
    title = f"Advice on the deadline: {decision.deadline:g} seconds"
    return _Topic(title, [caution], ("", "Share", "95% interval"), [_promised("late", decision.late)])


def _promised(measure: str, rate: Rate | None) -> tuple[str, str, str]:
    if rate is None:
        return _MEASURES[measure], "-", "too few labels"
    return _MEASURES[measure], _percent(rate.value), _interval(rate)


def _decision(decision: Decision, cautions: Sequence[str]) -> _Topic:
    if not decision.withheld:
        why = "There is no kind of answer for which this log supports blocking. The advice above says what is missing."
        return _Topic("Decision: do not enforce yet", [why])
    unscored = "Such an answer is withheld if it is flagged or unscored. So is any that is late or cannot be read."
    if decision.on_unscored == "flag":
        unscored = (
            "Such an answer is withheld if it is flagged. If it is unscored or late, it goes out with a note. "
            "--on-unscored block shows what withholding those would cost."
        )
    sentences = [
        f"{unscored} Answers of other kinds are only flagged.",
        f"Expect {_with_interval(decision.withheld)} of all answers to be withheld, not counting late ones.",
        *cautions,
        "--save-config FILE writes these settings for `rfs-guard serve --config FILE`:",
    ]
    return _Topic(f"Decision: block {' and '.join(decision.blocked_kinds)} answers", sentences, config=decision.config)


def _kept(promises: Sequence[Kept], cautions: Sequence[str]) -> _Topic:
    rows = []
    for one in promises:
        name = f"{_MEASURES[one.measure]}, {one.kind}" if one.kind else _MEASURES[one.measure]
        if one.measured is None:
            rows.append((name, _with_interval(one.promised), "-", "too few to tell"))
        else:
            finding = "agrees" if one.agrees else "better"
            if one.is_broken:
                finding = "differs"
            rows.append((name, _with_interval(one.promised), _with_interval(one.measured), finding))
    findings = {one.agrees for one in promises}
    title = "Decision: the promise holds"
    if cautions:
        title = "Decision: the server did not have the advised settings"
    elif any(one.is_broken for one in promises):
        title = "Decision: this log differs from the promise"
    elif any(one.measure == "withheld" and not one.measured for one in promises):
        title = "Decision: this log lacks a kind of answer that the promise is about"
    elif None in findings:
        title += " so far; label this log to check the rest"
    sentences = ["Two shares agree if chance can explain their difference. The 95% intervals are in brackets."]
    return _Topic(title, [*sentences, *cautions], ("", "Promised", "Measured", ""), rows)


def _answer_row(one: Shown) -> tuple[str, ...]:
    answer = " ".join(step.text for step in one.verdict.steps if step.phase == "answer")
    why = shortened(headline(one.verdict).sentence, 160)
    return _risk(one), _ending(one.question) or one.id, shortened(answer, 160), why


def _risk(one: Shown) -> str:
    verdict = one.verdict
    if verdict.is_exact:
        return "exact"
    if verdict.risk is None:
        return verdict.status
    risk = f"{verdict.risk:.0%}" if verdict.calibrated else f"score {verdict.risk:.2f}"
    return f"{risk}, unscored" if lacks_evidence(verdict) else risk


def _ending(question: str, limit: int = 120) -> str:
    """Shorten a question from its start, where any passages stand."""
    line = " ".join(question.split())
    return line if len(line) <= limit else f"\u2026{line[-limit:]}"


def _share(count: int, total: int) -> str:
    return f"{count:,} ({_percent(count / total)})" if total else "-"


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"


def _interval(rate: Rate) -> str:
    return f"{_percent(rate.low)} to {_percent(rate.high)}"


def _with_interval(rate: Rate) -> str:
    return f"{_percent(rate.value)} ({_interval(rate)})"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], *, is_prose: bool) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index and not is_prose else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    return table


def _with_bars(rows: Sequence[Sequence[str]], curve: Sequence[Flags]) -> list[Sequence[str]]:
    def bar(share: float | None) -> str:
        return ("#" * round(_BAR * (share or 0))).ljust(_BAR, ".")

    return [
        (threshold, withheld, f"{caught} {bar(flags.wrong_caught)}", f"{stopped} {bar(flags.right_stopped)}")
        for (threshold, withheld, caught, stopped), flags in zip(rows, curve, strict=True)
    ]


def _html_of(topic: _Topic) -> str:
    parts = [f"<h2>{escape(topic.title)}</h2>", *(f"<p>{escape(sentence)}</p>" for sentence in topic.sentences)]
    if topic.curve:
        parts.append(_chart(topic.curve))
    if topic.rows:
        lines = [_cells("th", topic.header), *(_cells("td", row) for row in topic.rows)]
        parts.append(f'<table class="{"prose" if topic.is_prose else "figures"}">{"".join(lines)}</table>')
    for one in topic.answers:
        title = f'<strong>{_risk(one)}</strong> <span dir="auto">{escape(_ending(one.question) or one.id)}</span>'
        body = f"<p><small>{escape(one.id)}</small></p>{to_html(one.verdict)}"
        parts.append(f'<details class="answer"><summary>{title}</summary>{body}</details>')
    if topic.config:
        parts.append(f"<pre>{escape(topic.config)}</pre>")
    return "".join(parts)


def _cells(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _chart(curve: Sequence[Flags]) -> str:
    """Draw the wrong answers that are caught against the right ones that are stopped, in a square of 200 units."""
    parts = ['<path d="M0 0V200H200" fill="none" stroke="currentColor"/>']
    parts.append('<path d="M0 200L200 0" stroke="#8c959f" stroke-dasharray="3 4"/>')  # what chance would give
    for percent in (0, 50, 100):
        parts.append(f'<text x="{2 * percent}" y="214" text-anchor="middle">{percent}%</text>')
        parts.append(f'<text x="-5" y="{204 - 2 * percent}" text-anchor="end">{percent}%</text>')
    parts.append(f'<text x="100" y="230" text-anchor="middle">{_MEASURES["right_stopped"]}</text>')
    parts.append(
        f'<text transform="rotate(-90)" x="-100" y="-36" text-anchor="middle">{_MEASURES["wrong_caught"]}</text>'
    )

    points = [(round(200 * (one.right_stopped or 0)), round(200 - 200 * (one.wrong_caught or 0))) for one in curve]
    line = " ".join(f"{x},{y}" for x, y in points)
    parts.append(f'<polyline points="{line}" fill="none" stroke="#2f81f7" stroke-width="2"/>')
    named: list[tuple[int, int]] = []
    for (x, y), flags in zip(points, curve, strict=True):
        parts.append(f'<circle cx="{x}" cy="{y}" r="3" fill="#2f81f7"/>')
        if all(abs(x - other_x) > 26 or abs(y - other_y) > 12 for other_x, other_y in named):
            named.append((x, y))
            parts.append(f'<text x="{x + 5}" y="{min(y + 12, 196)}">{flags.threshold:g}</text>')
    name = "Wrong answers caught against right ones stopped. The table below has the figures."
    return f'<svg viewBox="-50 -10 285 246" role="img" aria-label="{name}">{"".join(parts)}</svg>'

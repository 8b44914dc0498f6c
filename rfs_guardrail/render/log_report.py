"""An audit log's summary, as tables for a terminal and as a page with no scripts."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from rfs_guardrail.records.log_summary import LogSummary, Worst
from rfs_guardrail.render.html import escape, to_html
from rfs_guardrail.render.text import inert, shortened
from rfs_guardrail.render.wording import headline, lacks_evidence

_STATUSES = ("passed", "flagged", "unscored")
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>rfs-guard report</title>
<style>
:root { color-scheme: light dark }
body { font: 1rem/1.5 sans-serif; max-width: 52em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; text-align: right; border-bottom: 1px solid #8c959f66; overflow-wrap: normal }
tr > :first-child { text-align: left; padding-left: 0 }
article { border-top: 1px solid #8c959f66; padding: 1em 0 }
</style>
<h1>rfs-guard report</h1>
"""


class _Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def as_tables(summary: LogSummary) -> RenderableType:
    parts: list[RenderableType] = [Text(inert(_overview(summary)))]
    riskiest = _Table("The riskiest answers", ("Risk", "Question", "Answer", "Why"), list(map(_row, summary.worst)))
    for found in filter(lambda found: found.rows, (*_tables(summary), riskiest)):
        table = Table(box=None, pad_edge=False)
        for index, name in enumerate(found.header):
            table.add_column(name, justify="right" if index and found is not riskiest else "left", overflow="fold")
        for row in found.rows:
            table.add_row(*(Text(inert(cell)) for cell in row))
        parts += [Text(), Text(found.title, "bold"), table]
    return Group(*parts)


def as_html(summary: LogSummary) -> str:
    parts = [_PAGE, f"<p>{escape(_overview(summary))}</p>"]
    for title, header, rows in filter(lambda found: found.rows, _tables(summary)):
        lines = [_cells("th", header), *(_cells("td", row) for row in rows)]
        parts.append(f"<h2>{title}</h2><table>{''.join(lines)}</table>")
    parts += ["<h2>The riskiest answers</h2>"] if summary.worst else []
    for one in summary.worst:
        question = f'<p dir="auto"><strong>{escape(shortened(one.question, 1_000))}</strong></p>'
        parts.append(f"<article><small>{escape(one.id)}</small>{question}{to_html(one.verdict)}</article>")
    return "\n".join(parts)


def _overview(summary: LogSummary) -> str:
    period = f", from {summary.first} to {summary.last}" if summary.first else ""
    left_out = {
        "dropped by shadow mode": summary.dropped,
        "later attempts": summary.retries,
        "unreadable lines": summary.unreadable,
    }
    rest = "; ".join(f"{name}: {count:,}" for name, count in left_out.items() if count)
    return f"{summary.answers:,} answer{'s' * (summary.answers != 1)}{period}." + (
        f" Not counted: {rest}." * bool(rest)
    )


def _tables(summary: LogSummary) -> Iterator[_Table]:
    kinds = sorted(summary.kinds.items(), key=lambda item: -item[1].total())
    rows: list[tuple[str, ...]] = [
        (kind, f"{counts.total():,}", *(_share(counts[status], counts.total()) for status in _STATUSES))
        for kind, counts in kinds
    ]
    yield _Table("Kinds", ("Kind", "Answers", *map(str.capitalize, _STATUSES)), rows)
    for title, name, counts in (("Why unscored", "Cause", summary.causes), ("Outcomes", "Outcome", summary.outcomes)):
        yield _Table(title, (name, "Answers"), [(key, _share(n, summary.answers)) for key, n in counts.most_common()])
    columns = 4 if summary.wrong or summary.right else 2
    rows = [
        (
            f"{flags.threshold:g}",
            _share(flags.flagged, summary.scored),
            _share(flags.wrong, summary.wrong),
            _share(flags.right, summary.right),
        )[:columns]
        for flags in (summary.thresholds if summary.scored else ())
    ]
    header = ("Threshold", "Flagged", "Wrong ones caught", "Right ones flagged")[:columns]
    yield _Table(f"Flags by threshold, of {summary.scored:,} with a risk", header, rows)


def _row(one: Worst) -> tuple[str, ...]:
    answer = " ".join(step.text for step in one.verdict.steps if step.phase == "answer")
    texts = (shortened(text, 160) for text in (one.question, answer, headline(one.verdict).sentence))
    if one.verdict.is_exact:
        return "exact", *texts
    if lacks_evidence(one.verdict):
        return f"{one.verdict.risk:.2f}, unscored", *texts
    return f"{one.verdict.risk:.2f}", *texts


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})" if total else "-"


def _cells(tag: str, cells: tuple[str, ...]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

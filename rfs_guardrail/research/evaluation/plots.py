"""An evaluation's plots. matplotlib is imported only when one is drawn."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rfs_guardrail.research.evaluation.report import Report, Section

_LEAST_SECONDS = 1e-4


def overview(report: Report, section: Section) -> bytes:
    """Draw calibration, accuracy against coverage, and quality against cost, as one PNG."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 9), layout="constrained")
    left, right = figure.add_subplot(2, 2, 1), figure.add_subplot(2, 2, 2)
    risks, rates, counts = zip(*section.reliability, strict=True)
    left.plot([0, 1], [0, 1], color="grey", linestyle=":")
    left.scatter(risks, rates, s=[10 + 300 * count / max(counts) for count in counts])
    left.set(title="Calibration (area: answers)", xlabel="Risk", ylabel="Share wrong")
    for (name, points), marker in zip(section.accuracy_by_coverage.items(), "os^vD", strict=False):
        right.plot(*zip(*points, strict=True), label=name, marker=marker, linewidth=2.5 if name == "risk" else 1)
    right.set(title="Withholding the highest scores", xlabel="Coverage", ylabel="Accuracy")
    right.legend()
    quality_against_cost(figure.add_subplot(2, 1, 2), report)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return picture.getvalue()


def quality_against_cost(axes: Axes, report: Report) -> None:
    ranking = report.overall.ranking if report.overall else {}
    placed: list[tuple[float, float]] = []
    names = (name for name in report.costs if not name.startswith("rfs:"))  # its variants would hide one another
    aurocs = {name: found for name in names if (found := ranking.get(name, {}).get("auroc"))}
    for name, found in sorted(aurocs.items(), key=lambda item: -item[1].value):
        cost = report.costs[name]
        seconds, colour = max(cost["seconds"], _LEAST_SECONDS), "tab:red" if name == "risk" else "tab:blue"
        axes.vlines(seconds, found.low, found.high, color=colour, alpha=0.25)
        axes.scatter(seconds, found.value, color=colour, marker="s" if cost["tokens"] else "o")
        near = sum(0.5 < seconds / x < 2 and y - found.value < 0.02 for x, y in placed)
        axes.annotate(name, (seconds, found.value), xytext=(6, 3 - 8 * near), textcoords="offset points", size=8)
        placed.append((seconds, found.value))
    axes.margins(x=0.1)
    axes.axhline(0.5, color="grey", linestyle=":")
    title = "Quality against cost (squares also need further tokens)"
    axes.set(title=title, xscale="log", xlabel="Seconds for one answer, beyond the forward pass", ylabel="AUROC")

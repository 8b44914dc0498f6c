"""The `report` command, which sums up an audit log without a model, and advises how to enforce."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Exit, Option

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import write_whole
from rfs_guardrail.policies import OnUnscored
from rfs_guardrail.records.advice import FALSE_ALARM_RATE, Decision
from rfs_guardrail.records.log_summary import LogReading, LogSummary
from rfs_guardrail.render.log_report import as_html, as_tables
from rfs_guardrail.settings import as_threshold

from . import common, options


def report(
    *,
    log: Annotated[Path, Argument(metavar="LOG", help="An audit log, labelled or not; - for standard input.")],
    html: Annotated[Path | None, Option(help="Also write a page, with the doubted words marked, to this file.")] = None,
    worst: Annotated[int, Option(min=0, max=1_000, help="How many answers each list shows.")] = 10,
    false_alarm_rate: Annotated[
        float, Option(help="The share of right answers that the advised threshold may stop.")
    ] = FALSE_ALARM_RATE,
    threshold: Annotated[
        float | None, Option(help="Say what blocking above this risk would do, in place of advising a threshold.")
    ] = None,
    on_unscored: Annotated[
        OnUnscored | None, Option(help="Withhold what was not checked, or flag it. By default the report advises one.")
    ] = None,
    save_config: Annotated[Path | None, Option(help="Write the advice to this new file, for serve --config.")] = None,
    against: Annotated[
        Path | None, Option(help="Check LOG against the promise in this earlier --json. Exits with 1 if they differ.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Sum up an audit log, and advise a threshold and a deadline, or else which answers to label."""
    if not 0 < false_alarm_rate < 1:
        raise InputError(f"--false-alarm-rate is {false_alarm_rate}. Give a share between 0 and 1, such as 0.1.")
    if against and save_config:
        raise InputError("--against checks an earlier advice, and gives none for --save-config. Give one of them.")
    for output in filter(None, (html, save_config)):
        common.check_writable(output, log)
    if save_config and save_config.is_file():
        raise InputError(f"{save_config} exists, and may hold settings of your own. Delete it, or choose another name.")

    if against:
        decision = _decision_in(against)
        summary = LogReading(log, worst).against(decision)
    else:
        summary = LogReading(log, worst).advising(false_alarm_rate, as_threshold(threshold), on_unscored)

    if html:
        write_whole(html, as_html(summary).encode())
    if as_json:
        common.print_json(summary.model_dump(mode="json"))
    else:
        Console().print(as_tables(summary))
    if save_config:
        if not (summary.decision and summary.decision.blocked_kinds):
            raise InputError(
                f"{save_config} was not written, since the report advises against enforcing yet. "
                "Do what it says, or choose a --threshold yourself."
            )
        write_whole(save_config, summary.decision.config.encode())
    if against and (summary.cautions or any(one.is_broken for one in summary.kept or ())):
        raise Exit(1)


def _decision_in(path: Path) -> Decision:
    decision = LogSummary.load(path).decision
    if not (decision and decision.blocked_kinds):
        raise InputError(f"{path} promises nothing. Give the --json of a report that advised blocking.")
    return decision

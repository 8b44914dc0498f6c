"""Gives a command `--config FILE`. The file's keys become the defaults of its flags."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from rfs_guardrail.named_policies import KindRules, Kinds
from rfs_guardrail.settings import default_model

_KINDS, _EXAMINER = "rfs_guardrail.kinds", "rfs_guardrail.examiner"


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Add the option. A command's parameter `kinds` is no flag: it gets the file's tables of that name."""
    declared = inspect.signature(command).parameters
    option = Option(metavar="FILE", is_eager=True, callback=_load, help="A TOML file of flags. Those given here win.")
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter("ctx", keyword, annotation=Context),
        inspect.Parameter("config", keyword, annotation=Annotated[Path | None, option], default=None),
        *(parameter for name, parameter in declared.items() if name != "kinds"),
    ]

    @wraps(command)
    def run(*, ctx: Context, config: Path | None, **values: Any) -> None:
        if values.get("examiner") == "auto":
            values |= ctx.meta.get(_EXAMINER, {})
        if "kinds" in declared:
            sources = {name: ctx.get_parameter_source(name) for name in values}
            typed = {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}
            values |= dict.fromkeys(_outdated(typed, values) - typed)
            values["kinds"] = _kinds_under(typed, ctx.meta.get(_KINDS, {}))
        command(**values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _load(ctx: Context, path: Path | None) -> Path | None:
    if path is None:
        return None
    from rfs_guardrail.config import Config  # pydantic-settings is slow to import

    config = Config.load(path)
    flags, ctx.meta[_KINDS] = config.flags(), config.kinds
    names = {flag.lstrip("-").replace("-", "_"): one.name for one in ctx.command.params for flag in one.opts}
    if config.policy == "shadow" and "audit_log" not in names:  # only the server has shadow mode
        flags["policy"] = "flag"
    if config.upstream and "upstream" not in names:
        # A command that only scores gives the server's verdicts if it has the same reader and examiner.
        flags.setdefault("model", default_model(has_upstream=True))
        ctx.meta[_EXAMINER] = {
            "examiner": f"{config.upstream_model or ''}@{config.upstream}",
            "examiner_key": os.environ.get("RFS_GUARD_UPSTREAM_KEY") or config.upstream_key,
        }
    ctx.default_map = {str(names[key]): value for key, value in flags.items() if key in names}
    return path


def _outdated(typed: set[str], values: dict[str, Any]) -> set[str]:
    """Name the file's keys that would overrule a flag of another name."""
    keys = set()
    if "policy" in typed and values["policy"] in ("flag", "shadow"):
        keys.add("fallback")
    if "false_alarm_rate" in typed:
        keys.add("threshold")
    return keys


def _kinds_under(typed: set[str], kinds: Kinds) -> Kinds:
    """A flag holds for all kinds, so it wins over their tables too."""
    overruled = typed & KindRules.model_fields.keys()
    if "policy" in typed:
        overruled.add("fallback")
    if "false_alarm_rate" in typed:
        overruled.add("threshold")
    return {kind: rules.model_copy(update=dict.fromkeys(overruled)) for kind, rules in kinds.items()}

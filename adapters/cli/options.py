"""Options that several commands share: single ones as annotations, and groups as dataclasses."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rfs_guardrail.errors import InputError
from rfs_guardrail.named_policies import PolicyName
from rfs_guardrail.policies import OnUnscored
from rfs_guardrail.settings import MAX_NEW_TOKENS, DType, Sampling, Settings, StepMode, as_pairs, validated
from rfs_guardrail.upstream.client import Upstream

RecordFile = Annotated[
    Path, Argument(metavar="FILE", help="JSON Lines, JSON, CSV or TSV, plain or gzipped; - for standard input.")
]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="KEY=NAME", help="Read a record's KEY from this column. Repeatable.")
]
Model = Annotated[str, Option("--model", help="A Hugging Face model's name, or a folder.")]
WriterOrScorer = Annotated[
    str | None,
    Option("--model", help="A name or a folder. The default is SmolLM3-3B, or with --upstream SmolLM2-360M."),
]
PolicyChoice = Annotated[PolicyName, Option("--policy", help="What to do about a suspect answer.")]
MaxAttempts = Annotated[int, Option("--max-attempts", min=1, help="For the policies that retry.")]
FallbackText = Annotated[
    str | None, Option("--fallback", metavar="TEXT", help="Deliver this if no answer passes under --policy.")
]
OnUnscoredChoice = Annotated[
    OnUnscored,
    Option("--on-unscored", help="With block, trim or --fallback: withhold what was not checked, or flag it."),
]
Deadline = Annotated[
    float | None, Option("--deadline", metavar="SECONDS", help="An answer whose scoring takes longer is unscored.")
]
Threshold = Annotated[float | None, Option("--threshold", help="Flag above this risk, from 0 to 1.")]
StopEarly = Annotated[bool, Option("--stop-early", help="Give up an attempt once it is all but sure to be rejected.")]
ExtraSamples = Annotated[int, Option("--extra-samples", min=0, help="Compare an undecided answer with this many more.")]
MaxNewTokens = Annotated[int, Option("--max-new-tokens", min=1, help="The most tokens in one answer, with reasoning.")]
Budget = Annotated[
    int | None, Option("--thinking-budget", min=1, help="Close the reasoning after about this many tokens.")
]
Steps = Annotated[StepMode, Option("--steps", help="What counts as a step.")]
FalseAlarms = Annotated[
    float | None, Option("--false-alarm-rate", help="The share of right answers that may be flagged, such as 0.1.")
]
Signals = Annotated[
    list[str] | None,
    Option("--signal", help="A further signal, such as ccp or rfs:heads=16; or baselines, or ablations. Repeatable."),
]
HelperModels = Annotated[
    list[str] | None, Option("--helper", metavar="KIND=MODEL", help="Another nli, embedder, ner or judge for signals.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class LoadingOptions:
    """How a model is loaded."""

    dtype: Annotated[DType, Option(help="auto picks what this machine is fast at and has memory for.")] = "auto"
    device: Annotated[str, Option(help="auto, cpu, mps, cuda, cuda:1, or cuda:0,1 for two cards.")] = "auto"
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run Python code from the model's repository.")
    ] = False


@dataclass(frozen=True)
class UpstreamOptions:
    """The server that writes the answers, if there is one."""

    url: Annotated[
        str | None,
        Option("--upstream", metavar="URL", help="A server that writes the answers. --model then only reads."),
    ] = None
    upstream_model: Annotated[str | None, Option(help="The model's name on that server.")] = None
    upstream_key: Annotated[str | None, Option(envvar="RFS_GUARD_UPSTREAM_KEY", help="Its API key.")] = None
    timeout: Annotated[float, Option(help="The longest that it may be silent, in seconds.")] = 600
    context_size: Annotated[
        int | None,
        Option(min=1, help="The tokens that Ollama makes room for. It refuses more."),
    ] = None

    def client(self) -> Upstream | None:
        if self.url is not None:
            key, size = self.upstream_key, self.context_size
            return Upstream(self.url, self.upstream_model, api_key=key, timeout=self.timeout, context_size=size)
        if self.upstream_model or self.context_size:
            flag = "--upstream-model names a model" if self.upstream_model else "--context-size sets the context"
            raise InputError(f"{flag} on a server. Give that server with --upstream.")
        return None


@dataclass(frozen=True)
class ExaminerOptions:
    """The model that is asked about each claim."""

    examiner: Annotated[
        str,
        Option(
            metavar="MODEL",
            help="Who is asked about each claim: a model to load, MODEL@URL on a server, or none. "
            "auto is the upstream's model, or else --model.",
        ),
    ] = "auto"
    examiner_key: Annotated[
        str | None, Option(envvar="RFS_GUARD_EXAMINER_KEY", help="The API key of the examiner's server.")
    ] = None


@dataclass(frozen=True)
class SamplingOptions:
    """How text is generated."""

    max_new_tokens: Annotated[
        int | None,
        Option(min=1, help=f"The most tokens in one answer, with reasoning: {MAX_NEW_TOKENS:,}, or the server's own."),
    ] = None
    thinking_budget: Budget = None
    temperature: Annotated[float | None, Option(min=0, help="The default is the model's own.")] = None
    seed: Annotated[int | None, Option(min=0, help="Makes sampling repeatable.")] = None

    def sampling(self) -> Sampling:
        return validated(Sampling, {key: value for key, value in asdict(self).items() if value is not None})


@dataclass(frozen=True)
class ScoringOptions:
    """How answers are scored."""

    profile: Annotated[str | None, Option(help="A profile's file, a shipped one's name, or rfs.")] = None
    false_alarm_rate: FalseAlarms = None
    signal: Signals = None
    helper: HelperModels = None
    steps: Steps = "paragraphs"
    check_open_ended: Annotated[bool, Option("--check-open-ended", help="Score poems, code and the like too.")] = False
    check_tool_calls: Annotated[bool, Option(help="Check each tool call's tool, schema and values.")] = True

    def settings(self, **more: object) -> Settings:
        more |= {"false_alarm_rate": self.false_alarm_rate, "check_open_ended": self.check_open_ended}
        return settings_of(self.signal, self.helper, steps=self.steps, check_tool_calls=self.check_tool_calls, **more)


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that typer sees each dataclass parameter as one option for each of its fields."""
    declared = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in declared.items() if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    parameters = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in declared.items()
        for field in (fields[name].values() if name in groups else [parameter])
    ]

    @wraps(command)
    def run(**values: Any) -> None:
        built = {name: group(**{key: values.pop(key) for key in fields[name]}) for name, group in groups.items()}
        command(**values, **built)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def settings_of(signals: Sequence[str] | None = None, helpers: list[str] | None = None, **values: object) -> Settings:
    """Build Settings from options. Signals' names are checked here, before the model loads."""
    settings = validated(
        Settings, values | {"signals": signals or (), "helpers": as_pairs(helpers, "--helper") or None}
    )
    if signals:
        from rfs_guardrail.signals.registry import resolve

        resolve(signals)
    return settings


def column_map(pairs: list[str] | None) -> dict[str, str]:
    return as_pairs(pairs, "--column")

"""The config file: TOML whose keys are the commands' flags. One file serves every command and `Guard.from_config`."""

import os
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, TomlConfigSettingsSource

from rfs_guardrail.chat.fields import Json
from rfs_guardrail.errors import InputError, explain
from rfs_guardrail.named_policies import KindRules, PolicyName, named_policy, thresholds_in
from rfs_guardrail.policies import OnUnscored, Policy
from rfs_guardrail.records.audit import AuditRate
from rfs_guardrail.records.files import read_text
from rfs_guardrail.settings import DType, Kind, Sampling, Settings, StepMode, Threshold, as_pairs, validated
from rfs_guardrail.upstream.client import Upstream


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_listed)]
"""For a flag that can be repeated."""
FileName = Annotated[str, Field(min_length=1), AfterValidator(os.path.expanduser)]


class Config(BaseSettings):
    """Each field is a flag. Only those that the file sets count, so None stands for the flag's own default.

    The ranges of the values are checked where those of the flags are.
    """

    model_config = SettingsConfigDict(frozen=True, strict=True, allow_inf_nan=False, case_sensitive=True)

    # The models
    model: FileName | None = None
    dtype: DType | None = None
    device: str | None = None
    trust_remote_code: bool | None = None
    upstream: str | None = None
    upstream_model: str | None = None
    upstream_key: str | None = Field(default=None, repr=False)
    timeout: float | None = None
    context_size: int | None = None
    examiner: str | None = None
    examiner_key: str | None = Field(default=None, repr=False)

    # Writing
    max_new_tokens: int | None = None
    thinking_budget: int | None = None
    temperature: float | None = None
    seed: int | None = None

    # Scoring
    profile: FileName | None = None
    threshold: Threshold | None = None
    false_alarm_rate: float | None = None
    deadline: float | None = None
    steps: StepMode | None = None
    signal: Texts | None = None
    helper: Texts | None = None
    check_open_ended: bool | None = None
    check_tool_calls: bool | None = None
    extra_samples: int | None = None
    stop_early: bool | None = None
    cache_mb: int | None = None
    max_tokens: int | None = None

    # The policy
    policy: Literal[PolicyName, "shadow"] | None = None
    max_attempts: int | None = None
    fallback: str | None = None
    on_unscored: OnUnscored | None = None
    kinds: dict[Kind, KindRules] = Field(default_factory=dict)

    # serve
    host: str | None = None
    port: int | None = None
    api_key: str | None = Field(default=None, repr=False)
    fixed_policy: bool | None = None
    allow_loosening: bool | None = None
    audit_log: FileName | None = None
    audit_rate: AuditRate | None = None
    audit_text: bool | None = None
    review: bool | None = None
    shadow_queue: int | None = None
    log_verdicts: bool | None = None
    highlights: bool | None = None
    feedback: FileName | None = None
    max_body: int | None = None
    max_requests: int | None = None
    drain: int | None = None

    # ask and score
    system: str | None = None
    context: Texts | None = None
    ray: bool | None = None
    workers: int | None = None
    full: bool | None = None
    as_json: bool | None = Field(default=None, alias="json")
    csv: bool | None = None
    fail_on_flag: bool | None = None

    # sample, label and calibrate
    column: Texts | None = None
    out: FileName | None = None
    samples: int | None = None
    batch_size: int | None = None
    instruction: str | None = None
    solutions: int | None = None
    by: str | None = None
    judge: Texts | None = None
    task: str | None = None
    votes: int | None = None
    relabel: bool | None = None
    split: str | None = None
    minutes: float | None = None
    labels: FileName | None = None
    scenes: int | None = None
    questions: int | None = None
    evidence: FileName | None = None

    # eval and report
    classes: bool | None = None
    pairs: bool | None = None
    reference: FileName | None = None
    strategy: Texts | None = None
    html: FileName | None = None
    worst: int | None = None
    save_config: FileName | None = None
    against: FileName | None = None

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Leave out the environment, where HOST, PORT and MODEL belong to other programs."""
        return (init_settings,)

    @model_validator(mode="after")
    def _shadow_changes_nothing(self) -> Self:
        acting = self.fallback is not None or any(rules.acts for rules in self.kinds.values())
        if self.policy == "shadow" and acting:
            raise ValueError(
                'policy = "shadow" changes no answer, but the file has a fallback or a policy for a kind. '
                "Give another policy here, and try the file with --policy shadow"
            )
        return self

    @classmethod
    def load(cls, path: str | Path) -> Self:
        if not Path(path).is_file():  # pydantic-settings would take that for an empty file
            raise InputError(f"There is no config file {path}. Check the path.")
        try:
            return cls(**_TomlFile(cls, Path(path))())
        except tomllib.TOMLDecodeError as error:
            raise InputError(f'{path} is not valid TOML: {error}. A line looks like: policy = "block"') from None
        except ValidationError as error:
            raise InputError(f"Bad value in {path}. {explain(error)}.") from None

    def flags(self) -> Json:
        """Return what the file sets, by key, but for the kinds."""
        return self.model_dump(exclude_none=True, by_alias=True, exclude={"kinds"})

    def upstream_client(self) -> Upstream | None:
        if self.upstream is None:
            return None
        key = os.environ.get("RFS_GUARD_UPSTREAM_KEY") or self.upstream_key
        return Upstream(self.upstream, self.upstream_model, api_key=key, **self.only("timeout", "context_size"))

    def guard_policy(self) -> Policy:
        """Return the policy for a Guard, which has no shadow mode and so only flags in its place."""
        name = "flag" if self.policy in (None, "shadow") else self.policy
        attempts = 3 if self.max_attempts is None else self.max_attempts
        return named_policy(str(name), attempts, self.fallback, self.on_unscored or "block", self.kinds)

    def settings(self, given: Settings | None = None) -> Settings:
        """Return the file's settings, but for those that the `given` ones set."""
        values = self.only(*Settings.model_fields) | {"thresholds": thresholds_in(self.kinds)}
        values |= {"signals": self.signal or (), "helpers": as_pairs(self.helper, "helper") or None}
        own = validated(Settings, given or {})
        if own.threshold is not None or own.false_alarm_rate is not None:
            values |= {"threshold": None, "thresholds": {}}
        return validated(Settings, values | {name: getattr(own, name) for name in own.model_fields_set})

    def sampling(self, given: Sampling | None = None) -> Sampling:
        own = validated(Sampling, given or {}).model_dump(exclude_unset=True)
        return validated(Sampling, self.only(*Sampling.model_fields) | own)

    def only(self, *keys: str) -> Json:
        """Return those of these keys that the file sets."""
        return {key: value for key, value in self.flags().items() if key in keys}


KEYS = tuple(field.alias or name for name, field in Config.model_fields.items())


class _TomlFile(TomlConfigSettingsSource):
    """Reads a file as editors save it, takes a dash for an underscore, and refuses names that are not known."""

    def _read_file(self, file_path: Path | Traversable) -> Json:
        path = Path(str(file_path))
        values = _with_known_keys(tomllib.loads(read_text(path)), KEYS, path, "")
        if isinstance(values.get("kinds"), dict):
            kinds = values["kinds"] = _with_known_keys(values["kinds"], get_args(Kind), path, "kinds.")
            for kind, rules in kinds.items():
                if isinstance(rules, dict):
                    kinds[kind] = _with_known_keys(rules, KindRules.model_fields, path, f"kinds.{kind}.")
        return values


def _with_known_keys(table: Json, known: Collection[str], path: Path, place: str) -> Json:
    values: Json = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        is_kinds_table = not place and key in get_args(Kind) and isinstance(value, dict)
        if is_kinds_table:
            raise InputError(f"{path} has the table [{written}]. Write [kinds.{key}].")
        if key not in known and known is KEYS and isinstance(value, dict):
            raise InputError(
                f"{path} has the unknown table [{written:.80}]. The only tables are those such as [kinds.grounded]. "
                "Put all other keys at the top of the file."
            )
        if key not in known:
            raise InputError(f"{path} has the unknown key {place + written!r:.80}. {_remedy(key, known)}")
        if key in values:
            raise InputError(f"{path} has the key {place}{key} twice, with dashes and with underscores. Keep one.")
        values[key] = value
    return values


def _remedy(key: str, known: Collection[str]) -> str:
    if key in KEYS:
        return f"It belongs at the top of the file, before the first table. Here you can give {', '.join(known)}."
    if key in ("config", "plugin"):
        return f"Give --{key} on the command line."
    if key.startswith("no_") and key.removeprefix("no_") in known:
        return f"Write {key.removeprefix('no_')} = false."
    nearest = get_close_matches(key.lower()[:80], known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    if known is KEYS:
        return "The keys are the names of the flags, which `rfs-guard COMMAND --help` lists."
    return f"Choose from {', '.join(known)}."

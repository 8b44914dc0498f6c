"""Scores a large file on Ray Data, with one scorer in each worker."""

import json
import logging
import os
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO, cast

import pyarrow as pa
import ray
from ray import cloudpickle

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.errors import GuardError, InputError
from rfs_guardrail.guarding.examiners import Choice, examiners_for
from rfs_guardrail.model.loading import load
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.scorer import Scorer, windows
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.settings import DType, Settings
from rfs_guardrail.signals.registry import Signal, is_registered_by_user, register_signal, resolve
from rfs_guardrail.verdict import Verdict


@dataclass(frozen=True)
class Recipe:
    """What each worker builds its scorer from. A model's folder must be on every machine."""

    model: str
    dtype: DType
    device: str
    trust_remote_code: bool
    settings: Settings
    profile: Profile | None
    examiner: Choice = "auto"
    """A model's name, or an Upstream that every machine can reach."""

    def scorer(self) -> Scorer:
        reader = self._reader(self.model)
        return Scorer(reader, self.profile, examiners_for(self.examiner, reader, None, self._reader))

    def _reader(self, name: str) -> Reader:
        return Reader(*load(name, self.dtype, self.device, trust_remote_code=self.trust_remote_code), self.settings)


class _Worker:
    """A Ray actor that scores windows. It returns errors as values, since Ray would add pages of traceback."""

    def __init__(self, recipe: Recipe, signals: bytes) -> None:
        self._scorer: Scorer | GuardError
        try:
            for signal in _unpickled(signals):
                register_signal(signal)
            self._scorer = recipe.scorer()
        except GuardError as error:
            self._scorer = error

    def __call__(self, batch: Any) -> Any:
        return pa.table({"verdicts": [self._score(window) for window in batch["window"].to_pylist()]})

    def _score(self, window: str) -> str:
        if isinstance(self._scorer, GuardError):
            return json.dumps(str(self._scorer))
        records = [Submission(InputError(error) if error else data, place) for place, data, error in json.loads(window)]
        return json.dumps([scored.verdict.model_dump(mode="json") for scored in self._scorer.score(records)])


class _Stdout:
    """A `sys.stdout` that sends all but the caller's writes to standard error. Ray prints from any thread."""

    def __init__(self, real: TextIO) -> None:
        self._real = real
        self.caller: threading.Thread | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real if threading.current_thread() is self.caller else sys.stderr, name)


@contextmanager
def _stdout_set_aside() -> Iterator[_Stdout]:
    """Keep Ray's printing off standard output. The descriptor is redirected too, since Ray also writes from C++."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as real:  # noqa: PTH123
        os.dup2(2, 1)
        try:
            stdout = _Stdout(real if sys.stdout is sys.__stdout__ else sys.stdout)
            with redirect_stdout(cast(TextIO, stdout)):
                yield stdout
        finally:
            os.dup2(real.fileno(), 1)


def score_on_ray(
    records: Iterable[tuple[str, object]], recipe: Recipe, workers: int | None = None
) -> Iterator[Verdict]:
    """Yield the records' verdicts in order. Each row is a local run's window, so the same records share a pass."""
    with _stdout_set_aside() as stdout, ExitStack() as stack:
        if not ray.is_initialized():
            _connect()
            stack.callback(ray.shutdown)  # here, since it prints the messages that it has held back
        for verdict in _scored(records, recipe, workers):
            stdout.caller = threading.current_thread()
            try:
                yield verdict
            finally:
                stdout.caller = None


def _scored(records: Iterable[tuple[str, object]], recipe: Recipe, workers: int | None) -> Iterator[Verdict]:
    resources = ray.cluster_resources()
    gpus = 0 if recipe.device == "cpu" or recipe.dtype in ("packed", "int8") else int(resources.get("GPU", 0))
    cpus = int(resources.get("CPU", 0))
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    count = workers or gpus or sum(map(bool, nodes))
    if not 0 < count <= (gpus or cpus):
        raise InputError(f"The cluster has room for {gpus or cpus} workers, not {count}. Ask for fewer.")
    per_node = -(-count // sum(map(bool, nodes)))
    share: dict[str, Any] = {"num_gpus": 1} if gpus else {"num_cpus": max(min(filter(None, nodes)) // per_node, 1)}
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    # Blocks go to Ray's object store one by one, and spill to disk from there.
    blocks: Any = [ray.put(pa.table({"window": [_window_json(window)]})) for window in windows(records)]
    scored = ray.data.from_arrow_refs(blocks).map_batches(
        _Worker,
        fn_constructor_args=[recipe, _pickled_signals(recipe)],
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=count),
        **share,
    )
    try:
        for row in scored.iter_rows():
            if isinstance(found := json.loads(row["verdicts"]), str):
                raise GuardError(found)
            yield from map(Verdict.model_validate, found)
    except ray.exceptions.RayError as error:
        raise GuardError(f"A Ray worker failed for good: {str(error).strip().splitlines()[-1]}") from error


def _connect() -> None:
    """Connect to the cluster in RAY_ADDRESS, or else start one on this machine."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    try:
        with _private_cluster() if address == "local" else nullcontext():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises the plain kind when its start times out
        raise GuardError(f"Cannot start or reach Ray ({error}). Check RAY_ADDRESS, or leave out --ray.") from error


@contextmanager
def _private_cluster() -> Iterator[None]:
    """Have Ray start on loopback, and without its API server, which contacts outside hosts even with reports off.

    Ray has no option for either, so two of its internals are replaced while it starts.
    """
    from ray._private import node, ray_constants

    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with ExitStack() as undo:
        for name, text in variables.items():
            undo.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, text)
        for owner, name, value in (
            (ray_constants, "ENABLE_RAY_CLUSTER", False),
            (node.Node, "start_api_server", lambda *_, **__: None),
        ):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value


def _window_json(window: list[Submission]) -> str:
    """Write a window as JSON: each record's place, and its data or else why it could not be read."""
    return json.dumps(
        [
            (s.place, None, str(s.record)) if isinstance(s.record, InputError) else (s.place, s.record, None)
            for s in window
        ]
    )


def _pickled_signals(recipe: Recipe) -> bytes:
    """Pickle, code and all, the signals in use that the user has registered. Workers have run no plugin."""
    names = [*recipe.settings.signals, *(recipe.profile.signals if recipe.profile else ())]
    try:
        return bytes(cloudpickle.dumps([signal for signal in resolve(names) if is_registered_by_user(signal)]))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"A signal cannot be sent to Ray's workers ({error}). Make that object inside its function."
        ) from error


def _unpickled(signals: bytes) -> list[Signal]:
    try:
        return list(cloudpickle.loads(signals))
    except ImportError as error:
        raise InputError(
            f"A signal needs {error.name}, which a Ray worker lacks. Install it on every machine."
        ) from error

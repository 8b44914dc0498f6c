"""The `serve` command, which runs the HTTP server."""

import gc
import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from rfs_guardrail.errors import InputError, require
from rfs_guardrail.files import append_entry
from rfs_guardrail.guarding.logs import VERDICTS
from rfs_guardrail.named_policies import Kinds, named_policy, thresholds_in
from rfs_guardrail.settings import MAX_NEW_TOKENS, Sampling, Settings, validated

from ..server.options import SHADOW, ServerOptions, ServerPolicy
from . import common, options

_DEFAULT = ServerOptions()


def serve(
    *,
    model: options.WriterOrScorer = None,
    upstream: options.UpstreamOptions,
    examining: options.ExaminerOptions,
    host: Annotated[str, Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 picks a free one.")] = 8642,
    api_key: Annotated[str | None, Option(envvar="RFS_GUARD_API_KEY", help="What clients must send.")] = None,
    policy: Annotated[ServerPolicy, Option(help="What to do about a suspect answer. shadow only logs it.")] = "flag",
    fixed_policy: Annotated[
        bool, Option("--fixed-policy", help="Refuse requests for another policy or threshold.")
    ] = False,
    allow_loosening: Annotated[
        bool, Option("--allow-loosening", help="Let clients ask for less than a policy that withholds.")
    ] = False,
    max_attempts: options.MaxAttempts = 3,
    fallback: options.FallbackText = None,
    on_unscored: options.OnUnscoredChoice = "block",
    threshold: options.Threshold = None,
    kinds: Kinds,
    deadline: options.Deadline = None,
    audit_log: Annotated[Path | None, Option(help="Add each question, answer and verdict to this file.")] = None,
    audit_rate: Annotated[float, Option(help="The share of requests that the audit log keeps, such as 0.1.")] = 1,
    audit_text: Annotated[bool, Option(help="Without it, the audit log keeps only the verdicts' figures.")] = True,
    review: Annotated[
        bool, Option("--review", help="Add a view to the page for labelling the audit log. It needs a key.")
    ] = False,
    shadow_queue: Annotated[
        int, Option(min=1, help="The most answers that wait for shadow mode. More are dropped, and counted.")
    ] = _DEFAULT.shadow_queue,
    log_verdicts: Annotated[bool, Option("--log-verdicts", help="Log a line without text for each answer.")] = False,
    extra_samples: options.ExtraSamples = 0,
    stop_early: options.StopEarly = False,
    cache_mb: Annotated[
        int, Option(min=0, help="The MiB for recent prompts. Replies that are read along get as much again.")
    ] = Settings().cache_mb,
    highlights: Annotated[bool, Option(help="Add a note under answers that did not pass.")] = True,
    feedback: Annotated[Path, Option(help="Where the chat page's labels are added.")] = _DEFAULT.feedback,
    max_body: Annotated[int, Option(min=1, help="The most bytes in a request.")] = _DEFAULT.max_body,
    max_tokens: Annotated[int, Option(min=1, help="The most tokens that are taken or scored.")] = 32_768,
    max_requests: Annotated[int, Option(min=1, help="The most under way or waiting.")] = _DEFAULT.max_requests,
    drain: Annotated[int, Option(min=1, help="Seconds that requests get to finish at shutdown.")] = 60,
    max_new_tokens: options.MaxNewTokens = MAX_NEW_TOKENS,
    thinking_budget: options.Budget = None,
    scoring: options.ScoringOptions,
    loading: options.LoadingOptions,
) -> None:
    """Serve OpenAI's chat API with a verdict on every answer, and a chat page."""
    require("server", "fastapi", "uvicorn", "cachetools", "prometheus_client", "opentelemetry", "latex2mathml")
    from ..server import running

    if policy != SHADOW:
        named_policy(policy, max_attempts, fallback, on_unscored, kinds)
    elif fallback is not None:
        raise InputError("--policy shadow changes no answer. Leave out --fallback, or choose another policy.")
    elif audit_log is None:
        common.note("Without --audit-log, shadow mode only counts verdicts, at /metrics.")
    if fixed_policy and allow_loosening:
        raise InputError("--fixed-policy refuses what --allow-loosening allows. Give one of them.")
    if upstream.url and (thinking_budget or max_new_tokens != MAX_NEW_TOKENS):
        raise InputError("--thinking-budget and --max-new-tokens are for a model in process. Set them on the upstream.")
    limits = {"max_body": max_body, "max_requests": max_requests, "drain": drain, "max_attempts": max_attempts}
    guarding: dict[str, object] = {
        "policy": policy,
        "fixed_policy": fixed_policy,
        "allow_loosening": allow_loosening,
        "on_unscored": on_unscored,
        "highlights": highlights,
        "feedback": feedback,
    }
    guarding |= {"fallback": fallback, "kinds": kinds, "shadow_queue": shadow_queue, "review": review}
    guarding |= {"audit_log": audit_log, "audit_rate": audit_rate, "audit_text": audit_text}
    server_options = validated(ServerOptions, limits | guarding | {"api_key": (api_key or "").strip() or None})
    if feedback != _DEFAULT.feedback:
        common.check_writable(feedback)
    if audit_log:
        append_entry(audit_log, None)
    server = upstream.client()
    settings = scoring.settings(
        extra_samples=extra_samples,
        stop_early=stop_early,
        cache_mb=cache_mb,
        max_tokens=max_tokens,
        threshold=threshold,
        thresholds=thresholds_in(kinds),
        deadline=deadline,
    )
    sampling = Sampling(max_new_tokens=max_new_tokens, thinking_budget=thinking_budget)
    with running.bound(host, port, server_options) as listener:
        guard = common.load_guard(
            model, loading, scoring.profile, server, examining, settings=settings, sampling=sampling
        )
        from ..server.app import create_app

        VERDICTS.setLevel(logging.INFO if log_verdicts else logging.WARNING)
        app = create_app(guard, server_options)
        listener.listen()
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        common.note(f"The chat page is at {address}/ and the API at {address}/v1")
        gc.freeze()  # a full collection over torch's objects would hold up every request
        running.run(app, listener, server_options)

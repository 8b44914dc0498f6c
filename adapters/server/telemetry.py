"""Prometheus metrics, and OpenTelemetry spans where the operator has set them up. Neither holds any text."""

import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import get_args

from opentelemetry import propagate, trace
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from rfs_guardrail.errors import MissingExtraError
from rfs_guardrail.verdict import Missing, Verdict

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Telemetry:
    """One server's metrics and tracer."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.active = Gauge("rfs_guard_active_requests", "Under way or waiting.", registry=registry)
        self.stream_errors = Counter("rfs_guard_stream_errors", "Failures after a stream began.", registry=registry)
        self.scoring = Histogram("rfs_guard_scoring_seconds", "Of one batch.", buckets=_SECONDS, registry=registry)
        self.shadow_waiting = Gauge("rfs_guard_shadow_waiting", "Answers in the queue.", registry=registry)
        self.shadow_dropped = Gauge("rfs_guard_shadow_dropped", "Answers left without a verdict.", registry=registry)
        self.audit_failures = Counter("rfs_guard_audit_failures", "Answers that were not logged.", registry=registry)
        self._requests = Counter("rfs_guard_requests", "By HTTP status.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "rfs_guard_request_seconds", "In all.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._verdicts = Counter("rfs_guard_verdicts", "Of all attempts.", ["status", "cause"], registry=registry)
        self._questions = Counter("rfs_guard_examiner_requests", "Questions put to the examiner.", registry=registry)
        self._unanswered = Counter(
            "rfs_guard_examiner_failures", "Verdicts for which the examiner was down or late.", registry=registry
        )
        self._missing = Counter(
            "rfs_guard_missing_evidence", "Verdicts that lacked evidence, by its kind.", ["kind"], registry=registry
        )
        for kind in get_args(Missing):  # an alert sees an increase only in a series that was there before
            self._missing.labels(kind)
        self._provider = _configured_provider()
        self._tracer = trace.get_tracer("rfs_guardrail", tracer_provider=self._provider)

    def count_request(self, route: str, status: int, start: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(time.perf_counter() - start)

    def count_verdict(self, verdict: Verdict) -> None:
        self._verdicts.labels(verdict.status, verdict.cause or "").inc()
        if verdict.examiner_usage:
            self._questions.inc(verdict.examiner_usage.requests)
        if verdict.examiner_usage and verdict.examiner_usage.failures:
            self._unanswered.inc()
        for kind in verdict.missing_evidence:
            self._missing.labels(kind).inc()
        risk = {} if verdict.risk is None else {"risk": verdict.risk}
        trace.get_current_span().add_event("verdict", {"status": verdict.status, **risk})

    def span(self, name: str, headers: Mapping[str, str] | None = None) -> AbstractContextManager[trace.Span]:
        """Start a span. It records no errors, since an upstream's message may quote the question."""
        parent = propagate.extract(headers) if headers else None
        return self._tracer.start_as_current_span(name, parent, record_exception=False, set_status_on_exception=False)

    def close(self) -> None:
        if shutdown := getattr(self._provider, "shutdown", None):
            shutdown()


def _configured_provider() -> trace.TracerProvider | None:
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError as error:
        raise MissingExtraError("OpenTelemetry's SDK, since an OTLP endpoint is set", "otel") from error
    name = os.environ.get("OTEL_SERVICE_NAME", "rfs-guard")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider

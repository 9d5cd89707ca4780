"""Exports traces, if OpenTelemetry's own variables say where to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace

from turnkeeper.core.errors import ConfigError


@contextmanager
def exporting_traces(service: str) -> Iterator[None]:
    def setting(name: str) -> str | None:
        get = os.environ.get
        return get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or get(f"OTEL_EXPORTER_OTLP_{name}")

    if not setting("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        yield
        return
    if setting("PROTOCOL") not in (None, "http/protobuf"):
        raise ConfigError('OTEL_EXPORTER_OTLP_PROTOCOL: only "http/protobuf" is supported.')
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise ConfigError(
            'OTEL_EXPORTER_OTLP_ENDPOINT is set, and traces need the extra "otel". '
            "Install it, or set OTEL_TRACES_EXPORTER=none."
        ) from None
    name = os.environ.get("OTEL_SERVICE_NAME") or service
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()

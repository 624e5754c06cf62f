"""Sends an agent's spans to Langfuse, Sentry or Arize Phoenix. Each function gives a middleware.

Their own integrations patch the typed methods of the vendors' SDKs, which the adapters do not call.
All three also take OpenTelemetry spans, and those are what `Tracing` makes.
"""

from opentelemetry.sdk.trace import TracerProvider

from statemachine_agent.middleware import Tracing


def to_langfuse(base_url: str, public_key: str, secret_key: str) -> Tracing:
    """Needs the package langfuse."""
    from langfuse import Langfuse

    provider = TracerProvider()
    Langfuse(
        base_url=base_url, public_key=public_key, secret_key=secret_key, tracer_provider=provider
    )
    return Tracing(tracer_provider=provider)


def to_sentry(dsn: str) -> Tracing:
    """Needs the package sentry-sdk[opentelemetry-otlp]. It sets the global tracer provider."""
    import sentry_sdk
    from sentry_sdk.integrations.otlp import OTLPIntegration

    sentry_sdk.init(dsn, integrations=[OTLPIntegration()])
    return Tracing()


def to_phoenix(base_url: str) -> Tracing:
    """Needs the package opentelemetry-exporter-otlp-proto-http.

    From version 15.10, Phoenix turns these spans into OpenInference's as they arrive.
    """
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{base_url}/v1/traces")))
    return Tracing(tracer_provider=provider)

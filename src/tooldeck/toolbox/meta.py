"""What goes in a tool call's `_meta`: the caller's own keys, and the trace that the call is part of."""

import json
import sys
from collections.abc import Mapping

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject

_RESERVED = ("progressToken", "io.modelcontextprotocol/")


def meta_in(given: object) -> JsonObject:
    """Return a copy of the option `meta`. Raises ConfigError."""
    refusal = ConfigError('meta must map names to JSON data, such as {"request_id": "r7"}.')
    if given is None:
        return {}
    if not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
        raise refusal
    for key in given:
        if key.startswith(_RESERVED):
            raise ConfigError(f'"{key}" in meta belongs to MCP itself. Use another name.')
    try:
        copy: JsonObject = json.loads(json.dumps(dict(given), allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError):
        raise refusal from None
    return copy


def with_meta(params: JsonObject, own: JsonObject) -> JsonObject:
    """Return a call's params with their `_meta`, if there is any. Call it in the caller's context."""
    meta = own if "traceparent" in own else {**_trace_context(), **own}
    return {**params, "_meta": dict(meta)} if meta else params


def _trace_context() -> dict[str, str]:
    """Return the active span as `traceparent` and `tracestate`. Baggage may be private, so it is not passed on."""
    if "opentelemetry.trace" not in sys.modules:  # then nothing can have started a span
        return {}
    from opentelemetry.trace import set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # OpenInference makes a span for each LangChain run, but never makes one the current span.
    tracing = sys.modules.get("openinference.instrumentation.langchain")
    is_on = tracing and tracing.LangChainInstrumentor().is_instrumented_by_opentelemetry
    span = tracing.get_current_span() if tracing and is_on else None
    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers, set_span_in_context(span) if span else None)
    return headers

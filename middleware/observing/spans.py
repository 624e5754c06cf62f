"""Turns one run's events into spans that follow OpenTelemetry's GenAI conventions.

The attribute names are written out, because OpenTelemetry's constants for them are deprecated.
"""

from __future__ import annotations

import json
from typing import Any

from statemachine_agent import (
    CallDecided,
    Event,
    Message,
    ModelCallEnded,
    ModelCallStarted,
    Refused,
    Request,
    Run,
    ToolCall,
    ToolCallEnded,
    ToolCallStarted,
    Usage,
    WouldRefuse,
    name_of,
)

_FINISH = {"end": "stop", "length": "length", "refusal": "content_filter", "continue": "continue"}


class Spans:
    """The open spans of one call to `run` or `step`: a root, and one for each call under way."""

    def __init__(self, tracer: Any, name: str, content: bool, run: Run) -> None:
        from opentelemetry import trace

        self._api, self._tracer, self._content, self.run_id = trace, tracer, content, run.id
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        attributes["statemachine_agent.run.id"] = run.id
        self._conversation = (
            {"gen_ai.conversation.id": run.conversation} if run.conversation else {}
        )
        attributes |= self._conversation
        self.root = tracer.start_span(f"invoke_agent {name}", attributes=attributes)
        self._models: list[tuple[str, Any]] = []
        self._calls: dict[str, Any] = {}

    def of_call(self, call: ToolCall) -> Any:
        """The span of this tool call, or the root if it has none."""
        return self._calls.get(call.id, self.root)

    def observe(self, event: Event) -> None:
        if event.run.id != self.run_id:
            return
        match event:
            case ModelCallStarted():
                self._models.append((event.model, self._start_model(event)))
            case ModelCallEnded():
                self._end_model(event)
            case CallDecided(call=call, decision=decision):
                attributes = {"gen_ai.tool.name": call.name[:64], "gen_ai.tool.call.id": call.id}
                attributes["statemachine_agent.decision.verdict"] = decision.verdict
                attributes["statemachine_agent.decision.by"] = decision.by
                self.root.add_event("decision", attributes, timestamp=int(decision.at * 1e9))
            case Refused(call=call, rule=rule) | WouldRefuse(call=call, rule=rule):
                attributes = {"gen_ai.tool.name": call.name[:64], "statemachine_agent.rule": rule}
                name = "refusal" if isinstance(event, Refused) else "would refuse"
                self.of_call(call).add_event(name, attributes)
            case ToolCallStarted(call=call):
                self._calls[call.id] = self._start_call(call)
            case ToolCallEnded(call=call, result=result) if call.id in self._calls:
                span = self._calls.pop(call.id)
                self._set_content(span, "gen_ai.tool.call.result", result.content)
                if result.is_error:
                    kind = type(event.error).__name__ if event.error else "ToolError"
                    self._fail(span, kind, result.content)
                span.end()

    def end(self, run: Run, error: BaseException | None) -> None:
        """End the root span, and those still open: as cancelled, unless the run is paused."""
        for span in (*(span for _, span in self._models), *self._calls.values()):
            if run.state != "paused":
                self._fail(span, "cancelled", "The run ended first.")
            span.end()
        # The totals avoid the `gen_ai.usage` names, which a backend would add to the usage of the
        # model calls and so count twice.
        totals = {"state": run.state, "turns": run.turns, "tokens": run.usage.total_tokens}
        self.root.set_attributes({f"statemachine_agent.run.{k}": v for k, v in totals.items()})
        if error or run.reason:
            kind = type(error).__name__ if error else str(run.reason)
            self._fail(self.root, kind, str(error or run.detail))
        self.root.end()

    def _start(self, operation: str, subject: str, attributes: dict[str, Any], kind: Any) -> Any:
        parent = self._api.set_span_in_context(self.root)
        attributes |= {"gen_ai.operation.name": operation, **self._conversation}
        return self._tracer.start_span(f"{operation} {subject}", parent, kind, attributes)

    def _start_model(self, event: ModelCallStarted) -> Any:
        request: Request = event.request
        model = next((m for m in event.agent.models() if name_of(m) == event.model), None)
        attributes = {
            "gen_ai.provider.name": getattr(model, "provider", "unknown"),
            "gen_ai.request.model": event.model,
            "gen_ai.request.max_tokens": request.max_tokens,
        }
        span = self._start("chat", event.model, attributes, self._api.SpanKind.CLIENT)
        if self._content:
            self._set_content(span, "gen_ai.system_instructions", _text_parts(request.system))
            self._set_content(span, "gen_ai.input.messages", list(map(_message, request.messages)))
        return span

    def _end_model(self, event: ModelCallEnded) -> None:
        names = [name for name, _ in self._models]
        if event.model not in names:
            return
        _, span = self._models.pop(names.index(event.model))
        span.set_attributes(
            {f"gen_ai.usage.{k}": v for k, v in _usage_attributes(event.usage).items()}
        )
        if reply := event.reply:
            finish = (
                "tool_call" if reply.tool_calls and reply.stop == "end" else _FINISH[reply.stop]
            )
            span.set_attribute("gen_ai.response.finish_reasons", [finish])
            of_response = {"id": reply.response_id, "model": reply.response_model}
            span.set_attributes({f"gen_ai.response.{k}": v for k, v in of_response.items() if v})
            said = _message(Message("assistant", reply.text, reply.tool_calls))
            self._set_content(span, "gen_ai.output.messages", [said | {"finish_reason": finish}])
        else:
            self._fail(span, type(event.error).__name__, str(event.error))
        span.end()

    def _start_call(self, call: ToolCall) -> Any:
        attributes = {"gen_ai.tool.name": call.name[:64], "gen_ai.tool.call.id": call.id}
        attributes["gen_ai.tool.type"] = "function"
        span = self._start("execute_tool", call.name[:64], attributes, self._api.SpanKind.INTERNAL)
        self._set_content(span, "gen_ai.tool.call.arguments", call.arguments)
        return span

    def _set_content(self, span: Any, name: str, value: object) -> None:
        """Set an attribute that holds what was said, but only if `content` is on."""
        if self._content:
            span.set_attribute(name, value if isinstance(value, str) else json.dumps(value))

    def _fail(self, span: Any, kind: str, message: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(self._api.StatusCode.ERROR, message if self._content else None)


def _usage_attributes(usage: Usage) -> dict[str, int]:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read.input_tokens": usage.cached_tokens,
        "cache_creation.input_tokens": usage.cache_write_tokens,
        "reasoning.output_tokens": usage.reasoning_tokens,
    }


def _text_parts(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "content": text}] if text else []


def _message(message: Message) -> dict[str, Any]:
    """A message in the form that the GenAI conventions give it."""
    parts = _text_parts(message.content)
    if message.role == "tool":
        result = {"id": message.tool_call_id, "response": message.content}
        parts = [{"type": "tool_call_response", **result}]
    for call in message.tool_calls:
        asked = {"id": call.id, "name": call.name, "arguments": call.arguments}
        parts.append({"type": "tool_call", **asked})
    return {"role": message.role, "parts": parts}

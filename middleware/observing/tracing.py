"""OpenTelemetry spans for a run, its model calls and its tool calls."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any

from statemachine_agent import Event, Message, Middleware, NextTool, Step, ToolCall
from statemachine_agent.extras import import_extra

from .spans import Spans

_current: ContextVar[Spans | None] = ContextVar("spans", default=None)


class Tracing(Middleware):
    """Records OpenTelemetry spans for a run, its model calls and its tool calls (extra `otel`).

    They follow the GenAI conventions. Sub-agents are traced too, and any span that a tool starts is
    a child of its call's span.

    Args:
        name: The agent's name in the spans.
        content: Whether to record prompts, replies, arguments, results and error messages.
        tracer_provider: The provider to record with. By default it is the global one.

    Raises:
        ImportError: The extra is not installed.
    """

    def __init__(
        self, name: str = "agent", *, content: bool = False, tracer_provider: Any = None
    ) -> None:
        import_extra("opentelemetry", "otel")
        self.name, self.content, self.tracer_provider = name, content, tracer_provider

    def __deepcopy__(self, memo: object) -> Tracing:
        return copy(self)  # The copy's spans must still reach the same provider.

    def for_sub_agents(self) -> Tracing:
        return Tracing("sub-agent", content=self.content, tracer_provider=self.tracer_provider)

    def for_replay(self, decide: Callable[[ToolCall], bool | str]) -> None:
        return None

    @asynccontextmanager
    async def attend(self, step: Step) -> AsyncIterator[Callable[[Event], None] | None]:
        from opentelemetry import context, trace

        if (outer := _current.get()) and outer.run_id == step.run.id:
            yield None  # The sub-agent has a `Tracing` of its own, so this one is a duplicate.
            return
        tracer = trace.get_tracer("statemachine_agent", tracer_provider=self.tracer_provider)
        spans = Spans(tracer, self.name, self.content, step.run)
        # Neither needs undoing, since the run has a task, and so a context, of its own.
        _current.set(spans)
        context.attach(trace.set_span_in_context(spans.root))
        try:
            yield spans.observe
        except BaseException as error:
            spans.end(step.snapshot(), error)
            raise
        spans.end(step.snapshot(), None)

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        from opentelemetry import trace

        spans = _current.get()
        assert spans is not None
        span = spans.of_call(call)
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            return await call_next(step, call)

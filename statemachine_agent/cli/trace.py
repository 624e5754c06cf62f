"""The live trace: an observer that prints a line for each thing that happens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from statemachine_agent import (
    CallDecided,
    Event,
    ModelCallEnded,
    ModelError,
    Refused,
    Run,
    RunEnded,
    TextDelta,
    TextDiscarded,
    ToolCall,
    ToolCallEnded,
    ToolCallStarted,
    ToolProgress,
    UserMessage,
    WouldRefuse,
)
from statemachine_agent.core.printable import one_line
from statemachine_agent.phrases import decision_in_words, outcome

from .terminal import say


class Trace:
    """Prints a run's events. The agent's text is shown as it streams, a sub-agent's once whole."""

    def __init__(self, *, stderr: bool = True) -> None:
        self._stderr = stderr
        self._mid_line = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            if not event.depth and (self._mid_line or event.text.strip()):
                # Indented, so that no text can pose as a line of the trace.
                text = event.text if self._mid_line else f"  says: {event.text.lstrip()}"
                say(re.sub(r"\r?\n", "\n        ", text), stderr=self._stderr, end="")
                self._mid_line = True
            return
        if self._mid_line:
            say("", stderr=self._stderr)
            self._mid_line = False
        for text, style in _lines(event):
            say("    " * event.depth + text, style, stderr=self._stderr)


def _lines(event: Event) -> Iterator[tuple[str, str]]:
    """Yield the text and style of each line to print for an event."""
    match event:
        case UserMessage(message=message):
            yield f"user: {one_line(message.content)}", "bold"
        case TextDiscarded(depth=0):
            yield "  (that text is discarded)", "yellow"
        case ModelCallEnded(reply=reply, usage=usage, run=run) if reply is not None:
            who = f"turn {run.turns + 1}" if run.state == "call_model" else run.state
            about = "about " if usage.estimated_tokens else ""
            tokens = f"{about}{usage.input_tokens:,} in + {usage.output_tokens:,} out"
            total = f"{run.usage.total_tokens:,} tokens so far"
            yield f"{who}: {tokens}, {total}, {event.seconds:.1f} s", "cyan"
            if reply.text.strip() and (event.depth or run.state != "call_model"):
                yield f"  says: {one_line(reply.text)}", ""
        case ModelCallEnded(error=ModelError(retry_after=wait)) if wait:
            yield f"the server asks for a wait of {wait:.0f} s", "yellow"
        case CallDecided(call=call, decision=decision):
            yield f"  {one_line(call.name, 64)} {one_line(decision_in_words(decision))}", "yellow"
        case Refused(call=call, rule=rule):
            what = one_line(call.name, 64) if call.id else "the answer"
            yield f"  {what} refused by {one_line(rule)}", "yellow"
        case WouldRefuse(call=call, rule=rule):
            what = one_line(call.name, 64) if call.id else "the answer"
            yield f"  {what} would be refused by {one_line(rule)}, which only watches", "yellow"
        case ToolCallStarted(call=call):
            yield f"  call: {_call(call)}", ""
        case ToolProgress(call=call, text=text):
            yield f"  {one_line(call.name, 64)}: {one_line(text)}", "dim"
        case ToolCallEnded(call=call, result=result):
            word, style = ("failed:", "red") if result.is_error else ("->", "green")
            yield f"  {one_line(call.name, 64)} {word} {one_line(result.content)}", style
        case RunEnded(run=run):
            yield (
                _summary(run),
                {"done": "bold green", "paused": "yellow"}.get(run.state, "bold red"),
            )


def _call(call: ToolCall) -> str:
    given = call.arguments
    if isinstance(given, dict):
        given = ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in given.items())
    return f"{one_line(call.name, 64)}({one_line(given)})"


def _summary(run: Run) -> str:
    return outcome(run) + (f": {one_line(run.detail, 600)}" if run.detail else "")

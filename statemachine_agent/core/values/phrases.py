"""How a run and its parts are put into words, alike in a terminal, a diagram and a report."""

from __future__ import annotations

import json

from .message import Message, ToolCall
from .run import RESTING, Run


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.0005 else "<1 ms"
    return f"{seconds:,.1f} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def outcome(run: Run) -> str:
    state = run.state if run.state in RESTING else f"at {run.state}"
    reason = f" ({run.reason})" if run.reason else ""
    totals = [counted(run.turns, "turn"), counted(run.usage.total_tokens, "token")]
    totals += [f"${run.cost:.4g}"] if run.cost else []
    return f"{state}{reason} after {', '.join(totals)}, {duration(run.elapsed)}"


def result_title(result: Message, tool: str) -> str:
    return f"{'error from' if result.is_error else 'result of'} {tool}"


def call_in_full(call: ToolCall) -> str:
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"

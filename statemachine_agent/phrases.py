"""Wording for a run and its parts, shared by the terminal, the diagrams and the reports."""

from __future__ import annotations

import json

from .core.values.message import Message, ToolCall
from .core.values.run import RESTING, Run
from .core.values.story import Decision


def duration(seconds: float) -> str:
    """A time such as "<1 ms", "250 ms" or "3.2 s"."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.0005 else "<1 ms"
    return f"{seconds:,.1f} s"


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 turn" or "1,200 tokens"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def outcome(run: Run) -> str:
    """A run in one line, such as "halted (timeout) after 2 turns, 900 tokens, 3.2 s"."""
    state = run.state if run.state in RESTING else f"at {run.state}"
    reason = f" ({run.reason})" if run.reason else ""
    totals = [counted(run.turns, "turn"), counted(run.usage.total_tokens, "token")]
    totals += [f"${run.cost:.4g}"] if run.cost else []
    return f"{state}{reason} after {', '.join(totals)}, {duration(run.elapsed)}"


def result_title(result: Message, tool: str) -> str:
    return f"{'error from' if result.is_error else 'result of'} {tool}"


def call_in_full(call: ToolCall) -> str:
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"


def decision_in_words(decision: Decision) -> str:
    """Such as "allowed by ann", or "allowed by bo as finance"."""
    name = (
        "Approval's decide=" if decision.is_automatic and decision.by == "<lambda>" else decision.by
    )
    by = f" by {name}" if name else ""
    return decision.verdict + by + (f" as {decision.role}" if decision.role else "")

"""Assertions about runs, whose failures say what happened instead."""

from __future__ import annotations

import re
from types import EllipsisType

from statemachine_agent import Event, Refused, Run, ToolCallEnded, ToolError, WouldRefuse


def assert_path(run: Run, *states: str | EllipsisType) -> None:
    """Assert which states a run went through, from its first state to its present one.

    Args:
        run: The run to check.
        *states: The names of the states, in order. `...` matches any number of states, or none.

    Raises:
        AssertionError: The run took another path. The message shows where the two differ.
    """
    __tracebackhide__ = True
    taken = [*(hop.source for hop in run.path), run.state]
    parts = ["(?:.*\n)*" if each is ... else f"{re.escape(each)}\n" for each in states]
    text = "".join(f"{state}\n" for state in taken)
    if re.fullmatch("".join(parts), text):
        return
    fits = max(n for n in range(len(parts) + 1) if re.match("".join(parts[:n]), text))
    matched = re.match("".join(parts[:fits]), text)
    place = matched[0].count("\n") if matched else 0
    wanted = repr(states[fits]) if fits < len(states) else "the end"
    if fits and states[fits - 1] is ...:
        problem = f"{wanted} never came"
    else:
        found = repr(taken[place]) if place < len(taken) else "the end"
        problem = f"after {place} states, {found} came where {wanted} was expected"
    shown = taken if len(taken) <= 24 else [*taken[:12], f"({len(taken) - 24} more)", *taken[-12:]]
    raise AssertionError(
        f"the run took another path: {problem}\n"
        f"  expected: {' -> '.join('...' if each is ... else each for each in states)}\n"
        f"  taken:    {' -> '.join(shown)}"
        + (f"\n  {run.reason or run.state}: {run.detail}" if run.detail else "")
    )


def raise_tool_errors(event: Event) -> None:
    """An observer that lets an exception in a tool fail the test, with its own traceback.

    Pass it as `on_event=`. A `ToolError` is meant for the model, so it stays an error result.

    Args:
        event: An event of the run. Only a `ToolCallEnded` with an `error` has any effect.
    """
    if isinstance(event, ToolCallEnded) and event.error and not isinstance(event.error, ToolError):
        raise event.error


def raise_rule_errors(event: Event) -> None:
    """Let a bug in a function of a rule fail the test. Pass it as `on_event=raise_rule_errors`.

    Without it, such a function counts as false, so a test of a refusal would pass.

    Args:
        event: Any event of the run.

    Raises:
        Exception: What the function raised, if the event is a refusal for that reason.
    """
    if isinstance(event, Refused | WouldRefuse) and event.error:
        raise event.error

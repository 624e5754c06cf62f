"""When an `Approval` proves that a person has allowed each call to a tool."""

from __future__ import annotations

from statemachine_agent.core.machine.program import Program, is_built_in
from statemachine_agent.middleware import Approval


def is_always_approved(program: Program, tool: str) -> bool:
    """Whether an `Approval` asks about every call, and nothing inside it can then change the call.

    Any `wrap_tool` could, and so could the `wrap` of a middleware that comes after the `Approval`.
    """
    if not all(is_built_in(each.wrap_tool) for each in program.stack):
        return False
    wrapping = next(t.wrapping for t in program.transitions.values() if t.state.runs_tools)
    for each in reversed(wrapping):
        if not is_built_in(each.wrap):
            return False
        if isinstance(each, Approval) and each.stops_every_unapproved_call(tool):
            return True
    return False

"""What the test kit needs of the engine, beyond what a `Step` offers.

The kit's stand-ins must leave the same marks on a run as real work does.
"""

from __future__ import annotations

from typing import NoReturn

from statemachine_agent.core.engine.scope import scope_of
from statemachine_agent.core.middleware import Step
from statemachine_agent.core.values.call import attempt_began, attempt_moved
from statemachine_agent.core.values.errors import LimitReached
from statemachine_agent.core.values.message import Message, ToolCall
from statemachine_agent.core.values.model import Usage
from statemachine_agent.core.values.run import Run
from statemachine_agent.core.values.story import Status


def run_before(step: Step) -> Run:
    """The run as it was when this transition began."""
    return scope_of(step).committed


def mark_entered(step: Step, call: ToolCall, result: Message, status: Status) -> None:
    """Record that the call's tool was entered, and ended as it did in a saved run."""
    active = step._tool_call  # noqa: SLF001
    active.record(attempt_began, call)
    active.record(attempt_moved, -1, status)
    scope_of(step).tool_calls.outputs[active.asked.id] = result.content, status


def charge(step: Step, usage: Usage, cost_so_far: float) -> None:
    """Add usage that no model call accounts for, and raise the run's cost to `cost_so_far`."""
    scope_of(step).model_calls.ledger.add(usage, cost_so_far)


def halt_undeclared(step: Step, halted: Run) -> NoReturn:
    """Halt from inside a hook or a state's work, even if the reason of `halted` is not declared."""
    scope_of(step).update(halted.replace(reason=None, detail=None))
    raise LimitReached(halted.reason or "", halted.detail or "")

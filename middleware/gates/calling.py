"""How `Approval` and `Guard` call a user's check."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from typing import Any

from statemachine_agent import Step


async def call_check(check: Callable[..., Any], subject: object, step: Step) -> Any:
    """Call a check with its subject, and with the step too if it requires two arguments.

    The step goes second, unless the first parameter is named `step` or is annotated as a `Step`.
    """
    try:
        parameters = list(signature(check).parameters.values())
    except ValueError:  # Some built-in functions, such as `bool`, have no signature.
        parameters = []
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if len(required) < 2:
        return await step.call(check, subject)
    is_step_first = required[0].name == "step" or required[0].annotation in (Step, "Step")
    return await step.call(check, *((step, subject) if is_step_first else (subject, step)))

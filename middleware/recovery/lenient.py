"""Reads a call that is not valid, where it is plain what the model meant."""

from __future__ import annotations

import re

from statemachine_agent import Middleware, Next, NextModel, Reply, Request, Run, Step, ToolCall


class Lenient(Middleware):
    """Reads `"250"` as a number and `"false"` as a boolean, where a tool declares those types.

    It also reads an array or an object that was sent as text, a whole number where text is
    declared, arguments that are fenced or encoded twice, and a tool's name in another case or with
    a prefix such as `functions.`. A valid value is never changed, and one with no single reading is
    still refused. Calls are read before `dispatch`, so every gate and rule sees what will run. It
    covers sub-agents too.
    """

    on = frozenset({"call_model", "dispatch"})

    def for_sub_agents(self) -> Lenient:
        return self

    async def wrap(self, step: Step, call_next: Next) -> Run:
        if step.transition == "dispatch":  # For a call that no model has just made, as in a test.
            return await call_next(step.using(run=_read(step, step.run)))
        return _read(step, await call_next(step))

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        reply = await call_next(step, request)
        if all(call.name in step.agent.tools for call in reply.tool_calls):
            return reply
        names = [each.name for each in request.tools]
        return reply.replace(tool_calls=[_named(call, names) for call in reply.tool_calls])


def _read(step: Step, run: Run) -> Run:
    for slot in run.batch:
        tool, call = step.agent.tools.get(slot.call.name), slot.call
        if tool and slot.is_open and not slot.decision:
            arguments = tool.mend(call.arguments, lenient=True)
            if arguments is not call.arguments and isinstance(arguments, dict):
                run = run.edit_call(call.id, arguments)
    return run


def _named(call: ToolCall, names: list[str]) -> ToolCall:
    bare = re.sub(r"^(functions|tools|default_api)[.:]|<\|.*", "", call.name).strip().lower()
    alike = [each for each in names if each.lower() == bare]
    return call.replace(name=alike[0]) if len(alike) == 1 and call.name not in names else call

"""Asks before a tool runs."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from statemachine_agent import Agent, Middleware, Next, Run, Slot, Step, ToolCall

from .calling import call_check

Decide = Callable[..., bool | str | Awaitable[bool | str]]

_CANNOT_WAIT = "A sub-agent cannot wait for a decision. It could as a tool with pauses=True."


class Approval(Middleware):
    """Holds tool calls back until a person, or a function, has decided on them.

    The run pauses before any call of the reply runs. Decide each of `run.pending` with `run.allow`,
    `run.deny` or `run.answer_call`, and run it again.

    It also gates the calls of sub-agents. One that was made a tool with `pauses=True` pauses the
    whole run. Any other cannot, so without `decide` its calls are denied.

    `when` and `decide` take the call. One that requires two arguments also gets the step.

    Args:
        tools: The tools to gate, as functions or names. By default, all that `when` picks.
        when: A function of a call. If it is given, a call is gated only where it returns true.
        decide: A function of a call, which is asked instead of pausing, on the run's time. Only
            `True` allows the call. Text denies it, with that text as the reason.

    Raises:
        TypeError: Neither `tools` nor `when` is given.
        ValueError: As the agent is built, if it has no such tool.
    """

    on = frozenset({"dispatch"})

    def __init__(
        self,
        tools: Iterable[str | Callable[..., Any]] | None = None,
        *,
        when: Callable[..., object] | None = None,
        decide: Decide | None = None,
    ) -> None:
        if callable(tools) or (tools is None and when is None):
            raise TypeError("Approval takes a list of tools, or a function of a call as when=")
        for name, function in [("decide", decide), ("when", when)]:
            if function is not None and not callable(function):
                raise TypeError(f"Approval: {name} is a function of one call, not {function!r}")
        tools = [tools] if isinstance(tools, str) else tools
        self.names = None if tools is None else sorted(map(_name, tools))
        self.decide, self.when, self.pauses = decide, when, decide is None
        self.pauses_for = None if self.names is None else frozenset(self.names)
        self._is_handed_down = False
        gated = [*(self.names or ()), *(["by a rule"] if when else [])]
        self.label = f"Approval {', '.join(gated)}"

    def validate(self, agent: Agent) -> None:
        if not self._is_handed_down:
            inner = {tool.name for each in agent.sub_agents() for tool in each.tools}
            agent.tools.names_of((n for n in self.names or () if n not in inner), "Approval")

    def check_on(self, tool_name: str) -> str | None:
        if self.names is not None and tool_name not in self.names:
            return None
        if self.decide is _cannot_wait:
            return "Approval denies" + (" some calls" if self.when else "")
        who = "a function" if self.decide else "a person"
        return f"{who} approves" + (" some calls" if self.when else "")

    def stops_every_unapproved_call(self, tool_name: str) -> bool:
        """Find out whether a call to a tool gets past this gate only if a person allows it.

        Args:
            tool_name: The tool's name.

        Returns:
            Whether it gates that tool, with no `when` and no `decide`.
        """
        is_gated = self.names is not None and tool_name in self.names
        return is_gated and self.when is None and self.decide in (None, _cannot_wait)

    def for_sub_agents(self) -> Approval:
        return self._deciding_by(self.decide or _cannot_wait)

    def for_pausing_sub_agents(self) -> Approval:
        gate = copy.copy(self)
        vars(gate).update(_is_handed_down=True)
        return gate

    def for_replay(self, decide: Callable[[ToolCall], bool | str]) -> Approval:
        return self._deciding_by(decide) if self.decide else self

    def _deciding_by(self, decide: Decide) -> Approval:
        """The same gate with another callback, for an agent that need not have its tools."""
        gate = copy.copy(self)
        vars(gate).update(decide=decide, pauses=False, _is_handed_down=True)
        return gate

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = step.run
        for slot in step.run.batch:
            run = await self._gated(step, run, slot)
        # A sub-agent's pending calls are for its own gate, and keep no other call from running.
        # Nor does a call that waits only for those whom a rule has named.
        if self.pauses and any(slot.pending and not slot.needs for slot in run.batch):
            names = ", ".join(dict.fromkeys(call.name for call in run.pending))
            return run.pause(f"The run waits for a decision on: {names}.")
        return await call_next(step.using(run=run))

    async def _gates(self, step: Step, call: ToolCall) -> bool:
        """Whether the call needs a decision. `when` is never shown invalid arguments."""
        if self.names is not None and call.name not in self.names:
            return False
        return self.when is None or bool(
            step.why_not(call) or await call_check(self.when, call, step)
        )

    async def _gated(self, step: Step, run: Run, slot: Slot) -> Run:
        """The run, in which this call is held, decided, or left as it was."""
        call = slot.call
        if slot.allowed and slot.is_approved and slot.is_open and self.pauses:
            # On resume the outer middleware run again, and may edit the call a second time.
            # This restores the arguments that the person allowed.
            return run if call == slot.allowed else run.edit_call(call.id, slot.allowed.arguments)
        if not (slot.is_open and await self._gates(step, call)):
            return run
        if refusal := step.why_not(call):  # Nobody need be asked about a call that cannot run.
            return run.answer_call(call.id, refusal, is_error=True)
        if self.decide is None:
            return run.hold_call(call.id)
        by = getattr(self.decide, "__name__", type(self.decide).__name__)
        return run.decide_call(call.id, await call_check(self.decide, call, step), by)


async def _cannot_wait(call: ToolCall) -> str:
    return _CANNOT_WAIT


def _name(tool: object) -> str:
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", tool))

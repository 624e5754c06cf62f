"""A valid run in any state, in one line."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from statemachine_agent import Agent, Message, Reply, Request, Run, ToolCall, ToolError, Usage
from statemachine_agent.core.functions.execution import to_text
from statemachine_agent.core.machine.table import State
from statemachine_agent.core.settings import choices
from statemachine_agent.policy.enforce.knowledge import STARTING_PHASE
from statemachine_agent.policy.language.conditions import Phase, given_name
from statemachine_agent.policy.language.holder import phases_of

from .copies import standing_for, unobserving
from .scripted import ScriptedModel, reply

Said = str | ToolCall | Reply
Earlier = ToolCall | tuple[ToolCall, object]


def run_in(
    state: str,
    *said: Said,
    agent: Agent | None = None,
    goal: str = "The goal.",
    history: Iterable[Message] = (),
    phase: str | Phase | None = None,
    after: Iterable[Earlier] = (),
    tokens: int | None = None,
    deps: Any = None,
    **fields: Any,
) -> Run:
    """Build a valid run in any state, without running anything up to it.

    Args:
        state: A working state, or "done", "halted" or "paused".
        *said: What the model has just said: text and calls, or one whole `Reply`. In "dispatch"
            and "paused" the calls are open. In any other state each has the result "ok". Text alone
            is the proposed answer, in a state that comes after a turn.
        agent: Pass it if it has custom states, or if the middleware under test read `run.request`.
            That request offers the tools that the agent's `SelectTools` chooses.
        goal: The run's goal.
        history: The messages before the goal.
        phase: The phase to be in, for an agent with `Phases`. The calls of `after` are made there.
        after: Calls that have run already, each in a turn of its own. Each is a call, whose result
            is "ok", or a pair of a call and what its tool returned. A `ToolError` is a failure.
        tokens: The usage so far.
        deps: What `SelectTools` gets as `step.deps`. If you pass none and its function fails, the
            request offers every tool.
        **fields: Any of `Run`'s own, such as `turns` or `elapsed`.

    Returns:
        The run, for `agent.step`.

    Raises:
        ValueError: There is no such state or phase, or `messages=` lacks the calls that are open.
    """
    run = arranged(agent, state, said, begun(agent, goal, history, phase, after), tokens, fields)
    if agent is None or "request" in fields:
        return run
    try:
        return with_selected_tools(agent, run, deps)
    except Exception:
        if deps is not None:
            raise
        return run  # A test may well give its deps only to the step that follows.


def begun(
    agent: Agent | None,
    goal: str,
    history: Iterable[Message],
    phase: str | Phase | None,
    after: Iterable[Earlier],
) -> Run:
    """A run that started in `phase`, and has made the calls of `after`."""
    run = (agent or Agent(ScriptedModel([]))).start(goal, history)
    if phase is not None:
        if agent is None or (machine := phases_of(agent.program)) is None:
            raise ValueError("phase= needs an agent that has Phases")
        if (name := given_name(phase)) not in machine.phases:
            raise ValueError(f"no phase is named {name!r}; {choices(name, machine.phases)}")
        run = run.with_note(STARTING_PHASE, name)
    for each in [after] if isinstance(after, ToolCall) else after:
        made, returned = each if isinstance(each, tuple) else (each, "ok")
        if not isinstance(made, ToolCall):
            raise TypeError(f"after= takes calls, and pairs of a call and its result; not {each!r}")
        if agent and made.name not in (names := [tool.name for tool in agent.program.tools]):
            raise ValueError(f"after=: no tool is named {made.name!r}; {choices(made.name, names)}")
        run, failed = run.with_reply(reply(made)), isinstance(returned, ToolError)
        result = run.batch[0].call.result(
            str(returned) if failed else to_text(returned), is_error=failed
        )
        run = run.replace(messages=run.messages.plus(result), batch=(), reply=None)
    return run


def arranged(
    agent: Agent | None,
    state: str,
    said: tuple[Said, ...],
    run: Run,
    tokens: int | None,
    fields: dict[str, Any],
) -> Run:
    """Put a run from `begun` into `state`, as `run_in` says. No middleware edits its request."""
    program = (agent or Agent(ScriptedModel([]))).program
    if state not in program.table.names:
        raise ValueError(f"no state is named {state!r}; {choices(state, program.table.names)}")
    does = program.transitions[state].state if state in program.transitions else State(state)

    is_before_a_turn = does.begins_turn or state == program.first_state
    if said or not is_before_a_turn:
        run = run.replace(request=agent and program.request(run.messages, run.marks))
        run = _after_reply(run, said, calls_are_open=does.runs_tools or state == "paused")
    if is_before_a_turn:
        run = run.replace(request=None, reply=None, proposal=None)
    elif state == "paused":
        dispatch = next(each.name for each in program.table.states if each.runs_tools)
        run = run.replace(state=dispatch).pause()
    elif state == "halted":
        run = run.replace(proposal=None).halt("interrupted")
    elif state == "done":
        run = run.replace(answer=run.proposal or "The answer.")

    if tokens is not None:
        run = run.replace(usage=Usage(tokens))
    run = run.replace(state=state, **fields)
    if run.batch and not (run.messages and run.messages[-1].tool_calls):
        raise ValueError(
            "messages= replaces the whole transcript, and so the reply whose calls are open; "
            "for the messages before the goal, pass history="
        )
    if does.counts_turn and agent and "request" not in fields:
        return run.replace(request=program.request(run.messages, run.marks))
    return run


def _after_reply(run: Run, said: tuple[Said, ...], calls_are_open: bool) -> Run:
    parts = [part for part in said if not isinstance(part, Reply)]
    if len(parts) < len(said) and len(said) > 1:
        raise TypeError("give either one Reply, or text and calls")
    whole = said[0] if said and isinstance(said[0], Reply) else reply(*parts or ["Some text."])
    run = run.with_reply(whole).replace(usage=whole.usage or Usage())
    if calls_are_open:
        return run
    results = [slot.result or slot.call.result("ok") for slot in run.batch]
    proposal = whole.text if said and not results else None
    return run.replace(messages=run.messages + results, batch=(), proposal=proposal)


def with_selected_tools(agent: Agent, run: Run, deps: Any) -> Run:
    """`run`, with only those tools in its request that a real turn would have offered."""
    tools_matter = run.batch or run.reply is None
    if run.request is None or not tools_matter or not any(m.selects_tools for m in agent.stack):
        return run
    selected = _selection(agent, run, run.request, deps)
    return run.replace(request=run.request.replace(tools=selected.tools))


def _selection(agent: Agent, run: Run, request: Request, deps: Any) -> Request:
    """This turn's request, assembled with only those middleware that select tools."""
    selecting = [unobserving(each) for each in agent.stack if each.selects_tools]
    for each in selecting:
        each.tools = ()  # The agent's tools include these already.
        each.on = ("start",)  # Its own `on` may name states that the standard loop lacks.
    selector = Agent(agent.model, agent.tools, agent.system, selecting, clock=agent.clock)
    assemble = selector.program.first_state
    turns_before = max(0, run.turns - (run.reply is not None))
    before = run.replace(state=assemble, messages=request.messages, turns=turns_before)
    before = before.replace(request=None, reply=None, batch=(), paused=False)
    return standing_for(None, selector).step(before, deps=deps).request or request

"""Plays a saved run back under an agent's present stack, with no model and no tool."""

from __future__ import annotations

from collections.abc import Collection
from itertools import zip_longest
from typing import Any

import attrs

from statemachine_agent import Agent, Message, Middleware, Run, last_run
from statemachine_agent.core.concurrency.blocking import wait_for
from statemachine_agent.core.functions.sub_agent import SubAgent
from statemachine_agent.core.machine.declarations import halts_of
from statemachine_agent.core.printable import one_line
from statemachine_agent.middleware import Redact

from ..copies import standing_for, unobserving
from .playback import InnerStandIn, OuterStandIn, SavedClock, sparing_saved_texts
from .recording import Differs, Recording
from .verdicts import OtherVerdict, first_other_verdict

_FROM_OUTSIDE = ("interrupted", "rate_limit", "quota")
"""Halt reasons whose cause lies outside the run. A replay cannot repeat those, so it ends there."""


@attrs.frozen
class Replay:
    """What `replay` found. It is true if nothing differs, so `assert replay(...)` is a test."""

    run: Run
    """The replayed run, up to the difference."""
    difference: str | None
    """The first difference in words, with its turn and transition; or None."""

    def __bool__(self) -> bool:
        return self.difference is None

    def __repr__(self) -> str:
        return self.difference or f"the same as the saved run, over {self.run.turns} turns"


def replay(agent: Agent, saved: Run, *, deps: Any = None, requests: bool = True) -> Replay:
    """Play a saved run back, and find the first point at which the agent does something else.

    No model and no tool is called. Replies, results, decisions, tokens and time come from the run.
    The middleware and custom states are the agent's own, and really run, but observers do not.
    Then the run of each sub-agent that is a tool is played back in the same way. A call that the
    agent's rules now refuse, allow or ask about, and did not then, is a difference.

    Args:
        agent: The agent as it is now.
        saved: A run that it, or an earlier version of it, made.
        deps: What middleware get as `step.deps`.
        requests: Whether a changed system prompt, list of tools or window is a difference.

    Returns:
        The first difference, if there is one.
    """
    other_verdict = first_other_verdict(agent, saved, deps)
    return _replay_tree(agent, saved, deps, requests, _FROM_OUTSIDE, other_verdict)


def _replay_tree(
    agent: Agent,
    saved: Run,
    deps: Any,
    requests: bool,
    outside: Collection[str],
    other_verdict: OtherVerdict | None = None,
) -> Replay:
    if not (own := wait_for(_replay_one(agent, saved, deps, requests, outside, other_verdict))):
        return own
    program = agent.program
    # A sub-agent also halts at its parent's budgets and deadline, which its own replay lacks.
    outside = [*outside, *(b.reason for name, b in program.bounds.items() if name != "turns")]
    outside += ["timeout"] if "tool_seconds" in program.bounds else []
    for record in saved.calls():
        tool = program.tools.get(record.call.name)
        if record.run and not record.depth and isinstance(tool, SubAgent):
            sub_agent = program.as_sub_agent(tool.agent, tool.pauses)
            if not (below := _replay_tree(sub_agent, record.run, deps, requests, outside)):
                return Replay(own.run, f"in the sub-agent {tool.name}, {below.difference}")
    return own


async def _replay_one(
    agent: Agent,
    saved: Run,
    deps: Any,
    requests: bool,
    outside: Collection[str],
    other_verdict: OtherVerdict | None = None,
) -> Replay:
    recording, clock = Recording(saved), SavedClock()
    player, from_outside = _player(agent, recording, requests, clock)
    from_outside += outside
    goal = saved.messages[saved.goal_index]
    run = player.start(goal, saved.messages[: saved.goal_index])
    run = run.replace(id=saved.id, notes=saved.first_notes, conversation=saved.conversation)
    while not run.finished and not _is_at_the_end(run, saved, from_outside):
        before = run
        if other_verdict and run.batch and run.turns == other_verdict.turn:
            return Replay(run, _at(agent, run, other_verdict.difference))
        clock.saved_time = recording.time_of_next_transition(run)
        try:
            run = await player.astep(recording.decided(run), deps=deps, on_event=lambda _: None)
        except Differs as differs:
            return Replay(last_run(differs) or run, _at(agent, before, str(differs)))
        recording.note_time_spent(before, run)
        if difference := _in_messages(run, saved, len(before.messages)):
            return Replay(run, _at(agent, before, difference))
    if run.finished and _outcome(run) != _outcome(saved):
        difference = f"it is {_outcome(run)}; the saved run is {_outcome(saved)}"
        return Replay(run, _at(agent, before, difference))
    return Replay(run, None)


def _player(
    agent: Agent, recording: Recording, requests: bool, clock: SavedClock
) -> tuple[Agent, list[str]]:
    """The copy of the agent that plays the run back, and the halt reasons that it cannot repeat.

    The copy has an `OuterStandIn` before the agent's middleware, and an `InnerStandIn` after them.
    """
    inner = InnerStandIn(recording, requests, agent.models())
    stack: list[Middleware] = []
    from_outside: list[str] = []
    for each in agent.stack:
        if isinstance(each, Redact):
            stack.append(sparing_saved_texts(each, recording))
        elif (offline := each.for_replay(recording.verdict)) is not None:
            stack.append(unobserving(offline))
        else:
            from_outside += [r for name in agent.program.transitions for r in halts_of(each, name)]
    stack = [OuterStandIn(recording, inner), *stack, inner]
    player = agent.replace(model=inner.model_for(agent.model), middleware=stack, clock=clock)
    return standing_for(agent, player), from_outside


def _is_at_the_end(run: Run, saved: Run, from_outside: Collection[str]) -> bool:
    """Whether the replay has come to where the saved run waits, or was stopped from outside."""
    if saved.finished and saved.reason not in from_outside:
        return False
    if saved.state == "paused" and saved.path[-1].waits:
        return (run.state, run.turns) == (saved.paused_at, saved.turns)
    if saved.state == "paused":
        return (run.state, run.turns, run.paused_at) == ("paused", saved.turns, saved.paused_at)
    state = saved.halted_in or saved.state
    turns = saved.path[-2].turns if saved.finished and len(saved.path) > 1 else saved.turns
    return (run.state, run.turns) == (state, turns)


def _at(agent: Agent, run: Run, difference: str) -> str:
    transition = agent.program.transitions.get(run.state)
    turn = run.turns + (transition is not None and transition.state.begins_turn)
    return f"turn {turn}, {run.state}: {difference}"


def _in_messages(run: Run, saved: Run, start: int) -> str | None:
    pairs = zip_longest(run.messages[start:], saved.messages[start : len(run.messages)])
    for place, (now, then) in enumerate(pairs, start):
        if now != then:
            return f"message {place} is {_shown(now)}; the saved one is {_shown(then)}"
    return None


def _shown(message: Message | None) -> str:
    if message is None:
        return "missing"
    calls = "".join(f" {call.name}({call.arguments})" for call in message.tool_calls)
    return f"{'error' if message.is_error else message.role}: {one_line(message.content + calls)!r}"


def _outcome(run: Run) -> str:
    state = f"{run.state} ({run.reason})" if run.reason else run.state
    answer = "" if run.answer is None else f", with the answer {run.answer!r}"
    return f"{state} after {run.turns} turns and {len(run.messages)} messages{answer}"

"""Checks one hostile run against the rules in docs/runs.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from statemachine_agent import (
    Agent,
    Event,
    Message,
    ModelCallStarted,
    Run,
    RunEnded,
    ToolCallEnded,
    Transitioned,
)

from .hostile import HostileModel, World


def broken_rules(agent: Agent, world: World, run: Run, events: Sequence[Event]) -> Iterator[str]:
    """A sentence for each rule that the run broke. `events` are all that it sent."""
    own = [event for event in events if not event.depth]
    committed = [event.run for event in own if isinstance(event, Transitioned)]
    for check in (_limits(agent, world, run), _calls(world, run, own), _answer(run, committed)):
        yield from check

    spent = run.usage.total_tokens
    models = agent.models()
    exact = world.all_reported and all(isinstance(model, HostileModel) for model in models)
    if spent < world.billed or (exact and spent != world.billed):
        yield f"rule 5 (every billed token is counted): {world.billed} billed, {spent} counted"
    if not all(later.messages.starts_with(each.messages) for each, later in pairwise(committed)):
        yield "rule 7 (the history is append-only): a committed message changed"
    if any(_alters_vendor_fields(event) for event in events):
        yield "rule 7 (vendor fields return unchanged): a request lost one; use message.replace()"
    if Run.from_json(run.to_json()) != run:
        yield "a run is saved whole: this one changed on its way through JSON"


def _alters_vendor_fields(event: Event) -> bool:
    """Whether a turn's request has other vendor fields than the history.

    It can tell only if the request's messages line up with the history, as they do when no window
    is in use.
    """
    if not isinstance(event, ModelCallStarted) or event.run.state != "call_model":
        return False
    sent, kept = event.request.messages, event.run.messages
    lined_up = [each.role for each in sent] == [each.role for each in kept]
    return lined_up and [each.vendor for each in sent] != [each.vendor for each in kept]


def _limits(agent: Agent, world: World, run: Run) -> Iterator[str]:
    """Rule 1: the run ended with a result, within all its bounds."""
    if not run.finished or (run.state == "halted") != bool(run.reason and run.detail):
        yield f"rule 1 (a limit is a result): the run ended as {run!r}"
    used = {"turns": run.turns, "tokens": world.billed, "dollars": run.cost, "seconds": run.elapsed}
    for quantity, bound in agent.bounds.items():
        if used.get(quantity, 0) > bound.limit + 1e-9:
            yield f"rule 1 (limits hold): {used[quantity]} {quantity}, under a limit of {bound}"


def _calls(world: World, run: Run, events: Sequence[Event]) -> Iterator[str]:
    """Rules 2 and 3: each call has one result, and ran only if and as often as it was allowed."""
    rule = "rule 2 (each call has one result, in call order)"
    if fault := _unpaired(run.messages):
        yield f"{rule}: in the history, {fault}"
    for request in world.requests:
        if fault := _unpaired(request.messages):
            yield f"{rule}: in a request, {fault}"
    calls = sum(len(message.tool_calls) for message in run.messages[run.goal_index :])
    ended = sum(isinstance(event, ToolCallEnded) for event in events)
    if ended != calls or not isinstance(events[-1], RunEnded):
        yield f"{rule}: {calls} calls, and {ended} events that end one"
    allowed = Counter(world.usable) + Counter(_tickets_from_a_cache(events))
    for (name, ticket), times in world.ran.items():
        if ticket not in allowed:
            yield f"rule 3 (only valid calls from whole replies run): {name}({ticket!r}) ran"
        if times > max(1, allowed[ticket]) and name != "flaky":
            yield f"{rule}: {name}({ticket!r}) is not repeatable, and ran {times} times"


def _tickets_from_a_cache(events: Sequence[Event]) -> Iterator[Any]:
    """The tickets of the calls in replies that came from a middleware, such as a cache.

    Replies that were cut off or declined are left out, since their calls must not run.
    """
    for run in (e.run for e in events if isinstance(e, Transitioned) and e.source == "call_model"):
        was_asked = any(each.is_turn and each.sent for each in run.path[-1].exchanges)
        if run.reply and not was_asked and run.reply.stop not in ("length", "refusal"):
            every = (call.arguments for call in run.reply.tool_calls)
            yield from (each.get("ticket") for each in every if isinstance(each, dict))


def _unpaired(messages: Sequence[Message]) -> str | None:
    """Describe the first place where calls and results do not pair up in order, if there is one."""
    waiting: list[str] = []
    for index, message in enumerate(messages):
        expected = waiting.pop(0) if waiting else None
        if (message.tool_call_id if message.role == "tool" else None) != expected:
            due = f"the result of {expected!r}" if expected else "no result"
            return f"message {index} is from the {message.role}, where {due} is due"
        waiting += [call.id for call in message.tool_calls]
        if len(set(waiting)) < len(waiting):
            return f"message {index} has two calls with one id"
    return f"the call {waiting[0]!r} has no result" if waiting else None


def _answer(run: Run, committed: Sequence[Run]) -> Iterator[str]:
    """Rule 4: only a whole answer ends a run as `done`, and no limit discards one."""
    rule = "rule 4 (only a whole answer is done, even on the last turn)"
    stop = run.reply.stop if run.reply else None
    if run.state == "done" and (stop in ("length", "refusal") or not (run.answer or "").strip()):
        yield f"{rule}: {run!r} is done on a reply that stopped as {stop!r}"
    lost = run.proposal is not None and run.answer is None and len(committed) > 1
    if lost and run.reason in ("max_turns", "token_budget", "cost_budget"):
        yield f"{rule}: {run.reason} halted a run whose answer stood"

"""The rules hold for trees of hostile agents that pause, are saved at every rest, and are forked.

CASES=10000 runs the long version.
"""

import os

from hypothesis import event, example, given, settings

from statemachine_agent import Agent, Run
from statemachine_agent import middleware as m
from statemachine_agent.testing.hostile import World
from statemachine_agent.testing.rules import broken_rules

from .stacks import MAKERS, SEEDS, STACKS


def hostile_tree(picks, seed):
    """Three levels under a gate. One reply can run several sub-agents side by side."""
    world, agent = World(seed), None
    stack = [MAKERS[name](world, size, flag) for name, size, flag in picks]
    stack.insert(world.dice.randrange(len(stack) + 1), m.Approval(["work", "verbose"]))
    for middleware in ([m.MaxTurns(2)], [m.MaxTurns(2), m.ToolCallLimit(5)], stack):
        tools, pauses = list(world.tools), world.dice.random() < 0.85
        for name in ("delegate", "flaky") if agent else ():
            tools = [each for each in tools if getattr(each, "name", "") != name]
            tools.append(agent.as_tool(name, "Hand over a task.", pauses=pauses))
        agent = Agent(Delegating(world), tools, middleware=middleware, clock=world.clock)
    return agent, world


class Delegating:
    """A hostile model whose calls to `flaky` hand over a task, so that sub-agents are common."""

    name = "hostile"

    def __init__(self, world):
        self.inner = world.model()
        self.count_tokens = self.inner.count_tokens

    async def complete(self, request):
        reply = await self.inner.complete(request)
        calls = [
            call.replace(arguments={"task": "A part."}) if call.name == "flaky" else call
            for call in reply.tool_calls
        ]
        return reply.replace(tool_calls=calls)


def to_the_end(agent, world, run, events):
    """Decide some of what is pending at each rest, on a copy that has been saved and loaded."""
    decided = set()
    while not (run := agent.run(run, on_event=events.append)).finished:
        text = run.to_json()
        run = Run.from_json(text)
        assert run.to_json() == Run.from_json(run.to_json()).to_json()
        event("paused for a sub-agent" if run.path[-1].waits else "paused")
        pending = run.pending
        for call in world.dice.sample(pending, world.dice.randint(1, len(pending))):
            assert call.id not in decided
            decided.add(call.id)
            run = run.allow(call.id) if world.dice.random() < 0.7 else run.deny(call.id)
    return run


@settings(max_examples=int(os.environ.get("CASES", 100)))
@given(STACKS, SEEDS)
@example([("MaxTurns", 12, False), ("Approval", 12, False)], 349)  # Two gates hold one call.
def test_every_tree_keeps_the_rules(picks, seed):
    (agent, world), events = hostile_tree(picks, seed), []
    run = to_the_end(agent, world, agent.start("Reach the goal."), events)
    assert list(broken_rules(agent, world, run, events)) == []

    calls = run.calls()
    ran = {ticket for name, ticket in world.ran if name in ("work", "verbose")}
    gated = [each for each in calls if each.call.name in ("work", "verbose", "alone")]
    entered = [each for each in gated if each.status != "not_run"]
    assert {each.call.arguments["ticket"] for each in entered} >= ran
    assert all(each.decision.verdict == "allowed" for each in entered if each.call.name != "alone")

    fork = run.fork(world.dice.randint(0, run.turns))
    billed = world.billed - fork.usage.total_tokens
    ended = to_the_end(agent, world, Run.from_json(fork.to_json()), [])
    used = {"turns": ended.turns, "tokens": world.billed - billed, "dollars": ended.cost}
    assert all(used.get(name, 0) <= bound.limit + 1e-9 for name, bound in agent.bounds.items())
    assert ended.messages.starts_with(fork.messages)

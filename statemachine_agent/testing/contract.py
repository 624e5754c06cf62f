"""Runs a middleware against hostile generated runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from statemachine_agent import (
    Agent,
    ContractError,
    Event,
    Machine,
    Middleware,
    ToolCall,
    ToolRegistry,
)
from statemachine_agent.middleware import (
    DoneTool,
    HistoryWindow,
    MaxTurns,
    Retry,
    Timeout,
    TokenBudget,
)

from .hostile import World
from .rules import broken_rules

_MOST_PAUSES = 100


def check_contract(
    middleware: Middleware,
    *,
    runs: int = 200,
    seed: int = 0,
    tools: Iterable[Callable[..., Any]] = (),
    machine: Machine | None = None,
    deps: Any = None,
    shares_state: bool = False,
    calls: Iterable[ToolCall] = (),
) -> None:
    """Test that a middleware keeps the rules of a run, over many generated runs.

    In each run it stands at a random place among built-in middleware, around a model and tools that
    fail in every way. Time is faked, and calls that wait for approval are decided at random.

    Args:
        middleware: The middleware to test. The same instance serves all the runs.
        runs: How many runs to try.
        seed: The seed of the first run. Each later run takes the next number.
        tools: Tools that the middleware needs the agent to have. The model calls one only if it is
            named in `calls`.
        machine: A custom machine, if the middleware needs one.
        deps: What the middleware gets as `step.deps`.
        shares_state: Allow the middleware to change its own attributes, because it shares state
            between runs on purpose. Otherwise that is a fault.
        calls: Calls for the model to make among its own, so that a middleware which acts on one
            tool is really tested. A tool that is not in `tools` gets a stand-in that may fail.

    Raises:
        AssertionError: A rule was broken. The message names it, and the seed that repeats the run.
    """
    __tracebackhide__ = True
    given, calls = ToolRegistry(tools), list(calls)
    for number in range(seed, seed + runs):
        world = World(number, calls)
        stack, every = _stack(world, middleware), _tools(world, given, middleware)
        agent = Agent(world.model(), every, "", stack, machine=machine, clock=world.clock)
        again = f"\n  stack: {stack}\n  to repeat this run: seed={number}, runs=1"
        if shares_state and number > seed:
            again += f"\n  if earlier runs played a part: seed={seed}, runs={number - seed + 1}"
        before = _state(middleware)
        try:
            faults = list(_faults(agent, world, deps))
        except ContractError as error:
            raise AssertionError(
                f"{middleware!r} broke the contract of hooks: {error}{again}"
            ) from error
        except Exception as error:
            problem = f"rule 1 (a run ends as a result, not an exception): it raised {error!r}"
            raise AssertionError(f"{middleware!r} broke {problem}{again}") from error
        changed = [name for name, value in _state(middleware).items() if before.get(name) != value]
        if changed and not shares_state:
            faults.append(f"the rule that a run's state is in run.notes: self.{changed[0]} changed")
        if faults:
            raise AssertionError(f"{middleware!r} broke {faults[0]}{again}")


def _stack(world: World, middleware: Middleware) -> list[Middleware]:
    """The middleware under test and a random choice of built-in ones, in random order."""
    dice = world.dice
    others = [TokenBudget(dice.choice([300, 3000, 9000])), Timeout(50.5), Retry(), HistoryWindow(4)]
    offered = [getattr(tool, "name", None) for tool in middleware.tools]
    others += [] if "done" in offered else [DoneTool()]
    stack = [middleware, MaxTurns(dice.randint(1, 8), wrap_up=dice.random() < 0.3)]
    stack += dice.sample(others, dice.randrange(len(others) + 1))
    dice.shuffle(stack)
    return stack


def _tools(world: World, given: ToolRegistry, middleware: Middleware) -> ToolRegistry:
    """The world's tools, the user's, and a stand-in for each other tool that the user calls."""
    every = ToolRegistry([*world.tools, *given])
    known = {each.name for each in (*every, *ToolRegistry(middleware.tools))}
    for name in sorted({each.name for each in world.own_calls} - known):
        every.register(world.stand_in(name))
    return every


def _state(middleware: Middleware) -> dict[str, str]:
    """The `repr` of each plain attribute of the middleware, to tell whether a run changes one."""
    members = {**vars(type(middleware)), **vars(middleware)}
    plain = (int, float, str, list, dict, set, type(None))
    return {k: repr(v) for k, v in members.items() if isinstance(v, plain) and k[:2] != "__"}


def _faults(agent: Agent, world: World, deps: Any) -> Iterator[str]:
    """Run the agent to its end, deciding pending calls at random, and yield each broken rule."""
    events: list[Event] = []
    run = agent.start("Reach the goal.")
    for _ in range(_MOST_PAUSES):
        run = agent.run(run, deps=deps, on_event=events.append)
        if run.finished:
            yield from broken_rules(agent, world, run, events)
            return
        for call in run.pending:
            run = run.allow(call.id) if world.dice.random() < 0.7 else run.deny(call.id)
    yield f"the rule that a run can end: it paused {_MOST_PAUSES} times, with every call decided"

"""The changed copies of agents and middleware that the kit runs in place of the user's own."""

from __future__ import annotations

import copy
from types import MethodType
from weakref import WeakKeyDictionary, WeakSet

from statemachine_agent import Agent, Middleware

_originals: WeakKeyDictionary[Agent, Agent | None] = WeakKeyDictionary()
of_one_middleware: WeakSet[Agent] = WeakSet()
"""The agents that `fire_alone` has built. Coverage lists them, and leaves them out of its total."""


def standing_for(original: Agent | None, stand_in: Agent) -> Agent:
    """Have coverage count the steps of `stand_in` for `original`, or with None, not at all."""
    _originals[stand_in] = original
    return stand_in


def original_of(agent: Agent) -> Agent | None:
    """The agent whose coverage the steps of `agent` count towards, or None if they do not count."""
    return _originals.get(agent, agent)


def unobserving(middleware: Middleware) -> Middleware:
    """A copy of one member of a flattened stack, without its parts, `observe` and `attend`."""
    alone = copy.copy(middleware)
    hooks = {name: MethodType(getattr(Middleware, name), alone) for name in ("observe", "attend")}
    vars(alone).update(hooks, parts=())
    return alone

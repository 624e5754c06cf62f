"""A backward search over partial states, which knows nothing of policies.

A partial state says which values each variable may not have. It is one integer, with a bit set for
each such value. So 0 stands for every state, `a | b` is where both hold, and only the variables
that matter to a goal are ever looked at. Every variable starts at its value 0.
"""

from __future__ import annotations

import heapq
import random
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

MOST_STATES = 3000
"""A search gives up once it has gone through this many partial states."""


class TooLarge(Exception):
    """A search, or the preparation of one, has passed `MOST_STATES`."""


class Variable(NamedTuple):
    shift: int
    size: int

    @property
    def bits(self) -> int:
        return ((1 << self.size) - 1) << self.shift

    def among(self, *values: int) -> int:
        """The partial state in which it has one of these values."""
        return self.bits & ~sum(1 << (self.shift + each) for each in set(values))


class Action(NamedTuple):
    """One thing that can happen, with one outcome."""

    guards: Sequence[int]
    """It can happen in any of these partial states."""
    effects: Sequence[tuple[Variable, tuple[int, ...]]]
    """For each variable that it changes, and each old value: a bit for each possible new value."""
    cost: int
    about: Any


class Space:
    """The variables of one search. Each has a spare bit above it, for `is_empty`."""

    def __init__(self) -> None:
        self._variables: dict[Hashable, Variable] = {}
        self._lowest = self._spare = self._all = 0

    def variable(self, name: Hashable, size: int) -> Variable:
        if name not in self._variables:
            self._variables[name] = made = Variable(self._spare.bit_length(), size)
            self._lowest |= 1 << made.shift
            self._all |= made.bits
            self._spare |= 1 << (made.shift + size)
        return self._variables[name]

    def is_empty(self, state: int) -> bool:
        """Whether some variable has no value left. Adding 1 then carries into its spare bit."""
        return bool((state + self._lowest) & self._spare)

    def opposite(self, state: int) -> int:
        """The opposite of a partial state that constrains one variable."""
        return next(each.bits for each in self._variables.values() if state & each.bits) & ~state

    def shortest(
        self, goals: Iterable[tuple[int, Any]], actions: Sequence[Action]
    ) -> list[tuple[Any, int]] | None:
        """A cheapest way to a goal; or None, if there is none.

        It has the `about` of each action and then the goal's, each with the state that must follow.
        """
        for state, way in self._backward(goals, actions):
            if not state & self._lowest:
                steps = []
                while way:
                    step, way = way
                    steps.append(step)
                return steps
        return None

    def some_reachable(self, actions: Sequence[Action], steps: int) -> set[int]:
        """Whole states that random runs go through. Each has the bit of each variable's value.

        Such a state lies within a partial one if they share no bit. So a goal that is easy to reach
        needs no search.
        """
        dice, state, seen = random.Random(0), self._lowest, {self._lowest}
        for step in range(steps if actions else 0):
            state = state if step % 300 else self._lowest
            action = dice.choice(actions)
            if any(not guard & state for guard in action.guards):
                for variable, new_values in action.effects:
                    possible = new_values[
                        ((state & variable.bits) >> variable.shift).bit_length() - 1
                    ]
                    new = dice.choice([n for n in range(variable.size) if possible >> n & 1])
                    state = state & ~variable.bits | 1 << (variable.shift + new)
                seen.add(state)
        return seen

    def _never_had(self, actions: Sequence[Action]) -> int:
        """The bits of values that no run gives a variable, even if it could keep all old ones."""
        possible, before = self._lowest, 0
        while possible != before:
            before = possible
            for action in actions:
                if any(not self.is_empty(each | self._all & ~possible) for each in action.guards):
                    for (shift, _), new_values in action.effects:
                        for old, new in enumerate(new_values):
                            possible |= new << shift if possible >> (shift + old) & 1 else 0
        return self._all & ~possible

    def never_reaching(self, goals: Iterable[int], actions: Sequence[Action]) -> list[int]:
        """The states from which no way leads to a goal."""
        reaching = [state for state, _ in self._backward(((g, None) for g in goals), actions)]
        # The search has left out the states that no run is ever in, so they are left out here too.
        rest = [self._never_had(actions)]
        for other in sorted(reaching, key=int.bit_count):
            constrained = [each for each in self._variables.values() if other & each.bits]
            outside = [each.bits & ~other for each in constrained]
            apart = [state for state in rest if self.is_empty(state | other)]
            split = (s | part for s in rest if not self.is_empty(s | other) for part in outside)
            rest = self.simplified([*apart, *split])
        return rest

    def simplified(self, states: Iterable[int]) -> list[int]:
        """Drop each partial state that is empty, or that lies within another."""
        kept: list[int] = []
        for state in sorted(set(states), key=lambda each: (each.bit_count(), each)):
            if not self.is_empty(state) and all(other & ~state for other in kept):
                kept.append(state)
                if len(kept) > MOST_STATES:
                    raise TooLarge
        return kept

    def _backward(
        self, goals: Iterable[tuple[int, Any]], actions: Sequence[Action]
    ) -> Iterator[tuple[int, Any]]:
        """Each partial state that leads to a goal, with its way there as nested pairs.

        Those that may begin the cheapest run come first. So a rule that needs twelve facts costs
        twelve steps, and not one for each of their subsets.
        """
        goals = list(goals)  # They may bring variables of their own.
        never = self._never_had(actions)
        changing = [(sum(variable.bits for variable, _ in each.effects), each) for each in actions]
        shares = _least_costs(actions)
        order, queue, seen = count(), list[tuple[float, int, int, int, Any]](), dict[int, int]()
        done: list[tuple[int, int]] = []

        def add(state: int, cost: int, way: Any) -> None:
            if seen.get(state, cost + 1) > cost and not self.is_empty(state | never):
                seen[state] = cost
                to_come = sum(share for bit, share in shares if state & bit)
                heapq.heappush(queue, (round(cost + to_come, 6), -cost, next(order), state, way))

        for state, about in goals:
            add(state, 0, ((about, state), None))
        while queue:
            _, minus_cost, _, state, way = heapq.heappop(queue)
            cost, others = -minus_cost, ~state
            if any(not other & others and spent <= cost for other, spent in done):
                continue
            if len(done) == MOST_STATES:
                raise TooLarge
            done.append((state, cost))
            yield state, way
            for changed, action in changing:
                # An action helps only if it leads into this state from outside it.
                if changed & state and state & ~(before := _before(state, changed, action)):
                    for guard in action.guards:
                        add(before | guard, cost + action.cost, ((action.about, state), way))


def _before(state: int, changed: int, action: Action) -> int:
    """The partial state from which the action's effects lead into `state`."""
    before = state & ~changed
    for (shift, _), new_values in action.effects:
        for old, new in enumerate(new_values):
            if not new << shift & ~state:  # Each value that it may get is ruled out.
                before |= 1 << (shift + old)
    return before


def _least_costs(actions: Sequence[Action]) -> list[tuple[int, float]]:
    """For each variable: the bit of its first value, and the least that a change of it costs."""
    least: dict[int, float] = {}
    for action in actions:
        moved = [
            1 << variable.shift for variable, new_values in action.effects if new_values[0] > 1
        ]
        for bit in moved:
            least[bit] = min(least.get(bit, 1), action.cost / len(moved))
    return list(least.items())

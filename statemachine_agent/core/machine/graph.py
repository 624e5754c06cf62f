"""Searches of a table's graph. They take every edge as possible, whatever its condition."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from ..limits.bounds import Bound
from .table import Table

Pair = tuple[str, str]
"""An edge, as its source and its destination."""


def pairs(table: Table) -> list[Pair]:
    return [(edge.source, edge.dest) for edge in table.edges]


def reachable(start: str, edges: Iterable[Pair]) -> set[str]:
    """`start`, and every state that these edges lead to from it."""
    edges, reached = list(edges), {start}
    while new := {dest for source, dest in edges if source in reached} - reached:
        reached |= new
    return reached


def cycles(table: Table, without: Collection[str] = ()) -> Iterator[list[str]]:
    """One cycle for each back edge, as its states in order. Every cycle has such an edge."""
    exits: dict[str, list[str]] = {s.name: [] for s in table.states if s.name not in without}
    for source, dest in pairs(table):
        if source in exits and dest in exits:
            exits[source].append(dest)
    seen: set[str] = set()

    def walk(trail: list[str]) -> Iterator[list[str]]:
        seen.add(trail[-1])
        for dest in dict.fromkeys(exits[trail[-1]]):
            if dest in trail:
                yield trail[trail.index(dest) :]
            elif dest not in seen:
                yield from walk([*trail, dest])

    for state in exits:
        if state not in seen:
            yield from walk([state])


def back_edge(cycle: list[str]) -> Pair:
    """The edge that closes a cycle."""
    return cycle[-1], cycle[0]


def unlimited_cycles(table: Table, bounds: Mapping[str, Bound]) -> list[tuple[list[str], str]]:
    """Each cycle that need not use up anything bounded, with the limits that would end it.

    Time passes on any cycle. Turns, tokens and dollars are used only on one that counts a turn.
    """
    if "seconds" in bounds:
        return []
    counting = {state.name for state in table.states if state.counts_turn}
    is_metered = bounds.keys() & {"turns", "tokens", "dollars"}
    return [
        (cycle, "turns, tokens or time" if counting & {*cycle} else "time")
        for cycle in cycles(table, without=counting if is_metered else ())
    ]


def turn_ends(table: Table) -> frozenset[Pair]:
    """The edges by which a run leaves a turn that has had its reply: to `done` or the next turn."""
    beyond = {"done", *(state.name for state in table.states if state.begins_turn)}
    within = [(source, dest) for source, dest in pairs(table) if dest not in beyond]
    in_turn = {
        name
        for state in table.states
        if state.counts_turn
        for name in reachable(state.name, within)
    }
    return frozenset(pair for pair in pairs(table) if pair[0] in in_turn and pair[1] in beyond)


def edges_with_open_calls(table: Table) -> frozenset[Pair]:
    """The edges into a pause, and those from a reply to the state that runs its calls."""
    # No model accepts a call without a result, so a new turn cannot begin with one.
    within_turn = {"paused", *(state.name for state in table.states if not state.begins_turn)}
    have_run = {state.name for state in table.states if state.runs_tools}
    return frozenset(
        (edge.source, edge.dest)
        for edge in table.all_edges()
        if edge.dest == "paused" or (edge.dest in within_turn and edge.source not in have_run)
    )

"""Records what an agent may do, and finds out later whether it may do more."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from posixpath import join, normpath
from typing import Any, NamedTuple

from statemachine_agent import Agent
from statemachine_agent.core.machine.program import Program
from statemachine_agent.stores import Store

from ..language.amounts import Arg, Compare, totals_in
from ..language.conditions import (
    APPROVED,
    DONE,
    Condition,
    From,
    Not,
    Person,
    Phase,
    Require,
    facts_in,
    leaves,
)
from ..language.holder import phases_of
from ..language.phase_machine import move_tool
from ..prover.proof import prove_bound
from .digest import Digests
from .first_digest import first_identity
from .powers import ANY_PARAMETER, Identify, Powers, powers_of, tree_of
from .schemas import is_within
from .settings import WHOLE_RUN, add_settings
from .text import VERSION, fact_lines, parsed, rule_line, written

_REACHING_DOWN = ("tokens", "dollars", "seconds")
"""The limits of an agent that hold for its sub-agents too."""
_SAFER = {"sandbox": True, "alone": True, "isolated": True}
_SAFER |= {"network": False, "repeatable": False, "control": False, "pauses": False}
"""For each option that is on or off, the value with which a tool can do less."""
_FUNCTION = re.compile(r"([^\s\"(]+)@[0-9a-f]{12}")


class Lock(NamedTuple):
    text: str
    unseen: list[str]
    """A sentence for each thing that a function reads, and that its digest cannot see into."""


class Changes(NamedTuple):
    """How an agent differs from its lock file, with a sentence for each change that may matter."""

    wider: list[str]
    """The ways in which it may do more."""
    unclear: list[str]
    """The changes that cannot be compared."""
    version: int
    """The version of the file."""


class _Unclear(str):
    """A sentence about a change that cannot be compared."""


def lock_of(agent: Agent, folder: Path) -> Lock:
    """The lock file for this folder. Raises `ValueError` for a function that has no source."""
    digests = _digests(folder)
    return Lock(_text_of(agent, digests), list(digests.unseen))


def _digests(folder: Path) -> Digests:
    digests: Digests = Digests(folder, lambda agent: _text_of(agent, digests))
    return digests


def _text_of(agent: Agent, digests: Digests) -> str:
    return written({path: _with_settings(each, digests) for path, each in tree_of(agent).items()})


def _with_settings(agent: Agent, digests: Digests) -> Powers:
    add_settings(powers := powers_of(agent.program, digests.identity), agent, digests)
    return powers


def changes_since(agent: Agent, lock: str, folder: Path) -> Changes:
    """Compare an agent with the text of a lock file, by the rules of that file's version."""
    (version, recorded), agents, digests = parsed(lock), tree_of(agent), _digests(folder)
    is_old, changes = version < VERSION, Changes([], [], version)

    def identify(thing: object) -> str:
        if isinstance(thing, Store | bool):  # A lock says only that a total has a store.
            return "a store"
        return first_identity(thing) if is_old else digests.identity(thing)

    for path, each in agents.items():
        where, program = f"sub-agent {' / '.join(path)}: " if path else "", each.program
        if (then := recorded.get(path)) is None:
            changes.wider.append(f"{where}it is new")
            continue
        now = powers_of(program, identify) if is_old else _with_settings(each, digests)
        above = [agents[path[:depth]].program for depth in range(len(path))]
        for quantity in _REACHING_DOWN:
            bounded = (p for p in (*above, program) if quantity in p.bounds)
            if limits := [p.bounds[quantity].limit for p in bounded]:
                now.limits[quantity] = min(limits)
        found = [*_wider_limits(then, now), *_wider_tools(then, now)]
        found += [*_changed_options(then, now), *_changed_code(then, now)]
        found += _wider_phases(then, now, is_old)
        found += _lost_rules(then, now, program, above, identify, is_old)
        found += _lost_gates(then, now, program, identify, is_old)
        for said in found:
            (changes.unclear if isinstance(said, _Unclear) else changes.wider).append(where + said)
    return changes


def _wider_limits(then: Powers, now: Powers) -> Iterator[str]:
    of_a_tool = ("calls to", "bytes of", "seconds of", "characters of")
    gone = {f"{what} {tool}" for tool in then.tools.keys() - now.tools.keys() for what in of_a_tool}
    gone |= {f"entries to {name}" for name in then.offers.keys() - now.offers.keys() if now.offers}
    for what, was in then.limits.items():
        most = now.limits.get(what, math.inf)
        if what.startswith("calls to "):
            most = min(most, now.limits.get("calls", math.inf))
        if most > was and what not in gone:
            now_is = f"has risen to {most:,.12g}" if most < math.inf else "is gone"
            yield f"the limit on {what} was {was:,.12g}, and {now_is}"


def _wider_tools(then: Powers, now: Powers) -> Iterator[str]:
    for name, parameters in now.tools.items():
        if (known := then.tools.get(name)) is None:
            yield f"the tool {name} is new"
            continue
        for each in (p for p in parameters if p not in known):
            new = "takes any argument" if each == ANY_PARAMETER else f"has the new parameter {each}"
            yield f"the tool {name} {new}"


def _changed_options(then: Powers, now: Powers) -> Iterator[str]:
    for tool, name in sorted(then.options.keys() | now.options.keys()):
        was, value = (each.options.get((tool, name)) for each in (then, now))
        if tool not in then.tools or tool not in now.tools or _is_no_wider(name, value, was):
            continue
        if name == "schema" and set(now.tools[tool]) - set(then.tools[tool]):
            continue  # Its new parameter has been named already.
        change = f"was {_setting_in_words(was)}, and is {_setting_in_words(value)}"
        said = f"{name} of the tool {tool} {change}"
        yield said if _is_no_wider(name, was, value) else _Unclear(said)


def _is_no_wider(option: str, value: Any, was: Any) -> bool:
    if option == "schema":
        return is_within(value, was)
    if option == "folder" and value and was:
        # Both are relative to the lock file, so each is put below more folders than it can leave.
        deep = "/x" * (value + was).count("..")
        inner, outer = (
            PurePosixPath(normpath(join(deep or "/", "x", each))) for each in (value, was)
        )
        return inner.is_relative_to(outer) and (".." not in value or ".." in was)
    if option in ("sandbox", "network") and None in (value, was):
        return False  # It is no longer the built-in tool, or was not.
    return bool(value == was or (option in _SAFER and bool(value) == _SAFER[option]))


def _setting_in_words(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, sort_keys=True)


def _changed_code(then: Powers, now: Powers) -> Iterator[str]:
    for what in sorted(then.exact.keys() | now.exact.keys()):
        was, value = then.exact.get(what), now.exact.get(what)
        if value != was:
            how = "is new" if was is None else "is gone" if value is None else "has changed"
            names = " to ".join(
                _setting_in_words(each) for each in (was, value) if each not in (None, True)
            )
            yield _Unclear(f"{what} {how}" + (f": {names}" if names else ""))


def _wider_phases(then: Powers, now: Powers, is_old: bool) -> Iterator[str]:
    if then.first_phase is None:
        return
    if now.first_phase is None:
        yield "the phases are gone"
    elif now.first_phase != then.first_phase:
        yield f"a run started in the phase {then.first_phase}, and starts in {now.first_phase}"
    for name, tools in now.offers.items():
        if name not in then.offers:
            yield f"the phase {name} is new"
        for tool in (each for each in tools if each not in then.offers.get(name, tools)):
            yield f"the phase {name} now offers {tool}"
    for (name, tool), dest in now.moves.items():
        was = then.moves.get((name, tool))
        # Version 1 passed a new move if `go_to_` led there too, although a rule may govern that.
        if was != dest and not (is_old and (name, move_tool(dest)) in then.moves):
            yield f"{tool} now leads from the phase {name} to {dest}"
    for (name, tool), dest in then.moves.items():
        if tool in now.offers.get(name, ()) and now.moves.get((name, tool)) != dest:
            yield f"{tool} no longer leads from the phase {name} to {dest}"


def _lost_rules(
    then: Powers,
    now: Powers,
    program: Program,
    above: list[Program],
    identify: Identify,
    is_old: bool,
) -> Iterator[str]:
    tools = {DONE, *(tool.name for _, each in program.tree() for tool in each.tools)}
    has_same_facts = set(fact_lines(then)) <= set(fact_lines(now))
    lines_now = [rule_line(tool, each, now) for tool, each in now.rules]
    for tool, condition in then.rules:
        line, rule = rule_line(tool, condition, then), Require(tool, condition)
        if (has_same_facts and line in lines_now) or tool not in tools:
            continue
        if lacking := _phases_lacking(condition, program):
            yield f"`{line}` names the phase {lacking}, which is gone"
        elif not (proof := prove_bound(program, rule, identify)):
            # A sub-agent's rule may have moved up to an agent that covers it. But the facts of that
            # agent last through all of the sub-agent's tasks, so one login would serve them all.
            may_move = tool != DONE and (is_old or not _has_a_memory(condition))
            covering = (p for p in above if may_move and not _phases_lacking(condition, p))
            if any(prove_bound(each, rule, identify) for each in covering):
                continue
            facts = [f"{f.key} {f.when} {f.where}" for f in facts_in(condition)]
            facts += [f"{total.key} {total.account}" for total in totals_in(condition)]
            if not is_old and (
                name := _changed_function([line, *facts], [*lines_now, *fact_lines(now)])
            ):
                yield _Unclear(f"the function {name} has changed, in `{line}`")
                continue
            why = proof.story.replace(f"A run may break {rule!r}:", "A run may break it:")
            yield f"`{line}` can no longer be proved. {why}"


def _has_a_memory(condition: Condition) -> bool:
    """Whether it depends on what has happened, as any function may through its `Context`."""
    return any(
        not isinstance(each, Person)
        and not (isinstance(each, From) and not each.tools)
        and not (isinstance(each, Compare) and isinstance(each.subject, Arg))
        for each in leaves(condition)
    )


def _changed_function(then: list[str], now: list[str]) -> str | None:
    """The name of a function of the old lines that the new lines have with another digest."""
    new = list(_FUNCTION.finditer(" ".join(now)))
    for old in _FUNCTION.finditer(" ".join(then)):
        if old[1] in (each[1] for each in new) and old[0] not in (each[0] for each in new):
            return old[1]
    return None


def _phases_lacking(condition: Condition, program: Program) -> str | None:
    known = phases.phases if (phases := phases_of(program)) else {}
    plain = (each.of if isinstance(each, Not) else each for each in leaves(condition))
    return next((p.name for p in plain if isinstance(p, Phase) and p.name not in known), None)


def _lost_gates(
    then: Powers, now: Powers, program: Program, identify: Identify, is_old: bool
) -> Iterator[str]:
    tools = now.tools if is_old else {t.name for _, each in program.tree() for t in each.tools}
    for tool, said in then.gates:
        is_there = tool == WHOLE_RUN or tool in tools
        if not is_there or (tool, said) in now.gates:
            continue
        # Version 1 let any gate go if a person approves every call.
        may_go = is_old or (tool != WHOLE_RUN and said.startswith("a person approves"))
        if may_go and prove_bound(program, Require(tool, APPROVED), identify):
            continue
        others = [each for on, each in now.gates if on == tool]
        if not is_old and (name := _changed_function([said], others)):
            yield _Unclear(f"the function {name} has changed, in the gate: {said}")
        else:
            holder = "the agent" if tool == WHOLE_RUN else f"the tool {tool}"
            yield f"{holder} has lost its gate: {said}"

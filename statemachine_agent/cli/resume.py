"""The `resume` command."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import chdir
from typing import Any

import attrs
from click import option

from statemachine_agent import Agent, Run
from statemachine_agent.stores import Store
from statemachine_agent.stores.address import open_store
from statemachine_agent.stores.rows import outline

from . import flags as f
from .agents import opened
from .driving import CAN_GO_ON
from .exits import Exit, Failure, failing_with, stopping_on_signals
from .loading import load_object
from .output import print_result
from .picking import whole_id
from .terminal import login_name, say


@f.run_id
@f.old_store
@option("--allow", metavar="CALL_ID", multiple=True, help="Let this pending call run.")
@option("--deny", metavar="CALL_ID", multiple=True, help="Refuse this one.")
@option("--reason", metavar="TEXT", default="", help="Tell the model why you deny.")
@f.own_agent
@f.yes
@f.max_turns
@f.token_budget
@f.timeout
@f.as_json
@option("--by", metavar="NAME", help="Who decides. The default is your login name.")
@f.deps
@f.quiet
@option(
    "--role",
    metavar="NAME",
    default="",
    help='The role that you decide in. "user" confirms a call.',
)
@f.max_tokens
def resume(
    run_id: str,
    store: str,
    allow: tuple[str, ...],
    deny: tuple[str, ...],
    reason: str,
    agent: str | None,
    yes: bool,
    max_turns: int | None,
    token_budget: int | None,
    timeout: float | None,
    as_json: bool,
    by: str | None,
    deps: str | None,
    quiet: bool,
    role: str,
    max_tokens: int | None,
) -> int:
    """Go on with a saved run. It may be paused, killed, interrupted, or halted by a limit.

    RUN_ID is the id that `run` and `runs` print, or its first characters.
    """
    kept = open_store(store, create=False)
    run = kept.load(whole_id(kept, run_id))
    waiting, by = [call.id for call in run.pending], login_name() if by is None else by
    for name in (*allow, *deny):
        if name not in waiting:
            others = f"those that are: {', '.join(waiting)}" if waiting else "none is at present"
            raise Failure(f"no call {name!r} of run {run.id} is pending; {others}", Exit.USAGE)
    with failing_with(Exit.USAGE):
        for name in set(allow):
            run = run.allow(name, by=by, role=role)
        for name in set(deny):
            run = run.deny(name, reason, by, role=role)
    if run.finished and run.reason not in CAN_GO_ON:
        say(f"run {run.id} has ended as {run.reason or run.state}, and cannot go on", "dim")
        print_result(run, as_json)
        return Exit[run.state.upper()]

    given: dict[str, Any] = {
        "max_turns": max_turns,
        "token_budget": token_budget,
        "timeout": timeout,
        "max_tokens": max_tokens,
    }
    flags = attrs.evolve(
        flags_for(kept, run, agent), **{k: v for k, v in given.items() if v is not None}
    )
    # A --yes given to `resume` holds for this command only, so it is not saved with the run.
    to_keep, flags = flags, attrs.evolve(flags, yes=flags.yes or yes)
    if not os.path.isdir(flags.folder):
        raise Failure(f"run {run.id} was started in {flags.folder}, which is gone")
    with chdir(flags.folder), stopping_on_signals(), opened(flags, lambda: kept) as driver:
        if changes := list(_changes(kept, run, driver.agent)):
            raise Failure(f"the agent has changed since run {run.id}: {'; '.join(changes)}")
        driver = attrs.evolve(driver, by=by, role=role, is_quiet=quiet)
        driver = attrs.evolve(driver, deps=load_object(deps) if deps else None)
        ended, code = driver.drive(run.reopen() if run.finished else run, to_keep)
    print_result(ended, as_json)
    return code


def flags_for(store: Store, run: Run, agent: str | None) -> f.Flags:
    """Return the flags that build a saved run's agent.

    If `agent` names another agent than the saved one, only `--mcp`, `--yes` and the limits carry
    over.
    """
    saved = f.Flags.of(store, run.id)
    if agent is None and saved is None:
        raise Failure(f"run {run.id} was not started by this command; add --agent MODULE:NAME")
    if saved and (agent is None or agent == saved.agent):
        return saved
    names = ("mcp", "yes", "max_turns", "token_budget", "timeout", "max_tokens") if saved else ()
    return f.Flags(agent=agent, **{name: getattr(saved, name) for name in names})


def _changes(store: Store, run: Run, agent: Agent) -> Iterator[str]:
    """Describe each way in which `agent` differs from the one that the run began with."""
    if (began_with := store.fields(run.id).get("agent")) is None:
        return  # A client submitted it, and no worker has stepped it.
    then = json.loads(began_with)
    for kind, now in outline(agent).items():
        if gone := [each for each in then[kind] if each not in now]:
            yield f"it lacks the {kind} {', '.join(gone)}"
        if new := [each for each in now if each not in then[kind]]:
            yield f"it has the new {kind} {', '.join(new)}"

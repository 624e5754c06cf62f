"""The `fork` command."""

from __future__ import annotations

import shlex
from typing import Annotated

import attrs
from typer import Option

from statemachine_agent.models.spec import split_spec
from statemachine_agent.stores.address import open_store
from statemachine_agent.stores.journal import save_once

from . import flags as f
from .exits import Exit, Failure, failing_with
from .picking import whole_id
from .terminal import login_name, say


def fork(
    run_id: f.RunId,
    store: f.OldStore,
    turn: Annotated[int, Option(metavar="N", help="The last turn to keep. 0 keeps only the goal.")],
    result: Annotated[
        list[str] | None,
        Option(metavar="CALL_ID=TEXT", help="Give a call of that turn another result."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="SPEC", help="Go on with this model in place of the run's.")
    ] = None,
) -> None:
    """Save a copy of a run as it stood after a turn, and print its id. `resume` goes on with it."""
    kept = open_store(store, create=False)
    run_id = whole_id(kept, run_id)
    run, flags = kept.load(run_id), f.Flags.of(kept, run_id)
    with failing_with(Exit.USAGE):
        forked = run.fork(turn)
        for each in result or ():
            call_id, equals, text = each.partition("=")
            if not equals:
                raise ValueError(f"--result takes CALL_ID=TEXT, not {each!r}")
            forked = forked.answer_call(call_id, text, login_name())
        if model is not None:
            split_spec(model)
            if flags is None or flags.model is None:
                raise Failure("--model is for a run that was started with --model", Exit.USAGE)
            flags = attrs.evolve(flags, model=model)
    save_once(kept, forked)
    if flags:
        flags.keep(kept, forked.id)
    if served_as := kept.fields(run_id).get("served_as"):
        kept.write(forked.id, {"served_as": served_as}, [])
    say(forked.id, stderr=False)
    where = shlex.quote(kept.address) + ("" if flags else " --agent MODULE:NAME")
    say(f"To go on: statemachine-agent resume {forked.id} --store {where}", "dim")

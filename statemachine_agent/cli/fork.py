"""The `fork` command."""

from __future__ import annotations

import shlex

import attrs
from click import option

from statemachine_agent.models.spec import split_spec
from statemachine_agent.stores.address import open_store
from statemachine_agent.stores.journal import save_once

from . import flags as f
from .exits import Exit, Failure, failing_with
from .picking import whole_id
from .terminal import login_name, say


@f.run_id
@f.old_store
@option(
    "--turn",
    metavar="N",
    type=int,
    required=True,
    help="The last turn to keep. 0 keeps only the goal.",
)
@option(
    "--result",
    metavar="CALL_ID=TEXT",
    multiple=True,
    help="Give a call of that turn another result.",
)
@option("--model", metavar="SPEC", help="Go on with this model in place of the run's.")
@option("--base-url", metavar="URL", help="Go on with this server. '' means the provider's own.")
def fork(
    run_id: str,
    store: str,
    turn: int,
    result: tuple[str, ...],
    model: str | None,
    base_url: str | None,
) -> None:
    """Save a copy of a run as it stood after a turn, and print its id. `resume` goes on with it.

    RUN_ID is the id that `run` and `runs` print, or its first characters.
    """
    kept = open_store(store, create=False)
    run_id = whole_id(kept, run_id)
    run, flags = kept.load(run_id), f.Flags.of(kept, run_id)
    with failing_with(Exit.USAGE):
        forked = run.fork(turn)
        for each in result:
            call_id, equals, text = each.partition("=")
            if not equals:
                raise ValueError(f"--result takes CALL_ID=TEXT, not {each!r}")
            forked = forked.answer_call(call_id, text, login_name())
        if model is not None or base_url is not None:
            flags = _with_model(flags, model, base_url)
    save_once(kept, forked)
    if flags:
        flags.keep(kept, forked.id)
    if served_as := kept.fields(run_id).get("served_as"):
        kept.write(forked.id, {"served_as": served_as}, [])
    say(forked.id, stderr=False)
    where = shlex.quote(kept.address) + ("" if flags else " --agent MODULE:NAME")
    say(f"To go on: statemachine-agent resume {forked.id} --store {where}", "dim")


def _with_model(flags: f.Flags | None, model: str | None, base_url: str | None) -> f.Flags:
    """The run's flags, with another model or server."""
    if flags is None or flags.model is None:
        given = "--base-url" if model is None else "--model"
        raise Failure(f"{given} is for a run that was started with --model", Exit.USAGE)
    model = flags.model if model is None else model
    provider, old_provider = split_spec(model)[0], split_spec(flags.model)[0]
    if base_url is None:
        base_url = flags.base_url
        if base_url and provider != old_provider:
            warning = f"The fork will send its requests, and the key for {provider}, to {base_url}."
            say(f"{warning} To change that, fork with --base-url.", "yellow")
    changed = attrs.evolve(flags, model=model, base_url=base_url or None)
    changed.check_storable()
    return changed

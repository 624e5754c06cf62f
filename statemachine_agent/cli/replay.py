"""The `replay` command."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import attrs
from click import argument, option

from statemachine_agent import Run, testing
from statemachine_agent.core.printable import one_line
from statemachine_agent.phrases import counted
from statemachine_agent.stores.address import open_store

from . import flags as f
from .agents import as_the_command_ran_it
from .exits import Exit, failing_with
from .loading import load_agent, load_object
from .picking import filters, loaded, picking_flags, whole_id
from .terminal import say

_EXAMPLES = 5


@f.required_agent
@f.old_store
@argument("run_ids", nargs=-1, metavar="[RUN_ID]...")
@picking_flags
@option(
    "--any-request",
    is_flag=True,
    help="Take no changed prompt, tool list or window as a difference.",
)
@f.deps
@f.as_json
def replay(
    agent: str,
    store: str,
    run_ids: tuple[str, ...],
    state: str | None,
    reason: str | None,
    since: str | None,
    before: str | None,
    any_request: bool,
    deps: str | None,
    as_json: bool,
) -> int:
    """Play saved runs against a changed agent, with no model or tool. It exits 1 if any differ.

    Without a RUN_ID, it plays all the runs that the flags pick.
    """
    kept, changed = open_store(store, create=False), load_agent(agent)
    given = load_object(deps) if deps else None
    ids = [whole_id(kept, each) for each in run_ids]
    ids = ids or [each["id"] for each in kept.runs(**filters(state, reason, since, before))]
    with_flags = cache(partial(as_the_command_ran_it, changed))

    by_cause: dict[str, list[dict[str, str]]] = {}
    unread: list[str] = []
    for saved in loaded(kept, ids, unread):
        flags = f.Flags.of(kept, saved.id)
        with failing_with(Exit.FAILED):
            player = with_flags(attrs.evolve(flags, folder="")) if flags else changed
        try:
            found = testing.replay(player, saved, deps=given, requests=not any_request)
            cause, difference = _cause(found, saved), found.difference
        except Exception as error:  # The user's own middleware have run.
            cause, difference = f"would raise {type(error).__name__}", str(error) or repr(error)
        if difference:
            by_cause.setdefault(cause, []).append({"id": saved.id, "difference": difference})
    causes = dict(sorted(by_cause.items(), key=lambda each: -len(each[1])))
    total = len(ids) - len(unread)
    if as_json:
        listed = [{"cause": cause, "runs": runs} for cause, runs in causes.items()]
        differ = sum(map(len, causes.values()))
        say(
            json.dumps({"runs": total, "differ": differ, "causes": listed, "unread": unread}),
            stderr=False,
        )
    else:
        say("\n".join(_lines(causes, total, len(unread))), stderr=False)
    return Exit.FAILED if causes or unread else Exit.DONE


def _cause(found: testing.Replay, saved: Run) -> str:
    """The difference without what is particular to this run, so that runs can be grouped."""
    run, words = found.run, found.difference or ""
    within, *rest = re.split(r"turn \d+, [^:]+: ", words, maxsplit=1)
    what = "".join(rest)
    if not within and run.reason and (run.reason, run.turns) != (saved.reason, saved.turns):
        return f"would halt at {run.reason}"
    if halt := re.match(r"it is halted \((.*?)\)", what):
        what = f"it would halt at {halt[1]}"
    elif what.startswith(("message ", "it is done")):
        what = "the transcript would differ"
    elif "the saved run has no reply" in what:
        what = "it would go on past the saved run's end"
    general = re.sub(r"\b\d+\b", "N", re.split(r", (?:and in|where|and) the saved", what)[0])
    return f"would differ: {within}{general}"


def _lines(causes: dict[str, list[Any]], total: int, unread: int) -> Iterator[str]:
    for cause, runs in causes.items():
        yield f"{len(runs):,} of {total:,} {one_line(cause, 300)}"
        for each in runs[:_EXAMPLES]:
            yield f"  {one_line(each['id'])}  {one_line(each['difference'], 300)}"
        if len(runs) > _EXAMPLES:
            yield f"  and {len(runs) - _EXAMPLES:,} more, which --json lists"
    summary = f"{sum(map(len, causes.values())):,} of {counted(total, 'run')} would differ"
    yield summary + (f"; {unread:,} more could not be read" if unread else "")

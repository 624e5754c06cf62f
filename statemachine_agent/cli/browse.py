"""The commands that read a store: `runs` and `show`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import chdir
from datetime import datetime
from pathlib import Path

from click import IntRange, option

from statemachine_agent import Decision, Message, Run, Story
from statemachine_agent.core.printable import one_line
from statemachine_agent.core.values.story import decisions_up_to
from statemachine_agent.diagrams import NoRenderer, export
from statemachine_agent.diagrams.files import suffix_of, write
from statemachine_agent.diagrams.traffic import path_alone
from statemachine_agent.phrases import (
    call_in_full,
    decision_in_words,
    outcome,
    result_title,
)
from statemachine_agent.stores.address import open_store

from . import flags as f
from .agents import for_drawing
from .exits import Exit, Failure, failing_with
from .loading import load_agent
from .picking import filters, picking_flags, whole_id
from .resume import flags_for
from .terminal import aligned, say


@f.old_store
@picking_flags
@option("--limit", metavar="N", type=IntRange(0), help="List at most so many.")
@option(
    "--offset",
    metavar="N",
    type=IntRange(0),
    default=0,
    show_default=True,
    help="Skip so many first.",
)
@f.as_json
def runs(
    store: str,
    state: str | None,
    reason: str | None,
    since: str | None,
    before: str | None,
    limit: int | None,
    offset: int,
    as_json: bool,
) -> None:
    """List the runs of a store, the most recently saved first."""
    kept = open_store(store, create=False)
    summaries = kept.runs(limit, offset, **filters(state, reason, since, before))
    if as_json:
        return say(json.dumps(summaries), stderr=False)
    rows = [["RUN", "SAVED", "STATE", "TURNS", "TOKENS", "GOAL"]]
    for each in summaries:
        ended = f"halted ({each['reason']})" if each["reason"] else each["state"]
        name = "" if each["conversation"] is None else f"[{each['conversation']}] "
        when = datetime.fromtimestamp(each["saved"]).strftime("%Y-%m-%d %H:%M")
        cells = each["id"], when, ended, f"{each['turns']:,}", f"{each['tokens']:,}"
        rows.append([one_line(cell, 60) for cell in (*cells, name + each["goal"])])
    say("\n".join(aligned(rows)), stderr=False)


@f.run_id
@f.old_store
@option("--output", "-o", metavar="FILE", type=Path, help="Write the .html report, or a diagram.")
@option(
    "--agent",
    metavar="MODULE:NAME",
    help="The agent to draw, if the run has no diagram of its own.",
)
@option("--json", "as_json", is_flag=True, help="Print it as run.to_json() does.")
def show(run_id: str, store: str, output: Path | None, agent: str | None, as_json: bool) -> None:
    """Print a saved run's transcript, or write its report.

    RUN_ID is the id that `run` and `runs` print, or its first characters.
    """
    kept = open_store(store, create=False)
    run = kept.load(whole_id(kept, run_id))
    if output is None:
        return say(run.to_json() if as_json else "\n".join(_transcript(run)), stderr=False)
    with failing_with(Exit.USAGE):
        suffix_of(output)
    with failing_with(Exit.FAILED):
        try:
            if run.outline is None and f.Flags.of(kept, run.id):  # It was saved in format 1.
                flags = flags_for(kept, run, agent)
                with chdir(flags.folder):
                    drawn = for_drawing(flags)
                export(drawn, output, run)
            elif run.outline is None and agent:
                export(load_agent(agent), output, run)
            else:
                write(None, path_alone(run), run, output)
        except NoRenderer as missing:
            raise Failure(str(missing)) from None
    say(f"wrote {output}")


def _transcript(run: Run) -> Iterator[str]:
    yield f"run {run.id}: {outcome(run)}"
    if run.forked_from:
        yield f"forked from run {one_line(run.forked_from[0])} after turn {run.forked_from[1]}"
    names: dict[str | None, str] = {}
    for message in run.messages:
        names |= {call.id: call.name for call in message.tool_calls}
        story = message.story or Story()
        yield from _sub_runs(story.runs)
        yield from _message(message, names, story.decision)
    for slot in run.batch:
        yield from _sub_runs(slot.runs)
        if slot.result:
            yield from _message(slot.result, names, slot.decision)
    for hop in run.path:
        yield from _sub_runs(hop.runs)
    if run.pending:
        yield f"\npending: {one_line(' '.join(call.id for call in run.pending), 2000)}"
    for title, said in (("answer", run.answer), (run.state, run.detail)):
        if said:
            yield f"\n{title}:\n    " + said.replace("\n", "\n    ")


def _message(
    message: Message, names: dict[str | None, str], decision: Decision | None
) -> Iterator[str]:
    decided = "".join(f" ({one_line(decision_in_words(e))})" for e in decisions_up_to(decision))
    judged = message.story and message.story.judged
    if judged and judged.refused_by:
        decided += f" (refused by {one_line(judged.refused_by, 400)})"
    yield f"\n{_title(message, names)}{decided}:"
    calls = (f"call {call.id}: {call_in_full(call)}" for call in message.tool_calls)
    said = (message.story.notice if message.story else "") + message.content
    # Indented, so that no text can pose as another message.
    for text in filter(None, (said, *map(repr, message.images), *calls)):
        yield "    " + text.replace("\n", "\n    ")


def _sub_runs(runs: Iterable[Run] | None) -> Iterator[str]:
    """The transcripts of sub-agents. Each line starts with "|", as no line of the parent's can."""
    for run in runs or ():
        yield ""
        yield from (f"| {line}".rstrip() for line in "\n".join(_transcript(run)).split("\n"))


def _title(message: Message, names: dict[str | None, str]) -> str:
    """Return a message's heading. `names` maps the ids of calls to the names of their tools."""
    if message.role != "tool":
        return message.role
    name = one_line(names.get(message.tool_call_id, ""), 64)
    return result_title(message, name)

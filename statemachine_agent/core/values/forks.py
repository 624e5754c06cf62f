"""Goes back to a turn of a run, from what its path recorded."""

from __future__ import annotations

import attrs
from msgspec import structs

from ..settings import check_amount
from .batch import Slot
from .log import Log
from .run import Run
from .story import Decision, Status, Story, SubRuns


def fork(run: Run, turn: int) -> Run:
    check_amount("turn", turn, whole=True)
    if turn > run.turns:
        raise ValueError(f"run {run.id} has no turn {turn}; it has taken {run.turns}")
    fresh = Run(goal_index=run.goal_index, forked_from=(run.id, turn), outline=run.outline)
    if turn == 0:
        state, notes = (run.path[0].source, run.first_notes) if run.path else (run.state, run.notes)
        return fresh.replace(messages=run.messages[: run.goal_index + 1], state=state, notes=notes)

    for place in reversed(range(len(run.path))):
        hop = run.path[place]
        if hop.turns == turn and hop.dest != "done" and (kept := hop.checkpoint):
            return fresh.replace(
                state=hop.dest,
                messages=Log(run.messages[: hop.messages]),
                path=Log(run.path[: place + 1]),
                turns=turn,
                usage=kept.usage,
                cost=hop.cost,
                elapsed=hop.elapsed,
                gauges=kept.gauges,
                notes=kept.notes,
                feedback=kept.feedback,
                empty_replies=kept.empty_replies,
                latest_text=_latest_text(run, place),
            )
    if turn < run.turns:
        raise ValueError(
            f"run {run.id} was saved in format 1, which did not keep its notes after turn {turn}; "
            f"it can be forked at turn 0 or {run.turns}"
        )
    return _with_new_ids(_at_its_end(run)).replace(forked_from=fresh.forked_from)


def _at_its_end(run: Run) -> Run:
    """A run in its last turn, taken back to just before it finished, if it has."""
    if run.state == "halted":
        return run.reopen()
    if run.state != "done" or not run.path:
        return run
    last, path = run.path[-1], Log(run.path[:-1])
    if (kept := last.checkpoint) and path:
        run = run.replace(usage=kept.usage, gauges=kept.gauges, notes=kept.notes)
        run = run.replace(cost=path[-1].cost, elapsed=path[-1].elapsed)
    return run.replace(state=last.source, path=path, answer=None)


def _with_new_ids(run: Run) -> Run:
    """The run and the sub-agents that it has under way as new runs, which a store keeps apart."""

    def renewed(slot: Slot) -> Slot:
        if slot.runs is None or slot.result:
            return slot
        return structs.replace(slot, runs=SubRuns(map(_with_new_ids, slot.runs)))

    return run.replace(id=Run().id, batch=tuple(map(renewed, run.batch)))


def _latest_text(run: Run, place: int) -> str:
    """What `Run.latest_text` was after this hop: the last text, unless its reply was cut off."""
    for index in reversed(range(place + 1)):
        hop = run.path[index]
        if hop.turns > (run.path[index - 1].turns if index else 0):
            said = next(m for m in reversed(run.messages[: hop.messages]) if m.role == "assistant")
            if said.content.strip():
                stops = [each.stop for each in hop.exchanges if each.is_turn]
                return said.content if stops[-1:] in ([], ["end"]) else ""
    return ""


def with_other_result(run: Run, call_id: str, content: str, is_error: bool, by: str) -> Run | None:
    """A fork that has not gone on yet, with a result of its last turn replaced; or else None."""
    if run.forked_from is None or run.forked_from[1] != run.turns or run.batch:
        return None
    for index in reversed(range(run.goal_index, len(run.messages))):
        old = run.messages[index]
        if old.role == "assistant":
            break
        story = old.story or Story()
        if call_id in (old.tool_call_id, story.pending_id or None):
            # In the fork, a call that ran is taken to have ended as its new result reads.
            status: Status = "failed" if is_error else "ok"
            status = "not_run" if story.status == "not_run" else status
            story = attrs.evolve(story, status=status, decision=Decision("answered", by))
            new = old.replace(content=content, is_error=is_error, images=(), story=story)
            return run.replace(messages=[*run.messages[:index], new, *run.messages[index + 1 :]])
    return None

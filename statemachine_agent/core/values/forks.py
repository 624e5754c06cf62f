"""Goes back to a turn of a run, from what its path recorded."""

from __future__ import annotations

from ..settings import check_amount
from .call import Slot, to_message, with_sub_runs, with_substitute_result
from .history import walk
from .log import Log
from .marks import marked, marks_in
from .run import Run
from .story import Decision, SubRuns


def fork(run: Run, turn: int) -> Run:
    check_amount("turn", turn, whole=True)
    if turn > run.turns:
        raise ValueError(f"run {run.id} has no turn {turn}; it has taken {run.turns}")
    fresh = Run(goal_index=run.goal_index, forked_from=(run.id, turn), outline=run.outline)
    if turn == 0:
        state, notes = (run.path[0].source, run.first_notes) if run.path else (run.state, run.notes)
        messages = marked(run.messages[: run.goal_index + 1], {run.goal_index: ""})
        return fresh.replace(messages=messages, marks=marks_in(messages), state=state, notes=notes)

    for index in reversed(range(len(run.path))):
        hop = run.path[index]
        if hop.turns == turn and hop.dest != "done" and (point := hop.checkpoint):
            return fresh.replace(
                state=hop.dest,
                messages=Log(run.messages[: hop.messages]),
                marks=marks_in(run.messages[: hop.messages]),
                path=Log(run.path[: index + 1]),
                turns=turn,
                usage=point.usage,
                cost=hop.cost,
                elapsed=hop.elapsed,
                gauges=point.gauges,
                notes=point.notes,
                feedback=point.feedback,
                empty_replies=point.empty_replies,
                latest_text=_latest_text(run, index),
            )
    if turn < run.turns:
        raise ValueError(
            f"run {run.id} was saved in format 1, which did not keep its notes after turn {turn}; "
            f"it can be forked at turn 0 or {run.turns}"
        )
    return _with_new_ids(_at_its_end(run)).replace(forked_from=fresh.forked_from, conversation=None)


def _at_its_end(run: Run) -> Run:
    """If the run has finished, take it back to the moment before that."""
    if run.state == "halted":
        return run.reopen()
    if run.state != "done" or not run.path:
        return run
    last, path = run.path[-1], Log(run.path[:-1])
    if (point := last.checkpoint) and path:
        run = run.replace(usage=point.usage, gauges=point.gauges, notes=point.notes)
        run = run.replace(cost=path[-1].cost, elapsed=path[-1].elapsed)
    return run.replace(state=last.source, path=path, answer=None)


def _with_new_ids(run: Run) -> Run:
    """Give new ids to the run and its unfinished sub-agents, so that a store keeps them apart."""

    def renewed(slot: Slot) -> Slot:
        if slot.runs is None or slot.result:
            return slot
        return with_sub_runs(slot, SubRuns(map(_with_new_ids, slot.runs)))

    return run.replace(id=Run().id, batch=tuple(map(renewed, run.batch)))


def _latest_text(run: Run, last_hop: int) -> str:
    """What `Run.latest_text` was after this hop: the last text, unless its reply was cut off."""
    for index in reversed(range(last_hop + 1)):
        hop = run.path[index]
        if hop.turns > (run.path[index - 1].turns if index else 0):
            said = next(m for m in reversed(run.messages[: hop.messages]) if m.role == "assistant")
            if said.content.strip():
                stops = [each.stop for each in hop.exchanges if each.is_turn]
                return said.content if stops[-1:] in ([], ["end"]) else ""
    return ""


def with_other_result(run: Run, call_id: str, content: str, is_error: bool, by: str) -> Run | None:
    """Replace a result of a fork's last turn. Gives None unless the fork has yet to go on."""
    if run.forked_from is None or run.forked_from[1] != run.turns or run.batch:
        return None
    for index in reversed(range(run.goal_index, len(run.messages))):
        if run.messages[index].role == "assistant":
            break
        node = next(walk(run, index, len(run.path)))
        slot = node.item
        if isinstance(slot, Slot) and call_id in (slot.call.id, slot.pending_id or None):
            result = run.messages[index].replace(content=content, is_error=is_error, images=())
            new = to_message(
                with_substitute_result(slot, result, Decision("answered", by)),
                node.asked or slot.call,
            )
            return run.replace(messages=[*run.messages[:index], new, *run.messages[index + 1 :]])
    return None

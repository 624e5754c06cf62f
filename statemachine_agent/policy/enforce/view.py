"""The run as a function of a rule sees it: the same in a live run, an audit and a replay."""

from __future__ import annotations

from statemachine_agent import Reply, Run, Slot, ToolCall
from statemachine_agent.core.values.call import (
    NOT_JUDGED,
    attempt_began,
    attempt_moved,
    attempts_of,
    call_of,
    from_message,
    to_message,
    with_end_tick,
)
from statemachine_agent.core.values.dialogue import is_goal
from statemachine_agent.core.values.history import walk


def run_so_far(run: Run, position: int) -> Run:
    """What can be told of a finished run at the moment when it had `position` messages."""
    if position > run.goal_index:
        goal_index = run.goal_index
    else:
        goal_index = next((n for n in reversed(range(position)) if is_goal(run.messages[n])), 0)
    messages = run.messages[:position]
    turns = sum(each.role == "assistant" for each in messages.since(goal_index))
    path = type(run.path)(hop for hop in run.path if hop.messages <= position)
    view = Run(id=run.id, messages=messages, goal_index=goal_index, turns=turns, path=path)
    return view.replace(conversation=run.conversation)


def with_reply_as_judged(view: Run, source: Run, call: ToolCall, tick: int) -> Run:
    """Give `view` its newest reply, and that reply's calls as they stood when `call` was judged.

    `source` has the calls' records. A call without a `tick` is taken to follow those before it.
    """
    position = len(view.messages)
    said = next((m for m in reversed(view.messages) if m.role == "assistant"), None)
    if said is None:
        return view
    turns = (each for hop in reversed(view.path) for each in hop.exchanges[::-1] if each.is_turn)
    exchange = next(turns, None)
    usage, stop = (exchange.usage, exchange.stop or "end") if exchange else (None, "end")
    reply = Reply(said.content, said.tool_calls, usage, stop)
    batch, is_earlier = [], True
    for node in walk(source, position, len(source.path)) if said is view.messages[-1] else ():
        if node.depth == 0 and not (isinstance(node.item, Slot) and node.position == position):
            break
        if node.depth == 0 and isinstance(node.item, Slot) and node.asked:
            is_earlier = is_earlier and node.asked.id != call.id
            batch.append(_as_it_stood(node.item, node.asked, tick, is_earlier))
    return view.replace(reply=reply, batch=tuple(batch))


def _as_it_stood(slot: Slot, asked: ToolCall, tick: int, is_earlier: bool) -> Slot:
    attempts, turned_away = attempts_of(slot), (slot.judged or NOT_JUDGED).ended
    ends = [each.ended or tick for each in attempts] + ([turned_away] if turned_away else [])
    if slot.result and (bool(ends) and max(ends) < tick if tick else is_earlier):
        return from_message(to_message(slot, asked), asked)
    # Later attempts may have changed the record's call, so it is built again from the earlier ones.
    then = Slot(asked)
    for each in attempts:
        if 0 < each.began < tick:
            then = attempt_began(then, call_of(slot, each), each.is_repeat, each.began)
            if 0 < each.ended < tick:
                then = with_end_tick(attempt_moved(then, -1, each.state), each.ended)
    return then

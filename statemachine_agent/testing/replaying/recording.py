"""A saved run, indexed so that a replay can look up what happened at each point."""

from __future__ import annotations

import time
from collections import defaultdict
from itertools import takewhile
from typing import Any

import attrs

from statemachine_agent import Exchange, Message, Reply, Run, Slot, Step, ToolCall
from statemachine_agent.core.values.dialogue import is_mid_run
from statemachine_agent.core.values.history import walk
from statemachine_agent.testing.stand_ins import run_before

# Formats 1 and 2 did not keep why a call was not run, so there it is read from the result's text.
_OLD_DENIED = "Not run: permission was denied."
_OLD_TOO_LATE = ("Not run: the run halted", "Not run: no time was left for it.")


class Differs(Exception):
    """The replay asks for something that the saved run did not."""


@attrs.define
class Visit:
    """What happened in one state during one turn, over all the times that the run was there.

    A replay uses up its seconds, tokens, model calls and pauses as it plays them.
    """

    seconds: float = 0
    dollars: float = 0
    other_tokens: int = 0
    """The tokens that no reply accounts for: those of sub-agents, and of failed attempts."""
    exchanges: list[Exchange] = attrs.Factory(list)
    pauses: int = 0
    must_pause: bool = False
    """Whether the saved run paused here, and the replay has not yet."""
    arguments: dict[str, Any] = attrs.Factory(dict)
    """The arguments of the calls that were edited, by id."""
    unrun: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    has_refused_answer: bool = False
    times: list[float] = attrs.Factory(list)
    """The Unix time at which each of its transitions began."""


class Recording:
    def __init__(self, saved: Run) -> None:
        self._visits: dict[tuple[str, int], Visit] = defaultdict(Visit)
        self._messages, self._texts = saved.messages, {each.content for each in saved.messages}
        self._time = time.time()
        self._replies: list[Message] = []
        self.calls: dict[tuple[int, str], Slot] = {}
        """Each call that has its result in the transcript, by its turn and its id."""
        self._unrun: set[tuple[int, str]] = set()
        self.turn = 0
        """The turn that the replay has reached."""
        every = walk(saved.replace(batch=()), saved.goal_index)
        for item in (node.item for node in every if node.depth == 0):
            if isinstance(item, Slot):
                self.calls[len(self._replies), item.call.id] = item
            elif isinstance(item, Message) and item.role == "assistant":
                self._replies.append(item)
        elapsed, cost, tokens, turns = 0.0, 0.0, 0, 0
        for hop in saved.path:
            visit = self._visits[hop.source, turns]
            answered = sum(
                each.usage.total_tokens for each in hop.exchanges if each.sent and each.usage
            )
            # No middleware goes around the way out of a pause, so the next state spends its time.
            spender = self._visits[hop.dest, turns] if hop.source == "paused" else visit
            spender.seconds += hop.elapsed - elapsed
            visit.times += [] if hop.waits or hop.time is None else [hop.time]
            visit.dollars += hop.cost - cost
            visit.other_tokens += hop.tokens - tokens - answered
            visit.exchanges += hop.exchanges
            visit.pauses += hop.dest == "paused" and not hop.waits
            visit.must_pause = visit.pauses > 0
            visit.arguments |= {call.id: call.arguments for call in hop.rewritten}
            visit.unrun += hop.unrun
            self._unrun |= {(turns, call_id) for call_id in hop.unrun}
            visit.edited += hop.edited
            visit.has_refused_answer |= bool(hop.refused_by)
            elapsed, cost, tokens, turns = hop.elapsed, hop.cost, hop.tokens, hop.turns

    def visit(self, step: Step) -> Visit:
        return self._visits[step.transition, run_before(step).turns]

    def time_of_next_transition(self, run: Run) -> float:
        """The Unix time at which the saved run began the transition that `run` takes next.

        If the saved run has no such transition, or no times, this gives the same time as before. At
        first, that is the time at which the replay started.
        """
        if times := self._visits[run.state, run.turns].times:
            self._time = times.pop(0)
        return self._time

    def has_text(self, text: str) -> bool:
        return text in self._texts

    def note_time_spent(self, before: Run, after: Run) -> None:
        """Note that the replay has taken one transition, from `before` to `after`."""
        self._visits[before.state, before.turns].seconds -= after.elapsed - before.elapsed
        self.turn = after.turns

    def reply(self, step: Step, exchange: Exchange) -> Reply:
        """The reply of a saved model call. A turn's text and calls are in the history."""
        kept = exchange.reply or Reply("", (), exchange.usage, exchange.stop or "end")
        turns = run_before(step).turns
        was_replaced = any(later.is_turn for later in self.visit(step).exchanges)
        if not exchange.is_turn or was_replaced or turns >= len(self._replies):
            return kept
        said = self._replies[turns]
        return kept.replace(text=said.content, tool_calls=said.tool_calls, vendor=said.vendor)

    def mid_run_messages_after(self, run: Run) -> list[Message]:
        """The saved messages up to the next reply, if the user wrote any of them in mid-run."""
        coming = self._messages.since(min(len(run.messages), len(self._messages)))
        user_messages = list(takewhile(lambda each: each.role == "user", coming))
        return user_messages if any(map(is_mid_run, user_messages)) else []

    def call(self, turn: int, call: ToolCall) -> tuple[Slot, Message]:
        """The saved record of a call, and its result."""
        if (saved := self.calls.get((turn, call.id))) is None or saved.result is None:
            raise Differs(f"{call.name} is called, and the saved run has no result for it")
        return saved, saved.result

    def verdict(self, call: ToolCall) -> bool | str:
        """How a call of the present turn was decided: True, or the reason of its denial."""
        saved, _ = self.call(self.turn, call)
        if saved.why_not_run == "denied" and saved.decision:
            return saved.decision.reason
        text = self._old_explanation(self.turn, saved)
        return text.removeprefix(_OLD_DENIED).strip() if text.startswith(_OLD_DENIED) else True

    def was_too_late(self, turn: int, saved: Slot) -> bool:
        """Whether a deadline or a halt came before the call could start."""
        text = self._old_explanation(turn, saved)
        return saved.why_not_run == "too_late" or text.startswith(_OLD_TOO_LATE)

    def _old_explanation(self, turn: int, saved: Slot) -> str:
        """The result of a call that was not run, if its format is too old to say why."""
        is_old = saved.why_not_run is None and (turn, saved.call.id) in self._unrun
        return saved.result.content if is_old and saved.result else ""

    def decided(self, run: Run) -> Run:
        """The run, with each pending call decided as it was in the saved run."""
        if run.state != "paused":
            return run
        visit = self._visits[run.paused_at or "", run.turns]
        if not visit.pauses:
            raise Differs(f"it is paused, and the saved run was not. {run.detail}")
        visit.pauses, visit.must_pause = visit.pauses - 1, False
        own = [slot.call for slot in run.batch if slot.pending]
        for call, pending in zip(own, run.pending, strict=True):
            _, result = self.call(run.turns, call)
            if call.id in visit.unrun:
                run = run.answer_call(pending.id, result.content, is_error=result.is_error)
            else:
                run = run.allow(pending.id, visit.arguments.get(call.id))
        return run

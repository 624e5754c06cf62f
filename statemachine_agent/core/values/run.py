"""`Run`: everything about one run, as a frozen value."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
from msgspec import Struct, structs

from .batch import DENIED, Slot, close_history, open_batch
from .log import Log
from .message import Message, ToolCall, unpickle
from .model import Reply, Request, Usage, as_messages
from .path import Hop

RESTING = ("done", "halted", "paused")
"""The states in which a run comes back to its caller. All others are working states."""

GO_ON = "You were stopped, and may now go on with the task."
_DUE_HALT = "statemachine_agent.wrap_up"
"""The note that `halt_after_turn` writes. Saved runs have it under this name."""


class Gauge(Struct, frozen=True):
    """The size of the last call to one model, from which the next call's size is forecast."""

    messages: int = 0
    """How many messages the request held; or 0, if they were not the start of the history."""
    preamble: int = 0
    """The estimated tokens of its system prompt and tools."""
    estimate: int = 0
    """The estimated tokens of the whole request."""
    input_tokens: int = 0
    """Its real size."""
    output_tokens: int = 0
    """The real size of its reply."""


# It has no slots, so that `replace`, which runs about ten times a turn, is one copy of a dict.
@attrs.frozen(kw_only=True, slots=False, repr=False)
class Run:
    """A run at one moment: its transcript, its totals, and where it stands in the machine.

    It is frozen, and each method returns a changed copy. Get one from `Agent.start` or
    `Agent.run`. It holds no code, so it can be saved with `to_json` and go on in another process.
    """

    id: str = attrs.Factory(lambda: os.urandom(8).hex())
    """A random name, which stays the same for the whole run."""
    state: str = "assemble"
    """A working state's name, or "done", "halted" or "paused". Only the machine sets it."""
    messages: Log[Message] = attrs.field(factory=Log, converter=as_messages)
    """The history, which only grows. It does not hold the system prompt."""
    goal_index: int = 0
    """Where the goal stands in `messages`. Anything before it is earlier conversation."""

    turns: int = 0
    """How many replies the model has given in this run."""
    usage: Usage = attrs.Factory(Usage)
    """The tokens of every model call that the run has caused, those of sub-agents too."""
    cost: float = 0.0
    """Dollars spent. It is counted only under a bound on dollars, which supplies the prices."""
    elapsed: float = 0.0
    """Seconds of work. Time spent paused, or between two steps, does not count."""
    path: Log[Hop] = attrs.Factory(Log)
    """The transitions that it has taken, in order."""
    gauges: Mapping[str, Gauge] = attrs.Factory(dict)
    """The size of the last call to each model, by name. The agent's own has the empty name."""

    request: Request | None = None
    """What the model is sent in this turn. A middleware edits it to change what the model sees."""
    reply: Reply | None = None
    """The reply to `request`, until the next turn is assembled."""
    batch: tuple[Slot, ...] = ()
    """A slot for each call of `reply`, until their results are added to the history."""
    latest_text: str = ""
    """The last thing that the model said in this run, unless that was cut off."""
    empty_replies: int = 0
    """How many empty replies have come in a row."""
    proposal: str | None = None
    """The answer that has been proposed, and that middleware may still reject."""
    feedback: tuple[str, ...] = ()
    """What the model will be told at the start of the next turn."""
    notes: Mapping[str, Any] = attrs.Factory(dict)
    """The middleware's own counters. Write them with `with_note`."""

    answer: str | None = None
    """The answer of a run that is done. A halted run may have one too, if it wrapped up."""
    reason: str | None = None
    """Why it halted, as a word such as "max_turns"."""
    detail: str | None = None
    """Why it halted or paused, as a sentence for a person."""
    partial_text: str = ""
    """The text that observers had been shown of a reply that the halt cut short.

    It is not in `messages`. It is left out if a middleware of yours has `wrap_model`, since that
    might have redacted it.
    """
    paused: bool = False
    """Whether a middleware has paused it."""
    paused_at: str | None = None
    """The working state that it last paused in, and goes back to."""

    @property
    def goal(self) -> str:
        """The text of what the run was asked to do."""
        return self.messages[self.goal_index].content

    @property
    def finished(self) -> bool:
        """Whether it is done or halted. A paused run has not finished."""
        return self.state in ("done", "halted")

    @property
    def has_outcome(self) -> bool:
        """Whether a halt or a pause has been set."""
        return self.reason is not None or self.paused

    @property
    def open_calls(self) -> list[ToolCall]:
        """The calls that `dispatch` has yet to run."""
        return [slot.call for slot in self.batch if slot.is_open]

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that wait for `allow`, `deny` or `answer_call`."""
        return [slot.call for slot in self.batch if slot.pending]

    @property
    def halted_in(self) -> str | None:
        """The working state that it last halted in, until it takes another transition; or None."""
        if not self.path or (last := self.path[-1]).dest != "halted":
            return None
        return self.paused_at if last.source == "paused" else last.source

    @property
    def due_halt(self) -> tuple[str, str] | None:
        """The reason and the detail that `halt_after_turn` was given for this turn; or None."""
        note = self.notes.get(_DUE_HALT)
        if note is None or note["turn"] != self._present_turn:
            return None
        return note["reason"], note.get("detail", "")

    @property
    def _present_turn(self) -> int:
        """The number of the turn that is under way. `turns` counts it only once it has a reply."""
        return self.turns + (self.reply is None)

    __setstate__ = unpickle

    def replace(self, **changes: Any) -> Run:
        """Make a changed copy. For an outcome, an answer or a call, prefer the methods below.

        Args:
            **changes: New values for any of the fields. In a hook, changing `state` or `turns`, or
                rewriting `messages`, is a `ContractError`.

        Returns:
            The copy.

        Raises:
            TypeError: A name is not a field of `Run`.
        """
        fields = self.__dict__ | changes
        if len(fields) != _FIELDS:
            raise TypeError(f"Run has no field {min(fields.keys() - self.__dict__.keys())!r}")
        if type(fields["messages"]) is not Log:
            fields["messages"] = Log(fields["messages"])
        run = _new(Run)
        _set(run, "__dict__", fields)
        return run

    def halt(self, reason: str, detail: str = "", *, answer: str | None = None) -> Run:
        """End the run as this transition ends. The first halt or pause wins.

        Args:
            reason: A word such as "too_long", which the middleware declares in its `halts`.
            detail: A sentence for a person.
            answer: The best answer so far, if there is one to give.

        Returns:
            The run to return from the hook. It is unchanged if it had an outcome already.

        Raises:
            ValueError: The reason is empty.
        """
        if not reason:
            raise ValueError("a halt needs a reason, such as 'too_long'")
        if self.has_outcome:
            return self
        detail = detail or f"The run was halted: {reason}."
        return self.replace(reason=reason, detail=detail, answer=answer)

    def halt_after_turn(self, reason: str, detail: str = "") -> Run:
        """Make the present turn the last. It still goes through every state that it would have.

        The run halts where it would be done or begin another turn. If it would be done, the
        halted run has that answer.

        Args:
            reason: A word that the middleware declares as `halts = {"last turn": {reason}}`.
            detail: A sentence for a person.

        Returns:
            The run to hand on. Its `due_halt` has the reason.
        """
        note = {"reason": reason, "turn": self._present_turn, "detail": detail}
        return self.with_note(_DUE_HALT, note)

    def pause(self, detail: str = "The run is paused.") -> Run:
        """Stop until the run is stepped again, which repeats this transition from its start.

        Only a middleware that declares `pauses` may pause, and only before its `call_next`.

        Args:
            detail: A sentence that tells a person what the run waits for.

        Returns:
            The run to return from the hook. It is unchanged if it had an outcome already.
        """
        if self.has_outcome:
            return self
        return self.replace(paused=True, paused_at=self.state, detail=detail)

    def reopen(self) -> Run:
        """Let a halted run go on, with the turns, tokens and time that it has used.

        The agent's table routes it on from the state that it halted in, so it skips no state.
        Under the same limit it halts again.

        Returns:
            A run for `Agent.run`, `step` or `stream`.

        Raises:
            ValueError: The run is not halted.
        """
        if self.state != "halted":
            raise ValueError(f"run {self.id} is not halted; its state is {self.state!r}")
        run = self.replace(reason=None, detail=None, answer=None, partial_text="", paused=False)
        if state := self.halted_in:
            run = run.replace(state=state)
        else:  # It was built by hand, and has no path. It is taken to have ended a turn.
            run = run.replace(state="check_controls", reply=None)
        if self.due_halt:
            # The model was told that it had to stop, so what it said is no proposal any more.
            notes = {key: value for key, value in self.notes.items() if key != _DUE_HALT}
            return run.replace(notes=notes, proposal=None).tell(GO_ON)
        model_spoke_last = self.messages[-1].role == "assistant" and not self.feedback
        return run.tell(GO_ON) if model_spoke_last and self.proposal is None else run

    def propose(self, answer: str) -> Run:
        """Offer an answer. The run is done if the answer still stands after `check_controls`.

        Args:
            answer: The answer, which replaces any that was proposed before.

        Returns:
            The changed run.
        """
        return self.replace(proposal=answer)

    def tell(self, feedback: str) -> Run:
        """Send the model a user message at the start of the next turn.

        Args:
            feedback: The text of that message.

        Returns:
            The changed run.
        """
        return self.replace(feedback=(*self.feedback, feedback))

    def reject(self, feedback: str) -> Run:
        """Withdraw the proposed answer, so that the run takes another turn.

        Args:
            feedback: What to tell the model about why.

        Returns:
            The changed run.
        """
        return self.tell(feedback).replace(proposal=None)

    def with_note(self, key: str, value: object) -> Run:
        """Keep a value in `notes`, where it is saved with the run.

        Args:
            key: Its name. Names that start with "statemachine_agent." are taken.
            value: Any JSON value. It is kept as a load would give it, so a tuple becomes a list.

        Returns:
            The changed run.

        Raises:
            TypeError: The value is not JSON.
        """
        try:
            value = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise TypeError(f"note {key!r} must be JSON, to be saved: {error}") from None
        return self.replace(notes={**self.notes, key: value})

    def with_reply(self, reply: Reply) -> Run:
        """Count a turn, append a reply to the history, and open a slot for each of its calls.

        A middleware around `call_model` can use it to answer in place of the model.

        Args:
            reply: The reply.

        Returns:
            The changed run.
        """
        batch = open_batch(reply, len(self.messages))
        calls = [slot.call for slot in batch]
        message = Message("assistant", reply.text, calls, vendor=reply.vendor)
        text = self.latest_text
        if reply.text.strip():
            text = reply.text if reply.stop == "end" else ""
        return self.replace(
            messages=self.messages.plus(message),
            turns=self.turns + 1,
            reply=reply,
            batch=batch,
            latest_text=text,
            proposal=None,
            feedback=(*self.feedback, reply.feedback) if reply.feedback else self.feedback,
        )

    def answer_call(self, call_id: str, content: str, *, is_error: bool = False) -> Run:
        """Give a call its result, so that its tool does not run; or rewrite the result it has.

        Args:
            call_id: The id of a call in `batch`, such as a pending one.
            content: What the model is told.
            is_error: Whether the model is told that the call failed.

        Returns:
            The changed run.

        Raises:
            ValueError: `batch` has no such call.
        """
        slot = self._slot(call_id)
        result = slot.call.result(content, is_error=is_error)
        return self._swap(slot, Slot(slot.call, slot.started, result))

    def edit_call(self, call_id: str, arguments: dict[str, Any]) -> Run:
        """Have a call run with other arguments. The history keeps those that the model wrote.

        Args:
            call_id: The id of a call in `batch`.
            arguments: The new arguments. They are validated when the call runs.

        Returns:
            The changed run.

        Raises:
            ValueError: `batch` has no such call.
        """
        slot = self._slot(call_id)
        return self._swap(slot, structs.replace(slot, call=slot.call.replace(arguments=arguments)))

    def hold_call(self, call_id: str) -> Run:
        """Make a call wait for a decision. Until it has one, it is in `pending` and does not run.

        Args:
            call_id: The id of a call in `batch`.

        Returns:
            The changed run.

        Raises:
            ValueError: `batch` has no such call.
        """
        slot = self._slot(call_id)
        return self._swap(slot, Slot(slot.call, pending=True))

    def allow(self, call_id: str, arguments: dict[str, Any] | None = None) -> Run:
        """Let a pending call run.

        Args:
            call_id: The id of a call in `pending`.
            arguments: Arguments to run it with in place of its own. They are validated too.

        Returns:
            The run to go on with, once every pending call is decided.

        Raises:
            ValueError: That call is not pending.
        """
        slot = self._pending(call_id)
        if arguments is not None and not isinstance(arguments, dict):
            raise TypeError(f"a call's arguments are a dict, not {type(arguments).__name__}")
        call = slot.call if arguments is None else slot.call.replace(arguments=arguments)
        return self._swap(slot, Slot(call, allowed=call))

    def deny(self, call_id: str, reason: str = "") -> Run:
        """Refuse a pending call. The model gets an error result.

        Args:
            call_id: The id of a call in `pending`.
            reason: What to tell the model about why.

        Returns:
            The run to go on with, once every pending call is decided.

        Raises:
            ValueError: That call is not pending.
        """
        self._pending(call_id)
        return self.answer_call(call_id, f"{DENIED} {reason}".strip(), is_error=True)

    def _pending(self, call_id: str) -> Slot:
        if call_id not in (ids := [call.id for call in self.pending]):
            waiting = f"those that are: {', '.join(ids)}" if ids else "none is"
            raise ValueError(f"no call {call_id!r} of run {self.id} is pending; {waiting}")
        return self._slot(call_id)

    def _slot(self, call_id: str) -> Slot:
        for slot in self.batch:
            if slot.call.id == call_id:
                return slot
        ids = [slot.call.id for slot in self.batch]
        raise ValueError(f"no call {call_id!r} is in the open batch, which holds {ids}")

    def _swap(self, old: Slot, new: Slot) -> Run:
        return self.replace(batch=tuple(new if slot is old else slot for slot in self.batch))

    def to_json(self) -> str:
        """Write the whole run down, in a form that every later release can read.

        Returns:
            One JSON object with a format version, for `Run.from_json`.
        """
        from .saved import dump

        return dump(self)

    @staticmethod
    def from_json(text: str | bytes) -> Run:
        """Read a run that `to_json` wrote, in this release or an earlier one.

        Args:
            text: The JSON, as text or as a file's bytes.

        Returns:
            The run, which is equal to the one that was written.

        Raises:
            ValueError: The text is no saved run, is damaged, or is of a newer format.
        """
        from .saved import load

        return load(text)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from ...diagrams.notebook import show_run

        return show_run(self)

    def __repr__(self) -> str:
        reason = f" reason={self.reason!r}" if self.reason else ""
        answer = "" if self.answer is None else f" answer={self.answer[:80]!r}"
        totals = f"turns={self.turns} tokens={self.usage.total_tokens}"
        return f"<Run {self.id} {self.state}{reason} {totals}{answer}>"


def new_run(goal: str | Message, history: Iterable[Message]) -> Run:
    """A run that has taken no step. `Agent.start` describes the arguments."""
    goal = Message("user", goal) if isinstance(goal, str) else goal
    if not isinstance(goal, Message) or goal.role != "user":
        raise TypeError(f"the goal is text or a user's Message, not {type(goal).__name__}")
    if not goal.content.strip() and not goal.images:
        raise ValueError("the goal is empty; say what the agent should do")
    if isinstance(history, Run):
        raise TypeError("history= takes messages; pass run.messages")
    earlier = close_history(history)
    return Run(messages=[*earlier, goal], goal_index=len(earlier))


_FIELDS, _new, _set = len(attrs.fields(Run)), object.__new__, object.__setattr__

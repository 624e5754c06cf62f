"""`Run`: everything about one run, as a frozen value."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from typing import Any

import attrs

from ..pickling import unpickle
from . import call as lifecycle
from .batch import Batch, close_history
from .call import Slot
from .history import walk
from .log import Log
from .marks import index_of_answer, marked, marks_in
from .message import Message, ToolCall
from .model import Reply, Request, Usage, as_messages
from .outline import Outline
from .path import Gauge as Gauge
from .path import Hop
from .questions import Question, decision_on, questions_about
from .story import Decision, Mark, Status

RESTING = ("done", "halted", "paused")
"""The states in which a run comes back to its caller. All others are working states."""

GO_ON = "You were stopped, and may now go on with the task."
_DUE_HALT = "statemachine_agent.wrap_up"
"""The note that `halt_after_turn` writes. Saved runs have it under this name."""
LASTING = "statemachine_agent.lasting"
"""The note that lists the keys of the notes which last a conversation."""
FROM_USER = "statemachine_agent.from_user"
"""The note that lists the texts in `feedback` which the user wrote."""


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
    marks: Mapping[int, Mark] = attrs.Factory(dict)
    """The `Story.mark` of messages, by their index. Set one with `with_mark`.

    A store never rewrites a message, so a mark that comes later is saved here, beside the history.
    """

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
    forked_from: tuple[str, int] | None = None
    """For a fork, the id of the run that it came from, and the turn."""
    conversation: str | None = attrs.field(default=None, eq=False)
    """The name of the `Conversation` that it is a run of; or None."""
    outline: Outline | None = attrs.field(default=None, eq=False)
    """The states and limits of the agent that last advanced it, so that it can be drawn."""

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
        """The calls that wait for `allow`, `deny` or `answer_call`, those of sub-agents too.

        In a paused run, an id that any other call has had gets a suffix, as in "call_0@2". So a
        decision that is sent twice cannot reach a later call. The transcript keeps the model's ids.
        """
        from .pending import pending_slots, with_pending_ids

        slots = pending_slots(with_pending_ids(self))
        return [slot.call.replace(id=slot.pending_id or slot.call.id) for slot in slots]

    @property
    def questions(self) -> list[Question]:
        """What people are being asked now about the calls in `pending`.

        A call may have a question for each of several roles. Staff are asked once the user has
        confirmed.
        """
        from .pending import pending_slots, with_pending_ids

        return [q for slot in pending_slots(with_pending_ids(self)) for q in questions_about(slot)]

    @property
    def first_notes(self) -> Mapping[str, Any]:
        """The notes that it began with, such as those from earlier in its conversation."""
        return (self.path[0].first_notes or {}) if self.path else self.notes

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

    def calls(self, *, history: bool = False) -> list[CallRecord]:
        """Find out what really ran.

        Args:
            history: Whether to begin with the calls of the messages before the goal.

        Returns:
            Every call in order, each followed by those of any sub-agent that it ran. The calls of
            the open batch come last, and may have no result yet. If a middleware ran a call again
            with other arguments, each set of arguments is an entry of its own.
        """
        from .pending import with_pending_ids

        nodes = walk(with_pending_ids(self), 0 if history else self.goal_index)
        calls = ((node.item, node.depth) for node in nodes if isinstance(node.item, Slot))
        return [record for slot, depth in calls for record in _records_of(slot, depth)]

    def dialogue(self) -> list[Message]:
        """Get the messages that a chat page shows, from the start of the history.

        Returns:
            The user's own messages, the model's text that no rule or `Guard` refused, each question
            to the user with its reply, and the run's answer. They have no calls. Feedback, results
            and the text of sub-agents are left out.
        """
        from .dialogue import dialogue

        return dialogue(self)

    def fork(self, turn: int) -> Run:
        """Go back to a turn, to try another prompt, model or tool result. This run is untouched.

        Run the fork with any agent. To try another result of that turn, use `answer_call` first.
        What its tools did after that turn is not undone.

        Args:
            turn: The last turn to keep. With 0, only the history and the goal are kept.

        Returns:
            A new run, as this one stood after that turn, with its totals and notes. If this run
            finished in that turn, the fork stands just before that. Its `forked_from` is set.

        Raises:
            ValueError: There is no such turn, or the run was saved in format 1 and lacks its notes.
        """
        from .forks import fork

        return fork(self, turn)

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
        for index, mark in self.marks.items():
            if mark == "blocked" and index >= self.goal_index:  # Its `Guard` will check it again.
                run = run.with_mark("", index)
        if state := self.halted_in:
            run = run.replace(state=state)
        else:  # It was built by hand, and has no path. It is taken to have ended a turn.
            run = run.replace(state="check_controls", reply=None)
        if self.due_halt:
            # The model was told that it had to stop, so what it said is no proposal any more.
            notes = {key: value for key, value in self.notes.items() if key != _DUE_HALT}
            reply = run.reply and run.reply.replace(stop="continue")
            return run.replace(notes=notes, proposal=None, reply=reply).tell(GO_ON)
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

    def tell(self, feedback: str, *, from_user: bool = False) -> Run:
        """Send the model a user message at the start of the next turn.

        Args:
            feedback: The text of that message.
            from_user: Whether the user wrote it. It then counts as the caller's own message: for
                `From(USER)`, for a `Guard`'s check of the goal, and in `dialogue`.

        Returns:
            The changed run.
        """
        run = self.replace(feedback=(*self.feedback, feedback))
        if from_user:
            return run.with_note(FROM_USER, [*self.notes.get(FROM_USER, ()), feedback])
        return run

    def reject(self, feedback: str) -> Run:
        """Withdraw the proposed answer, so that the run takes another turn.

        Args:
            feedback: What to tell the model about why.

        Returns:
            The changed run.
        """
        return self.tell(feedback).replace(proposal=None)

    def with_mark(self, mark: Mark, index: int | None = None) -> Run:
        """Mark a message's text as unfit to show, as a `Guard` does. The history keeps the text.

        Args:
            mark: "refused" hides a reply from the user. "blocked" also keeps the text out of the
                requests of later runs. The empty text removes a mark.
            index: The message's place in `messages`. By default, that of the reply which gave the
                proposed answer.

        Returns:
            The changed run.
        """
        index = index_of_answer(self.messages, self.goal_index) if index is None else index
        if index is None:  # A middleware or a custom state has written the answer.
            return self
        marks = {**self.marks, index: mark}
        return self.replace(marks=marks, messages=marked(self.messages, marks))

    def with_note(self, key: str, value: object, *, lasting: bool = False) -> Run:
        """Keep a value in `notes`, where it is saved with the run.

        Args:
            key: Its name. Names that start with "statemachine_agent." are taken.
            value: Any JSON value. It is kept as a load would give it, so a tuple becomes a list.
            lasting: Whether the next run of the conversation begins with this note.

        Returns:
            The changed run.

        Raises:
            TypeError: The value is not JSON.
        """
        try:
            value = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise TypeError(f"note {key!r} must be JSON, to be saved: {error}") from None
        # A copy keeps its class, by which the engine knows which of `Step.note`'s writes it has.
        notes = copy(self.notes) if isinstance(self.notes, dict) else dict(self.notes)
        notes[key] = value
        if lasting and key not in (keys := notes.get(LASTING, [])):
            notes[LASTING] = [*keys, key]
        return self.replace(notes=notes)

    def with_notes_of(self, earlier: Run) -> Run:
        """Begin with the lasting notes of the run before. A `Conversation` does this by itself.

        Args:
            earlier: The run whose `messages` are this one's whole history.

        Returns:
            The changed run.
        """
        keys = [LASTING, *earlier.notes.get(LASTING, ())]
        lasting = {key: earlier.notes[key] for key in keys if key in earlier.notes}
        return self.replace(notes={**lasting, **self.notes})

    def with_reply(self, reply: Reply) -> Run:
        """Count a turn, append a reply to the history, and open a slot for each of its calls.

        A middleware around `call_model` can use it to answer in place of the model.

        Args:
            reply: The reply.

        Returns:
            The changed run.
        """
        batch = lifecycle.slots_for(reply, len(self.messages))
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

    def answer_call(
        self, call_id: str, content: str, by: str = "", *, is_error: bool = False
    ) -> Run:
        """Give a call its result, so that its tool does not run; or rewrite the result it has.

        Args:
            call_id: The id of a call in `pending`, or of any in `batch`. In a new fork, it may also
                be that of a call of its last turn.
            content: What the model is told.
            by: Who has answered a pending call, for the record.
            is_error: Whether the model is told that the call failed.

        Returns:
            The changed run.

        Raises:
            ValueError: There is no such call, or the run is paused and it has been decided.
        """
        from .forks import with_other_result

        def by_decision(slot: Slot) -> Slot:
            return lifecycle.answered(slot, content, is_error, decision_on(slot, "answered", by))

        if forked := with_other_result(self, call_id, content, is_error, by):
            return forked
        own = self._own_slot(call_id)
        if own and own.pending:
            return self._decided(call_id, by_decision)
        if self.state == "paused":
            is_stale = own is None or own.decision or own.started
            if is_stale or any(call.id == call_id for call in self.pending):
                return self._decided(call_id, by_decision)
        return self._changed(call_id, lambda slot: lifecycle.answered(slot, content, is_error))

    def edit_call(self, call_id: str, arguments: dict[str, Any]) -> Run:
        """Have a call run with other arguments. The history keeps those that the model wrote.

        A call that waits for the user or for a role gets a new id, so that an answer to the old
        question cannot allow it.

        Args:
            call_id: The id of a call in `batch` or in `pending`.
            arguments: The new arguments. They are validated when the call runs.

        Returns:
            The changed run.

        Raises:
            ValueError: `batch` has no such call.
        """
        if self.state == "paused" and any(call.id == call_id for call in self.pending):
            return self._decided(
                call_id, lambda slot: lifecycle.edited(slot, arguments, is_shown=True)
            )
        return self._changed(call_id, lambda slot: lifecycle.edited(slot, arguments))

    def hold_call(self, call_id: str) -> Run:
        """Make a call wait for a decision. Until it has one, it is in `pending` and does not run.

        Args:
            call_id: The id of a call in `batch`.

        Returns:
            The changed run.

        Raises:
            ValueError: `batch` has no such call.
        """
        return self._changed(call_id, lifecycle.held)

    def allow(
        self, call_id: str, arguments: dict[str, Any] | None = None, by: str = "", *, role: str = ""
    ) -> Run:
        """Let a pending call run. One that needs several roles stays pending until it has them all.

        Args:
            call_id: The id of a call in `pending`.
            arguments: All the arguments to run it with, in place of its own. They are validated
                when the call runs. An edit cancels the decisions of all other people, who are then
                asked again.
            by: Who has decided, for the record.
            role: The role of the question in `questions` that this answers. The caller vouches that
                the person has it. The role "user" confirms.

        Returns:
            The run to go on with, once every pending call is decided.

        Raises:
            ValueError: That call is not pending, as when it has been decided already or
                withdrawn. Or no question about it is open to that role.
        """
        if arguments is not None and not isinstance(arguments, dict):
            raise TypeError(f"a call's arguments are a dict, not {type(arguments).__name__}")

        def allow(slot: Slot) -> Slot:
            return lifecycle.allowed(slot, arguments, decision_on(slot, "allowed", by, role))

        return self._decided(call_id, allow)

    def deny(self, call_id: str, reason: str = "", by: str = "", *, role: str = "") -> Run:
        """Refuse a pending call. The model gets an error result.

        Args:
            call_id: The id of a call in `pending`.
            reason: What to tell the model about why.
            by: Who has decided, for the record.
            role: The role in which they refuse it. A refusal needs none.

        Returns:
            The run to go on with, once every pending call is decided.

        Raises:
            ValueError: That call is not pending, as when it has been decided already. Or a role
                is given, and no question about the call is open to it.
        """

        def deny(slot: Slot) -> Slot:
            return lifecycle.denied(slot, decision_on(slot, "denied", by, role, str(reason)))

        return self._decided(call_id, deny)

    def decide_call(self, call_id: str, verdict: object, by: str) -> Run:
        """Record a function's decision on an open call. It does not count as a person's approval.

        Args:
            call_id: The id of a call in `open_calls`.
            verdict: `True` lets the call run. Anything else denies it, and text is the reason.
            by: The function's name, for the record.

        Returns:
            The changed run.
        """
        return self._changed(call_id, lambda slot: lifecycle.decided_by_function(slot, verdict, by))

    def _decided(self, call_id: str, decide: Callable[[Slot], Slot]) -> Run:
        """Apply a decision to a pending call of this run, or of one of its sub-agents."""
        from .pending import decided

        own = self._own_slot(call_id)
        # A hook knows a call by the model's id. Anybody else must use the pending one.
        if own and own.pending and (self.state != "paused" or own.pending_id == call_id):
            return self._changed(call_id, decide)
        return decided(self, call_id, decide)

    def _own_slot(self, call_id: str) -> Slot | None:
        index = Batch.of(self.batch).index_by_id.get(call_id)
        return None if index is None else self.batch[index]

    def _changed(self, call_id: str, change: Callable[[Slot], Slot]) -> Run:
        batch = Batch.of(self.batch)
        if (index := batch.index_by_id.get(call_id)) is None:
            ids = [slot.call.id for slot in batch]
            raise ValueError(f"no call {call_id!r} is in the open batch, which holds {ids}")
        return self.replace(batch=batch.with_slot(index, change(batch[index])))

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


@attrs.frozen
class CallAttempt:
    """One time that a call's tool was entered. A retry is another attempt at the same call."""

    call: ToolCall
    """The call, with the arguments that the tool got."""
    status: Status
    """How it ended: "ok", "failed", or "unknown" if it was cut short or is still under way."""


@attrs.frozen(slots=False)
class CallRecord:
    """One call, and what became of it. `Run.calls` gives these."""

    call: ToolCall
    """The call as it ran, or last stood, with any edit that a person or a middleware made."""
    result: Message | None
    """Its result, as the history keeps it; or None, if it has none yet."""
    status: Status
    """How its tool ended: "ok", "failed", "unknown" if it was cut short, or "not_run".

    Of several attempts, the last one that did not fail counts.
    """
    decision: Decision | None
    """What was decided about it, if anything."""
    depth: int
    """0 for the run's own calls, 1 for those of its sub-agents, and so on."""
    run: Run | None
    """The run of the sub-agent that it started, if it started one."""
    id: str
    """The id that it has or had in `Run.pending`; or else the model's."""
    refused_by: str | None = None
    """The rule of a policy that refused it, if one did."""
    attempts: tuple[CallAttempt, ...] = ()
    """Each time that its tool was entered with these arguments; none if it never was."""

    __setstate__ = unpickle


def _records_of(slot: Slot, depth: int) -> Iterator[CallRecord]:
    """One record for each tool and set of arguments that the call ran with. One has its result."""
    own = CallRecord(
        call=slot.call,
        result=slot.result,
        status=slot.outcome,
        decision=slot.decision,
        depth=depth,
        run=slot.runs.last if slot.runs else None,
        id=slot.pending_id or slot.call.id,
        refused_by=(slot.judged.refused_by or None) if slot.judged else None,
    )
    groups = lifecycle.by_arguments(lifecycle.attempts_of(slot))
    for group in groups:
        call, status = lifecycle.call_of(slot, group[0]), lifecycle.outcome_of_attempts(group)
        attempts = tuple(CallAttempt(call, lifecycle.outcome_of_attempts([each])) for each in group)
        if group[0].name is None:
            yield attrs.evolve(own, attempts=attempts)
        else:
            yield CallRecord(call, None, status, None, depth, None, call.id, attempts=attempts)
    if all(group[0].name for group in groups):
        yield own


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
    if goal.story and goal.story.author == "caller":  # It is sent again, and checked again.
        goal = goal.replace(story=None)
    return Run(messages=[*earlier, goal], goal_index=len(earlier), marks=marks_in(earlier))


_FIELDS, _new, _set = len(attrs.fields(Run)), object.__new__, object.__setattr__

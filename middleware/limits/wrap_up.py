"""A limit's last turn, which asks for the best answer so far."""

from __future__ import annotations

from statemachine_agent import (
    Bound,
    Message,
    Middleware,
    Next,
    NextModel,
    Reply,
    Request,
    Run,
    Step,
)

_NOTE = "statemachine_agent.wrap_up"
PLEA = Message("user", "You must stop now. Call no tools, and give your best answer so far.")


def wrapping_up(run: Run) -> str | None:
    """The reason of the limit whose last turn the run is in."""
    note = run.notes.get(_NOTE)
    return str(note["reason"]) if note and note["turn"] == run.turns + (run.reply is None) else None


class WrapUp(Middleware):
    """The part that a limit brings along with `wrap_up=True`. A subclass says when it is due.

    It acts at `call_model`, where the request is final whatever the order of the stack.
    """

    on = frozenset({"call_model", "dispatch", "check_controls"})

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self.halts = {"check_controls": {bound.reason}}
        self.label = f"wrap up before {bound}"

    def is_due(self, step: Step) -> bool:
        raise NotImplementedError

    async def wrap(self, step: Step, call_next: Next) -> Run:
        if step.transition == "call_model" and not wrapping_up(step.run) and self.is_due(step):
            step = step.using(run=self.begin(step))
        run = await call_next(step)
        if wrapping_up(run) != self.bound.reason:
            return run
        if step.transition == "dispatch" and run.proposal is None and run.reply:
            # The model made calls all the same. They were refused, but its text may do.
            usable = run.reply.stop == "end" and run.reply.text.strip()
            return run.propose(run.reply.text) if usable else run
        if step.transition == "check_controls":
            detail = f"The run wrapped up, to keep within its limit of {self.bound}."
            return run.halt(self.bound.reason, detail, answer=run.proposal)
        return run

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        reply = await call_next(step, request)
        if reply.stop == "length" and not reply.tool_calls and wrapping_up(step.run):
            # Half an answer beats none. Guards still judge it, and the run is never `done`.
            return reply.replace(stop="end") if step.transition == "call_model" else reply
        return reply

    def begin(self, step: Step) -> Run:
        run, request = step.run, step.request
        messages = run.messages.plus(PLEA)
        request = request.replace(messages=request.messages.plus(PLEA), tool_choice="none")
        run = run.with_note(_NOTE, {"reason": self.bound.reason, "turn": run.turns + 1})
        return run.replace(messages=messages, request=request, reply=None)

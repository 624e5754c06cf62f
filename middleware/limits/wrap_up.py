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
    Story,
)

PLEA = Message(
    "user",
    "You must stop now. Call no tools, and give your best answer so far.",
    story=Story(author="middleware"),
)


def wrapping_up(run: Run) -> str | None:
    """The reason of the limit whose last turn the run is in; or None, in an ordinary turn."""
    due = run.due_halt
    return due[0] if due else None


class WrapUp(Middleware):
    """The part that a limit brings along with `wrap_up=True`. A subclass says when it is due.

    It acts at `call_model`, where the request is final whatever the order of the stack.
    """

    on = frozenset({"call_model", "dispatch", "check_controls"})

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self.halts = {"check_controls": {bound.reason}, "last turn": {bound.reason}}
        self._detail = f"The run wrapped up, to keep within its limit of {bound}."
        self.label = f"wrap up before {bound}"

    def is_due(self, step: Step) -> bool:
        """Whether the turn that is about to be sent must be the last."""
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
        if step.transition == "check_controls" and run.proposal is None:
            # An answer goes on through the table, to be judged. Here there is none to judge.
            return run.halt(self.bound.reason, self._detail)
        return run

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        reply = await call_next(step, request)
        if reply.stop == "length" and not reply.tool_calls and wrapping_up(step.run):
            # A cut-off answer is better than none. It is still judged, and the run still halts.
            return reply.replace(stop="end") if step.transition == "call_model" else reply
        return reply

    def begin(self, step: Step) -> Run:
        """The run with its request turned into the last turn's: no tools, and a plea to answer."""
        run, request = step.run, step.request
        request = request.replace(messages=request.messages.plus(PLEA), tool_choice="none")
        run = run.replace(messages=run.messages.plus(PLEA), request=request, reply=None)
        return run.halt_after_turn(self.bound.reason, self._detail)

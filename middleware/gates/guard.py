"""Runs a user's checks on the goal, the tool calls and the answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any, TypeVar

from statemachine_agent import Halt, Message, Middleware, Next, Run, Step, Story, ToolCall

from .calling import call_check

T = TypeVar("T")
Verdict = bool | str | Halt | None
_Given = Verdict | Awaitable[Verdict]
Check = Callable[[T], _Given] | Callable[[T, Step], _Given] | Callable[[Step, T], _Given]

_WHERE = {"goal": "start", "call": "dispatch", "answer": "check_controls"}


class Guard(Middleware):
    """Runs your own checks on the goal, on tool calls, or on a proposed answer.

    A check is a function, sync or async. It takes its subject, and also the `Step` if it requires
    two arguments: second, or first if that parameter is named `step`. It returns `None` or `True`
    to let the subject pass, text to send the model as a correction, `False` to send a stock
    correction, or `Guard.halt(why)` to halt the run. Any other result raises `TypeError`.

    A goal or an answer that a check halts on stays in the transcript, marked as "blocked". Later
    runs of the conversation leave its text out of what they send to a model.

    Args:
        goal: Checks the goal's text at the start of the run, and each message that the user adds in
            mid-run. After a correction, the run goes on.
        call: Checks each valid `ToolCall`, before any call of its reply runs. A corrected call does
            not run, and has the correction as its error result.
        answer: Checks a proposed answer. A correction rejects it, so the model must try again.
        reason: The run's `reason` when a check halts it.

    Raises:
        TypeError: No check is given, or one is not callable.
    """

    def __init__(
        self,
        *,
        goal: Check[str] | None = None,
        call: Check[ToolCall] | None = None,
        answer: Check[str] | None = None,
        reason: str = "guard",
    ) -> None:
        given: dict[str, Any] = {"goal": goal, "call": call, "answer": answer}
        for name, check in given.items():
            if check is not None and not callable(check):
                raise TypeError(f"Guard: {name} is a function that checks it, not {check!r}")
        self._checks = {name: check for name, check in given.items() if check is not None}
        if not self._checks:
            raise TypeError("Guard needs a check: goal=, call= or answer=")
        self.on = {_WHERE[subject] for subject in self._checks}
        if goal:
            self.on.add("assemble")
        self.reason, self.halts = reason, {reason}
        self.label = f"Guard {', '.join(self._checks)}"

    @staticmethod
    def halt(detail: str) -> Halt:
        """Make the verdict with which a check halts the run.

        Args:
            detail: Why, in a sentence for a person. It becomes `run.detail`.

        Returns:
            The value for the check to return.
        """
        return Halt("guard", detail)

    def check_on(self, tool_name: str) -> str | None:
        return "a Guard checks each call" if "call" in self._checks else None

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = step.run
        if not run.turns and all(_went_nowhere(hop.source, hop.dest) for hop in run.path):
            run = await self._with_goal_checked(step, run)
        if step.transition == "dispatch" and "call" in self._checks:
            for call in run.open_calls:
                if refusal := await self._refusal(step, call):
                    run = run.answer_call(call.id, refusal, is_error=True)
        if step.transition == "check_controls" and run.proposal is not None:
            run = await self._with_answer_checked(step, run)
        if run.reason and not step.run.reason:
            return run
        run = await call_next(step.using(run=run))
        if step.transition == "assemble" and "goal" in self._checks and not run.paused:
            return await self._with_new_messages_checked(step, run)
        return run

    async def _with_goal_checked(self, step: Step, run: Run) -> Run:
        try:
            correction = await self._judge(step, "goal", run.goal)
        except Halt as halt:
            return run.with_mark("blocked", run.goal_index).halt(halt.reason, halt.detail)
        return run.tell(correction) if correction else run

    async def _with_new_messages_checked(self, step: Step, run: Run) -> Run:
        """Check what the user has written in mid-run since the model last spoke."""
        newest_first = reversed(range(run.goal_index + 1, len(run.messages)))
        unanswered = list(takewhile(lambda i: run.messages[i].role == "user", newest_first))
        for index in reversed(unanswered):
            if not ((message := run.messages[index]).story or Story()).is_mid_run:
                continue
            try:
                correction = await self._judge(step, "goal", message.content)
            except Halt as halt:
                run = run.with_mark("blocked", index).halt(halt.reason, halt.detail)
                continue
            if correction and (request := run.request):
                told = Message("user", correction, story=Story(author="middleware"))
                request = request.replace(messages=request.messages.plus(told))
                run = run.replace(messages=run.messages.plus(told), request=request)
        return run

    async def _with_answer_checked(self, step: Step, run: Run) -> Run:
        try:
            correction = await self._judge(step, "answer", run.proposal)
        except Halt as halt:
            return run.with_mark("blocked").halt(halt.reason, halt.detail)
        return run.with_mark("refused").reject(correction) if correction else run

    async def _refusal(self, step: Step, call: ToolCall) -> str | None:
        """The error result for a call that is invalid or fails the check; otherwise `None`."""
        if refusal := step.why_not(call):
            return refusal
        correction = await self._judge(step, "call", call)
        return correction and f"Not run: {correction}"

    async def _judge(self, step: Step, subject: str, value: object) -> str | None:
        """Run the check on `subject`, if there is one. Return its correction, or raise its halt."""
        if subject not in self._checks:
            return None
        verdict = await call_check(self._checks[subject], value, step)
        if isinstance(verdict, Halt):
            raise Halt(self.reason, verdict.detail)
        if verdict is False:
            return f"The {subject} did not pass a check."
        if verdict is None or verdict is True or isinstance(verdict, str):
            return None if verdict is True else verdict
        raise TypeError(f"Guard: a check returned {verdict!r}; use None, text or Guard.halt(why)")


def _went_nowhere(source: str, dest: str) -> bool:
    """Whether a transition only paused, resumed or halted, leaving the goal still to check."""
    return source == "paused" or dest in ("paused", "halted")

"""Applies the functions of `Redact` to each text as it enters a run, inside all middleware.

The engine calls it on what a model or a tool gives, before any hook or observer sees that. It
calls it again on each run, reply and result that a hook hands on, since a hook can add text too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from traceback import format_exception

from ..values.call import redacted
from ..values.errors import OutcomeUnknown, ToolError
from ..values.message import Message
from ..values.model import Reply
from ..values.run import FROM_USER, Run


class Redactor:
    def __init__(self, functions: Sequence[Callable[[str], str]]) -> None:
        self.functions = functions
        self._clean = {""}
        """What the functions have returned. It is not given to them a second time."""

    def text(self, text: str) -> str:
        if text not in self._clean:
            for function in self.functions:
                if not isinstance(text := function(text), str):
                    raise TypeError(
                        f"Redact: its function returned {type(text).__name__}, not text"
                    )
            self._clean.add(text)
        return text

    def message(self, message: Message) -> Message:
        clean = self.text(message.content)
        return message if clean == message.content else message.replace(content=clean)

    def reply(self, reply: Reply) -> Reply:
        texts = {name: getattr(reply, name) for name in ("text", "refusal", "feedback")}
        clean = {name: self.text(text) for name, text in texts.items()}
        return reply if clean == texts else reply.replace(**clean)

    def tool_error(self, error: ToolError) -> ToolError:
        """The error itself; or a new one without its causes, if any of them has text to remove."""
        clean, story = self.text(str(error)), "".join(format_exception(error))
        if clean == str(error) and self.text(story) == story:
            return error
        kind = OutcomeUnknown if isinstance(error, OutcomeUnknown) else ToolError
        return kind(clean, retryable=error.retryable)

    def resumed(self, run: Run) -> Run:
        """A run that goes on. Its caller may have added feedback, a result or a denial's reason."""
        if run.path and (point := run.path[-1].checkpoint):
            self._clean.update(point.feedback)
        is_new = [bool(each.decision and not each.status) for each in run.batch]
        batch = (
            redacted(e, self.text) if new else e for e, new in zip(run.batch, is_new, strict=True)
        )
        return self._with_feedback(run.replace(batch=tuple(batch)))

    def run(self, run: Run, committed: Run) -> Run:
        """`run`, with all that it has gained since `committed` redacted."""
        new = run.messages.since(len(committed.messages))
        if (clean := list(map(self.message, new))) != list(new):
            run = run.replace(messages=committed.messages.plus(*clean))
        if run.reply and run.reply is not committed.reply:
            run = run.replace(reply=self.reply(run.reply))
        if run.latest_text != committed.latest_text:
            run = run.replace(latest_text=self.text(run.latest_text))
        known = {each.result.content for each in committed.batch if each.result}
        results = {each.result.content for each in run.batch if each.result}
        if results - known - self._clean:
            batch = (
                e if e.result and e.result.content in known else redacted(e, self.text)
                for e in run.batch
            )
            run = run.replace(batch=tuple(batch))
        return self._with_feedback(run)

    def _with_feedback(self, run: Run) -> Run:
        if (feedback := tuple(map(self.text, run.feedback))) == run.feedback:
            return run
        if FROM_USER in run.notes:
            run = run.with_note(FROM_USER, list(map(self.text, run.notes[FROM_USER])))
        return run.replace(feedback=feedback)

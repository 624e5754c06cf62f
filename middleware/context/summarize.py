"""Replaces old messages with a summary, in what the model sees."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence

from statemachine_agent import Message, Model, ModelError, Request, Run, Step, estimate_tokens
from statemachine_agent.core.settings import check_amount
from statemachine_agent.models.given import as_model

from .shorten import shorten
from .window import Window, goal_place, place_after
from .windowing import Windowing

PROMPT = (
    "Summarize this transcript for an assistant that must carry on with the goal without it. "
    "Keep the facts, names, numbers and decisions, and say what is left to do."
)
_MISSING = "\n(Some messages could not be summarized.)"
_MORE_ROOM = (1, 4, 16)
"""A reasoning model can spend a small cap on thinking. These multiply the cap, try by try."""
_SHORTEST_PIECE = 200


class Summarize(Windowing):
    """Replaces the older messages with a summary when a request outgrows a window.

    The model then sees the goal, the summary, and the newest messages that fill half the window.
    The run's history stays whole. Writing a summary is a model call that counts against the run's
    budgets, but is not a turn. A summary that comes back empty is asked for again with more room.
    Until one comes, the model is told so, and sees the messages themselves while they fit its
    context. If a request overflows that context, the window shrinks and the call is made again. In
    a `Conversation`, the next run goes on from the summary.

    Args:
        messages: The size of the window in messages.
        tokens: The size of the window in tokens, by `estimate_tokens`. Given both sizes, both
            apply.
        model: The model that writes summaries, or a spec such as `"anthropic:NAME"`. The default is
            the agent's model.
        max_tokens: The output cap of each summary, 16 or more.
        prompt: The system prompt of a request for a summary.

    Raises:
        TypeError: Neither size is given, a number is not whole, or `model` is not a model.
        ValueError: A number is too small, or `model` is not a valid spec.
    """

    asks = True

    def __init__(
        self,
        messages: int | None = None,
        *,
        tokens: int | None = None,
        model: Model | str | None = None,
        max_tokens: int = 500,
        prompt: str = PROMPT,
    ) -> None:
        check_amount("Summarize: max_tokens", max_tokens, whole=True, least=16)
        self._window = Window("Summarize", messages, tokens)
        self.model = None if model is None else as_model(model, "Summarize")
        self.max_tokens, self.prompt = max_tokens, prompt
        self.models = [self.model] if self.model else []
        self._note = f"statemachine_agent.summary.{messages}.{tokens}"
        self.label = f"Summarize {self._window.setting}"

    async def _narrowed(self, step: Step, run: Run, request: Request, window: Window) -> Run:
        note = run.notes.get(self._note, {"covers": 0, "text": ""})
        seen, summary = request.messages, note["text"]
        goal = goal_place(run, seen)
        if (skipped := note.get("goal")) is not None and skipped < run.goal_index:
            # An earlier run kept its goal in view, and so left it out of the summary.
            summary = f"user: {run.messages[skipped].content}\n{summary}"
            run = self._noted(run, note["covers"], summary)
        start = place_after(note["covers"], run, seen)
        if overflow := window.start(seen[start:]):
            fits, end = start + overflow, start + window.start(seen[start:], share=0.5)
            for stop in _piece_ends(window, seen, start, end):
                old = [seen[n] for n in range(start, stop) if n != goal]
                text = await self._summary(step, seen[goal], summary, old) if old else summary
                if old and not text:
                    # The summary failed. Leave the note unchanged, so the next turn tries again.
                    summary += _MISSING
                    start = max(start, fits) if window.room < math.inf else start
                    break
                summary, start, covers = text, stop, len(run.messages) - (len(seen) - stop)
                run = self._noted(run, covers, summary)
        if not summary:
            return run
        recap = Message("user", f"A summary of the messages that are left out here:\n{summary}")
        kept = [seen[goal], recap, *seen[start:]] if goal < start else [recap, *seen[start:]]
        if goal == start == 0:  # Nothing has been summarized yet.
            kept[:2] = seen[goal], recap
        return run.replace(request=request.replace(messages=kept))

    def _noted(self, run: Run, covers: int, summary: str) -> Run:
        skipped = {"goal": run.goal_index} if run.goal_index < covers else {}
        return run.with_note(
            self._note, {"covers": covers, "text": summary, **skipped}, lasting=True
        )

    async def _summary(
        self, step: Step, goal: Message, earlier: str, old: Sequence[Message]
    ) -> str:
        """A summary of the `earlier` summary and the `old` messages; or "", if none came."""
        try:
            return await self._ask(
                step, "\n".join([f"goal: {goal.content}", earlier, *_lines(old)])
            )
        except ModelError as error:
            if not error.overflow:
                raise
        if half := len(old) // 2:
            first = await self._summary(step, goal, earlier, old[:half])
            return first and await self._summary(step, goal, first, old[half:])
        text = "\n".join(_lines(old))
        if len(text) <= _SHORTEST_PIECE:
            return ""
        shorter = Message("user", shorten(text, len(text) // 2))
        return await self._summary(step, goal, earlier, [shorter])

    async def _ask(self, step: Step, text: str) -> str:
        for factor in _MORE_ROOM:
            request = Request(self.prompt, [Message("user", text)], (), self.max_tokens * factor)
            try:
                reply = await step.using(model=self.model).ask(request)
            except ModelError as error:
                if factor == 1 or error.retryable:
                    raise
                break  # The model allows no cap that large.
            if reply.stop == "refusal":
                break
            if summary := reply.text.strip():
                return summary
        return ""


def _piece_ends(window: Window, seen: Sequence[Message], start: int, end: int) -> Iterator[int]:
    """Split `seen[start:end]` into pieces of about one window, and yield where each ends.

    Each piece is summarized in a request of its own, so that no request is much larger than the
    window. A piece never ends between a call and its results.
    """
    tokens = 0
    for index in range(start, end):
        tokens += estimate_tokens(seen[index])
        full = index + 1 - start >= window.messages or tokens >= window.tokens
        if index + 1 == end or (full and seen[index + 1].role != "tool"):
            yield index + 1
            start, tokens = index + 1, 0


def _lines(messages: Sequence[Message]) -> Iterator[str]:
    """The messages as plain text, so that the request needs no tools and holds no tool calls."""
    for message in messages:
        if message.content:
            said = (message.story.notice if message.story else "") + message.content
            yield f"{'tool error' if message.is_error else message.role}: {said}"
        for call in message.tool_calls:
            yield f"call: {call.name} {json.dumps(call.arguments, ensure_ascii=False)}"

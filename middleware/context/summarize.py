"""Replaces old messages with a summary, in what the model sees."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from statemachine_agent import Message, Middleware, Model, Next, Request, Run, Step, estimate_tokens
from statemachine_agent.core.settings import check_amount
from statemachine_agent.models.spec import as_model

from .window import Window, goal_place

PROMPT = (
    "Summarize this transcript for an assistant that must carry on with the goal without it. "
    "Keep the facts, names, numbers and decisions, and say what is left to do."
)
_MISSING = "\n(Some messages could not be summarized.)"


class Summarize(Middleware):
    """Replaces the older messages with a summary when a request outgrows a window.

    The model then sees the goal, the summary, and the newest messages that fill half the window.
    The run's history stays whole. Writing a summary is a model call that counts against the run's
    budgets, but is not a turn. If a summary comes back empty or refused, the model is told that
    messages are missing, and the next turn tries again. In a `Conversation`, the next run goes on
    from the summary.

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

    on = frozenset({"assemble"})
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

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if run.has_outcome or run.request is None:
            return run
        request, note = run.request, run.notes.get(self._note, {"covers": 0, "text": ""})
        seen, summary = request.messages, note["text"]
        goal = goal_place(run, seen)
        if (skipped := note.get("goal")) is not None and skipped < run.goal_index:
            # An earlier run kept its goal in view, and so left it out of the summary.
            summary = f"user: {run.messages[skipped].content}\n{summary}"
            run = self._noted(run, note["covers"], summary)
        # The summary covers the first `covers` messages of the history. Find the rest by counting
        # from the end, because an inner window may have cut the start of the request.
        start = max(0, len(seen) - (len(run.messages) - note["covers"]))
        while start and seen[start].role == "tool":
            start -= 1
        if overflow := self._window.start(seen[start:]):
            fits, end = start + overflow, start + self._window.start(seen[start:], share=0.5)
            for stop in self._piece_ends(seen, start, end):
                old = [seen[n] for n in range(start, stop) if n != goal]
                text = await self._summary(step, seen[goal], summary, old) if old else summary
                if old and not text:
                    # The summary failed. Leave the note unchanged, so the next turn tries again.
                    summary, start = summary + _MISSING, max(start, fits)
                    break
                summary, start, covers = text, stop, len(run.messages) - (len(seen) - stop)
                run = self._noted(run, covers, summary)
        if not summary:
            return run
        recap = Message("user", f"A summary of the messages that are left out here:\n{summary}")
        kept = [seen[goal], recap, *seen[start:]] if goal < start else [recap, *seen[start:]]
        return run.replace(request=request.replace(messages=kept))

    def _noted(self, run: Run, covers: int, summary: str) -> Run:
        skipped = {"goal": run.goal_index} if run.goal_index < covers else {}
        return run.with_note(
            self._note, {"covers": covers, "text": summary, **skipped}, lasting=True
        )

    def _piece_ends(self, seen: Sequence[Message], start: int, end: int) -> Iterator[int]:
        """Split `seen[start:end]` into pieces of about one window, and yield where each ends.

        Each piece is summarized in a request of its own, so that no request is much larger than the
        window. A piece never ends between a call and its results.
        """
        tokens = 0
        for index in range(start, end):
            tokens += estimate_tokens(seen[index])
            full = index + 1 - start >= self._window.messages or tokens >= self._window.tokens
            if index + 1 == end or (full and seen[index + 1].role != "tool"):
                yield index + 1
                start, tokens = index + 1, 0

    async def _summary(
        self, step: Step, goal: Message, earlier: str, old: Sequence[Message]
    ) -> str:
        """Ask for a summary of the `earlier` summary and the `old` messages. Empty if refused."""
        text = "\n".join([f"goal: {goal.content}", earlier, *_lines(old)])
        request = Request(self.prompt, [Message("user", text)], max_tokens=self.max_tokens)
        reply = await step.using(model=self.model).ask(request)
        return "" if reply.stop == "refusal" else reply.text.strip()


def _lines(messages: Sequence[Message]) -> Iterator[str]:
    """The messages as plain text, so that the request needs no tools and holds no tool calls."""
    for message in messages:
        if message.content:
            said = (message.story.notice if message.story else "") + message.content
            yield f"{'tool error' if message.is_error else message.role}: {said}"
        for call in message.tool_calls:
            yield f"call: {call.name} {json.dumps(call.arguments, ensure_ascii=False)}"

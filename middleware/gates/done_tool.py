"""Makes the model say that it has finished."""

from __future__ import annotations

import json
from typing import Any, Generic, TypeVar, overload

from statemachine_agent import Context, Middleware, Next, Run, Step, Tool, ToolError

from ..limits.wrap_up import wrapping_up

T = TypeVar("T")

REMINDER = "If you have finished, call the done tool. If not, go on with the task."


class DoneTool(Middleware, Generic[T]):
    """Makes the model finish by calling a `done(answer)` tool.

    A reply in plain text gets a reminder to call it, except in a limit's wrap-up turn. `done` runs
    after the other calls of its reply, and is refused if one of them failed.

    Args:
        output: The type of the answer. With `str`, the model may leave the answer out, and its
            latest text is used. With any other type, an invalid answer goes back to the model as an
            error, `run.answer` holds a valid one as JSON, and `result` converts it.

    Raises:
        TypeError: `output` has no JSON form.
    """

    on = frozenset({"dispatch"})
    instructions = "When you have finished, call the done tool."

    @overload
    def __init__(self: DoneTool[str]) -> None: ...
    @overload
    def __init__(self, output: type[T]) -> None: ...
    @overload
    def __init__(self: DoneTool[Any], output: object) -> None: ...
    def __init__(self, output: Any = str) -> None:
        self._is_text = output is str
        self._output, self._tool = output, _done_tool(output)
        self.tools = [self._tool]
        if not self._is_text:
            self.instructions += " If told to call no tools, reply with only its answer, as JSON."
            self.label = f"DoneTool {output.__name__ if isinstance(output, type) else output}"

    def __getstate__(self) -> dict[str, Any]:
        """Without the tool, whose function is made for the output type and cannot be pickled."""
        others = [each for each in self.tools if each is not self._tool]
        return vars(self) | {"_tool": None, "tools": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._tool = _done_tool(self._output)
        self.tools = [self._tool, *self.tools]

    def result(self, run: Run) -> T:
        """Convert a run's answer to the output type.

        Args:
            run: A run of an agent that has this middleware.

        Returns:
            The answer, as a value of the type `output`.

        Raises:
            ValueError: The run has no answer, or its answer is not of that type, as can happen
                after a wrap-up turn.
        """
        if run.answer is None:
            raise ValueError(f"run {run.id} has no answer: it is {run.state}. {run.detail or ''}")
        try:
            given = run.answer if self._is_text else json.loads(run.answer)
            answer: T = self._tool.validate({"answer": given})["answer"]
        except (ValueError, ToolError) as error:
            why = "it is not JSON" if isinstance(error, json.JSONDecodeError) else error
            raise ValueError(f"the answer of {run!r} is not of the output type: {why}") from None
        return answer

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if run.has_outcome:
            return run
        for slot in run.batch:
            if (
                slot.call.name == "done"
                and slot.started
                and slot.result
                and not slot.result.is_error
            ):
                assert isinstance(slot.call.arguments, dict)  # Only a valid call is started.
                answer = slot.call.arguments.get("answer")
                if not self._is_text:
                    return run.propose(json.dumps(answer, ensure_ascii=False))
                return run.propose(answer if answer and answer.strip() else run.latest_text)
        return run if run.proposal is None or wrapping_up(run) else run.reject(REMINDER)


def _done_tool(output: Any) -> Tool[..., Any]:
    async def done(context: Context[None], answer: str | None = None) -> str:
        """Finish the task.

        Args:
            answer: The final answer. Leave it out to use your latest message.
        """
        if not ((answer or "").strip() or context.run.latest_text):
            raise ToolError("Not accepted: there is no answer yet. Pass one as `answer`.")
        return _accept_answer(context.run)

    async def done_typed(context: Context[None], answer: Any) -> str:
        """Finish the task, with its result."""
        return _accept_answer(context.run)

    done_typed.__annotations__["answer"] = output
    function = done if output is str else done_typed
    return Tool(function, name="done", control=True, repeatable=True)


def _accept_answer(run: Run) -> str:
    """The result of a `done` call, unless its reply has already answered or had a call fail."""
    for slot in run.batch:
        if slot.result and slot.call.name == "done" and not slot.result.is_error:
            raise ToolError("Ignored: this reply has already given an answer.")
        if (
            slot.result
            and slot.call.name != "done"
            and slot.result.is_error
            and not wrapping_up(run)
        ):
            raise ToolError(f"Not accepted, because {slot.call.name} failed. See its result.")
    return "Answer received."

"""Models for tests, and short ways to write what they say."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable
from inspect import isawaitable
from typing import Any

from statemachine_agent import ModelError, Reply, Request, ToolCall, Usage
from statemachine_agent.core.values.model import Stop

Line = Reply | str | ToolCall | ModelError


def call(name: str, /, **arguments: Any) -> ToolCall:
    """Write a tool call for a script.

    Args:
        name: The name of the tool.
        **arguments: The call's arguments.

    Returns:
        A `ToolCall` with an empty id, which the machine replaces with a unique one.
    """
    return ToolCall("", name, arguments)


def reply(
    *parts: str | ToolCall, tokens: tuple[int, int] | None = None, stop: Stop = "end"
) -> Reply:
    """Write a reply for a script.

    Args:
        *parts: Pieces of text, which are joined, and tool calls, in order.
        tokens: The usage to report, as `(input, output)`. Without it, the machine estimates one.
        stop: Why the reply ended: `"end"`, `"length"`, `"refusal"` or `"continue"`.

    Returns:
        The `Reply`.
    """
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [part for part in parts if not isinstance(part, str)]
    return Reply(text, calls, tokens and Usage(*tokens), stop)


def _checked(line: object, where: str) -> Reply | ModelError:
    """One line of a script as a reply or an error. `where` names the line in a `TypeError`."""
    if isinstance(line, str | ToolCall):
        return reply(line)
    if not isinstance(line, Reply | ModelError):
        raise TypeError(f"{where} is {line!r}; use a Reply, text, a ToolCall or a ModelError")
    return line


async def _play(line: Reply | ModelError, request: Request, stream: bool) -> Reply:
    if isinstance(line, ModelError):
        raise line
    if stream and request.on_text:
        for word in re.findall(r"\s*\S+|\s+", line.text):
            await request.on_text(word)
    return line


class _KeepsRequests:
    requests: list[Request]
    _stream = False  # The pickles of earlier releases lack it.

    def __getstate__(self) -> dict[str, Any]:
        """Drop the requests' callbacks. They refer to the live run, which cannot be copied."""
        requests = [each.replace(on_text=None, on_reasoning=None) for each in self.requests]
        return vars(self) | {"requests": requests}


class ScriptedModel(_KeepsRequests):
    """A model for tests that answers each request with the next line of a script.

    It plays the script once, as written, and ignores the output cap and `tool_choice`.

    Args:
        script: The lines. Each is a `Reply`, text or a `ToolCall` that stands for a reply of only
            that, or a `ModelError` to raise.
        stream: Whether a reply's text arrives word by word, before the model call has ended.

    Raises:
        TypeError: `script` is a single line and not a list, or a line is of another type.
    """

    name = "scripted"
    """The model's name in events."""

    # `Any` is allowed because mypy infers `list[object]` for a list of mixed lines.
    def __init__(self, script: Iterable[Line | Any], *, stream: bool = False) -> None:
        if isinstance(script, str | Reply):
            raise TypeError(f"a script is a list; write ScriptedModel([{script!r}])")
        self._stream = stream
        self._script = [_checked(line, f"script[{n}]") for n, line in enumerate(script)]
        self.requests: list[Request] = []
        """Every request that the model has been sent, in order."""

    async def complete(self, request: Request) -> Reply:
        """Play the next line of the script.

        Args:
            request: The request, which is added to `requests`.

        Returns:
            The line, as a `Reply`.

        Raises:
            ModelError: The line is that error.
            AssertionError: The script has no lines left.
        """
        self.requests.append(request)
        if len(self.requests) > len(self._script):
            last = request.messages[-1] if request.messages else None
            raise AssertionError(
                f"the script is exhausted: request {len(self.requests)} came, and it has "
                f"replies for {len(self._script)}. A script plays once, so make a new model "
                f"to run it again. The last message was {last!r}"
            )
        return await _play(self._script[len(self.requests) - 1], request, self._stream)


class FunctionModel(_KeepsRequests):
    """A model for tests that computes each reply from the request.

    Args:
        function: Takes the `Request`, and returns a `Reply`, text, a `ToolCall` or a `ModelError`,
            like a line of a `ScriptedModel`. It runs on the event loop, so to take time it should
            be async and await a clock's `sleep`.
        stream: Whether a reply's text arrives word by word, before the model call has ended.
    """

    name = "function"
    """The model's name in events."""

    def __init__(
        self, function: Callable[[Request], Line | Awaitable[Line]], *, stream: bool = False
    ) -> None:
        self._function, self._stream = function, stream
        self.requests: list[Request] = []
        """Every request that the model has been sent, in order."""

    async def complete(self, request: Request) -> Reply:
        """Call the function for a reply.

        Args:
            request: The request, which is added to `requests` and passed to the function.

        Returns:
            The function's result, as a `Reply`.

        Raises:
            ModelError: The function returned or raised one.
            TypeError: The function returned something that is not a line of a script.
        """
        self.requests.append(request)
        line = self._function(request)
        line = _checked(await line if isawaitable(line) else line, "the function's result")
        return await _play(line, request, self._stream)

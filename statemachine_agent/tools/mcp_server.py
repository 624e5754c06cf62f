"""An MCP server's tools, as tools like any other."""

from __future__ import annotations

import asyncio
import base64
import json
import os
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Self
from urllib.parse import urlsplit

from statemachine_agent import Image, Tool, ToolError
from statemachine_agent.core.extras import import_extra
from statemachine_agent.core.functions.names import portable_name
from statemachine_agent.core.secrets import without_secrets
from statemachine_agent.core.settings import check_amount, choices

from .mcp_session import Sessions, Transport, describe, over_http, over_stdio


class MCPServer:
    """An MCP server to start with a command, or to reach at a URL (extra `mcp`).

    Open it with `with` or `async with`, and pass it as an agent's tools: `Agent(model, [*server])`.
    Opening raises `ConnectionError` if the server does not start, and `ValueError` if `only` names
    a tool that it lacks or a tool's schema is unusable. After that, any failure is an error result
    for the model. Iterating over a server that is not open raises `RuntimeError`.

    Args:
        target: A command, as one string or a list of words, or the URL of a streamable HTTP server.
        env: A command's environment variables. Besides these it gets only a few basic ones, such as
            `PATH` and `HOME`, so that no key reaches it unasked.
        cwd: The folder that a command starts in.
        headers: The HTTP headers to send to a URL.
        only: The tools to take, by the server's names for them. All are taken by default.
        prefix: Text to put before each tool's name.
        timeout: The most seconds that starting, or one call, may take.

    Raises:
        ImportError: The extra `mcp` is not installed.
        TypeError: `timeout` is not a number.
        ValueError: The command is empty, `env` or `cwd` comes with a URL, `headers` comes with a
            command, or `timeout` is negative or not finite.
    """

    def __init__(
        self,
        target: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        prefix: str = "",
        timeout: float = 60,
    ) -> None:
        import_extra("mcp", "mcp")
        check_amount("MCPServer: timeout", timeout)
        self.prefix, self.timeout = prefix, timeout
        self.read_only: set[str] = set()
        """The names of the tools that the server marks as changing nothing."""
        self._only = [only] if isinstance(only, str) else only
        self._tools: list[Tool[..., Any]] | None = None
        self._secrets = [*(env or {}).values(), *(headers or {}).values()]
        # The transport puts the last line of stderr or the HTTP status here, to explain a failure.
        self._diagnostics: list[str] = []
        self._transport: Transport
        if isinstance(target, str) and target.startswith(("http://", "https://")):
            if env or cwd:
                raise ValueError("env= and cwd= go with a command, not with a URL")
            self._where = urlsplit(target).netloc.rpartition("@")[2]
            self._transport = partial(over_http, target, headers or {}, self._diagnostics)
            return
        command = _words(target) if isinstance(target, str) else [str(w) for w in target]
        if not command or headers:
            raise ValueError("give a command, or an http(s) URL; headers= goes with a URL")
        self._where = os.path.basename(command[0])
        folder = None if cwd is None else os.fspath(cwd)
        self._transport = partial(over_stdio, command, env or {}, folder, self._diagnostics)

    def __repr__(self) -> str:
        return f"MCP server {self._where!r}"

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        if self._tools is None:
            raise RuntimeError(f"{self} is not open; use it in `with` or `async with`")
        return iter(self._tools)

    def __enter__(self) -> Self:
        return self._opened(self._start())

    async def __aenter__(self) -> Self:
        sessions = self._start()
        try:
            await asyncio.to_thread(sessions.own().listed.exception)
        except BaseException:
            await asyncio.to_thread(self._close)
            raise
        return self._opened(sessions)

    def __exit__(self, *_: object) -> None:
        self._tools = None
        self._close()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _start(self) -> Sessions:
        if self._tools is not None:
            raise RuntimeError(f"{self} is open already")
        self._diagnostics.clear()
        sessions = Sessions(self._transport, self.timeout)
        self._close = sessions.close
        return sessions

    def _opened(self, sessions: Sessions) -> Self:
        """Wait for the session's list of tools. If that fails, close the session and raise."""
        try:
            if error := sessions.own().listed.exception():
                slow = isinstance(error, TimeoutError)
                cause = f"no answer in {self.timeout:g} s" if slow else describe(error)
                cause = without_secrets(": ".join([cause, *self._diagnostics]), self._secrets)
                raise ConnectionError(f"{self} did not start: {cause}")
            self._tools = self._make_tools(sessions)
        except BaseException:
            self._close()
            raise
        return self

    def _make_tools(self, sessions: Sessions) -> list[Tool[..., Any]]:
        listed = {each.name: each for each in sessions.own().listed.result()}
        tools: dict[str, Tool[..., Any]] = {}
        for original in listed if self._only is None else self._only:
            if original not in listed:
                raise ValueError(f"{self} has no tool {original!r}; {choices(original, listed)}")
            # MCP allows dots and longer names than the vendors do.
            name = stem = portable_name(self.prefix + original)
            numbers = count(2)
            while name in tools:
                name = f"{stem[:58]}_{next(numbers)}"
            remote = listed[original]
            hints = remote.annotations
            if hints and hints.read_only_hint:
                self.read_only.add(name)
            try:
                tools[name] = Tool(
                    self._function_for(sessions, original),
                    name=name,
                    description=remote.description or remote.title or "",
                    schema=remote.input_schema,
                    repeatable=bool(hints and (hints.read_only_hint or hints.idempotent_hint)),
                )
            except ValueError as error:
                raise ValueError(f"{self}: {error}; list the others under 'only'") from None
        return list(tools.values())

    def _function_for(self, sessions: Sessions, name: str) -> Any:
        """Return an async function that calls the server's tool `name`."""

        async def call(**arguments: Any) -> object:
            return _output(await sessions.own().call(name, arguments, self.timeout))

        return call


def _words(command: str) -> list[str]:
    """Split a command line. On Windows a backslash is part of a path, and escapes nothing."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def _output(result: Any) -> object:
    """Convert an MCP result to text, or to a list if it has images. An error raises `ToolError`."""
    parts = [_part(each) for each in result.content]
    if not parts and result.structured_content is not None:
        parts = [json.dumps(result.structured_content, ensure_ascii=False)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise ToolError(text or "The tool failed.")
    return parts if any(isinstance(part, Image) for part in parts) else text


def _part(content: Any) -> str | Image:
    """Convert one piece of MCP content to text or an image, or else to a note that describes it."""
    inner = getattr(content, "resource", content)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    with suppress(ValueError):
        return Image(base64.b64decode(getattr(inner, "data", None) or getattr(inner, "blob", "")))
    about = (getattr(inner, name, None) for name in ("mime_type", "uri", "description"))
    return f"[{content.type}, not shown: {', '.join(map(str, filter(None, about)))}]"

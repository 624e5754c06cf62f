"""An MCP server's tools, as tools like any other."""

from __future__ import annotations

import asyncio
import logging
import os
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, Self
from urllib.parse import urlsplit

from statemachine_agent import Context, Tool
from statemachine_agent.core.functions.tool import portable_name
from statemachine_agent.core.settings import check_amount, choices
from statemachine_agent.extras import import_extra
from statemachine_agent.secrets import without_secrets

from .mcp_content import output_of, without_odd_patterns
from .mcp_session import Sessions, describe
from .mcp_transports import Transport, over_http, over_stdio

_log = logging.getLogger("statemachine_agent")


class MCPServer:
    """An MCP server to start with a command, or to reach at a URL (extra `mcp`).

    Open it with `with` or `async with`, and pass it as an agent's tools: `Agent(model, [*server])`.
    Opening raises `ConnectionError` if the server does not start, and `ValueError` if `only` names
    a tool that it lacks or that cannot be used. After that, any failure is an error result for the
    model. Iterating over a server that is not open raises `RuntimeError`.

    The calls of one reply go in order, unless the server marks their tools as read-only.

    Args:
        target: A command, as one string or a list of words, or the URL of a streamable HTTP server.
        env: A command's environment variables. Besides these it gets only a few basic ones, such as
            `PATH` and `HOME`, so that no key reaches it unasked.
        cwd: The folder that a command starts in.
        headers: The HTTP headers to send to a URL.
        only: The tools to take, by the server's names for them. All are taken by default.
        prefix: Text to put before each tool's name.
        timeout: The most seconds that starting, or one call, may take.
        without: Tools not to take, by the server's names for them.
        restart: Whether a command that has died is started again, by the next call.
        trust_hints: Whether to believe the server where it marks a tool as read-only or idempotent.
        progress: Whether the server's notices of progress become `ToolProgress` events.
        auth: How to log in to a URL: any `httpx2.Auth`, such as the SDK's `OAuthClientProvider`.

    Raises:
        ImportError: The extra `mcp` is not installed.
        TypeError: `timeout` is not a number.
        ValueError: The command is empty, `env` or `cwd` comes with a URL, `headers` or `auth` comes
            with a command, or `timeout` is negative or not finite.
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
        without: Collection[str] = (),
        restart: bool = False,
        trust_hints: bool = True,
        progress: bool = False,
        auth: Any = None,
    ) -> None:
        import_extra("mcp", "mcp")
        check_amount("MCPServer: timeout", timeout)
        self.prefix, self.timeout = prefix, timeout
        self.read_only: set[str] = set()
        """The names of the tools that the server marks as changing nothing."""
        self.left_out: dict[str, str] = {}
        """The server's tools that cannot be used, each with the reason."""
        self.instructions = ""
        """What the server says about how to use its tools, once it is open.

        No model sees this unless you add it to the system prompt.
        """
        self._without = [without] if isinstance(without, str) else without
        self._restart, self._trusts_hints = restart, trust_hints
        self._reports_progress = progress
        self._only = [only] if isinstance(only, str) else only
        self._tools: list[Tool[..., Any]] | None = None
        self._secrets = [*(env or {}).values(), *(headers or {}).values()]
        # The transport puts the last line of stderr or the HTTP status here, to explain a failure.
        self._diagnostics: list[str] = []
        self._transport: Transport
        self.target: str | list[str]
        """The server's URL, or the words of its command."""
        self.cwd = None if cwd is None else os.fspath(cwd)
        """The folder that a command starts in."""
        if isinstance(target, str) and target.startswith(("http://", "https://")):
            if env or cwd:
                raise ValueError("env= and cwd= go with a command, not with a URL")
            self.target, self._where = target, urlsplit(target).netloc.rpartition("@")[2]
            self._transport = partial(over_http, target, headers or {}, auth, self._diagnostics)
            return
        command = _words(target) if isinstance(target, str) else [str(w) for w in target]
        if not command or headers or auth:
            raise ValueError("give a command, or an http(s) URL; headers= and auth= go with a URL")
        self.target, self._where = command, os.path.basename(command[0])
        self._transport = partial(over_stdio, command, env or {}, self.cwd, self._diagnostics)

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
        sessions = Sessions(self._transport, self.timeout, self._restart)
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
            self.instructions = sessions.own().instructions
        except BaseException:
            self._close()
            raise
        return self

    def _make_tools(self, sessions: Sessions) -> list[Tool[..., Any]]:
        listed = {each["name"]: each for each in sessions.own().listed.result()}
        tools: dict[str, Tool[..., Any]] = {}
        for original in listed if self._only is None else self._only:
            if original not in listed:
                raise ValueError(f"{self} has no tool {original!r}; {choices(original, listed)}")
            if original in self._without:
                continue
            # MCP allows dots and longer names than the vendors do.
            name = stem = portable_name(self.prefix + original)
            numbers = count(2)
            while name in tools:
                name = f"{stem[:58]}_{next(numbers)}"
            try:
                tools[name] = self._tool(sessions, name, listed[original])
            except (ValueError, TypeError, AttributeError) as error:
                if self._only is not None:
                    raise ValueError(f"{self}: {original!r} cannot be used: {error}") from None
                self.left_out[original] = describe(error)
                _log.warning("%s: %r is left out: %r", self, original, self.left_out[original])
        return list(tools.values())

    def _tool(self, sessions: Sessions, name: str, remote: dict[str, Any]) -> Tool[..., Any]:
        if (remote.get("execution") or {}).get("taskSupport") == "required":
            raise ValueError("it runs only as an MCP task")
        hints = (self._trusts_hints and remote.get("annotations")) or {}
        is_read_only = hints.get("readOnlyHint") is True
        schema = without_odd_patterns(remote.get("inputSchema") or {"type": "object"})
        if schema.get("type", "object") != "object":
            raise ValueError("its schema is not that of an object")
        made = Tool(
            self._function_for(sessions, remote["name"]),
            name=name,
            description=str(remote.get("description") or remote.get("title") or ""),
            schema=schema,
            alone=not is_read_only,
            repeatable=is_read_only or hints.get("idempotentHint") is True,
        )
        self.read_only |= {name} if is_read_only else set()
        return made

    def _function_for(self, sessions: Sessions, name: str) -> Any:
        """Return an async function that calls the server's tool `name`."""

        async def call(**arguments: Any) -> object:
            return output_of(await sessions.call(name, arguments, self.timeout, None))

        async def call_with_progress(_context: Context[Any], /, **arguments: Any) -> object:
            async def report(done: float, total: float | None, message: str | None) -> None:
                _context.progress(message or (f"{done:g} of {total:g}" if total else f"{done:g}"))

            return output_of(await sessions.call(name, arguments, self.timeout, report))

        function: Any = call_with_progress if self._reports_progress else call
        function.server = self  # A lock file records where it is.
        return function


def _words(command: str) -> list[str]:
    """Split a command line. On Windows a backslash is part of a path, and escapes nothing."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)

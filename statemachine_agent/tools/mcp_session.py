"""A connection to one MCP server, held open on a thread of its own.

The SDK's client must be opened and closed by the same task. That task runs on a private event loop,
so the tools can be called from any thread and any other loop.
"""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn

from statemachine_agent import OutcomeUnknown, ToolError
from statemachine_agent.core.concurrency.forks import PerProcess
from statemachine_agent.core.concurrency.threads import in_thread

from .mcp_transports import Transport, http_statuses

_MOST_PAGES = 1000
_PARTING_SECONDS = 2
_TURNED_AWAY = (401, 403, 407, 413, 429)
"""The HTTP statuses of a request that has not reached its tool."""
_CLOSED = "Not run: the connection to its MCP server is closed."

# Without a handler, Python prints the SDK's complaints about a server to stderr.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class _Gone(Exception):
    """The call was not sent or not taken, since the session has ended."""

    def __init__(self, is_forgotten: bool = False) -> None:
        self.is_forgotten = is_forgotten
        """Whether the server is still there, and only no longer knows the session."""


class _Watched:
    """A transport's stream of incoming messages, which tells when it ends, and is tidied."""

    def __init__(self, stream: Any, on_end: Callable[[], None], tools: list[Any]) -> None:
        self._stream, self._on_end, self._tools = stream, on_end, tools

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aenter__(self) -> _Watched:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stream.__aexit__(*error)

    def __aiter__(self) -> _Watched:
        return self

    async def __anext__(self) -> Any:
        from mcp_types import Tool

        try:
            item = await self._stream.__anext__()
        except StopAsyncIteration:
            self._on_end()
            raise
        # The SDK refuses a whole page of tools for one that is malformed, so it gets only the rest.
        result = getattr(getattr(item, "message", None), "result", None)
        if isinstance(result, dict) and isinstance(listed := result.get("tools"), list):
            self._tools += [
                e for e in listed if isinstance(e, dict) and isinstance(e.get("name"), str)
            ]
            result["tools"] = []
            for each in listed:
                with suppress(ValueError):
                    if Tool.model_validate(each).input_schema.get("type") == "object":
                        result["tools"].append(
                            {k: v for k, v in each.items() if k != "outputSchema"}
                        )
        return item


class Session:
    """A connection that starts to open as soon as it is made, and stays open until `close`."""

    def __init__(self, transport: Transport, start_timeout: float) -> None:
        self.listed: Future[list[Any]] = Future()
        """The server's tools, or why it did not start."""
        self.listed.set_running_or_notify_cancel()
        self.instructions = ""
        self._client: Any = None
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._hold(transport, start_timeout))
        self._thread = threading.Thread(target=self._serve, name="agent-mcp", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        """Run the session's event loop. If it ends before the tools are listed, fail `listed`."""
        failure: BaseException = ConnectionError("it was closed")
        with asyncio.Runner(loop_factory=lambda: self._loop):
            try:
                self._loop.run_until_complete(self._task)
            except (Exception, asyncio.CancelledError) as error:
                failure = error
            self._client = None
        if not self.listed.done():
            self.listed.set_exception(failure)

    async def _hold(self, transport: Transport, start_timeout: float) -> None:
        """Connect, list the tools, and keep the client open until this task is cancelled."""
        from mcp import Client

        tools: list[Any] = []

        @asynccontextmanager
        async def watched() -> AsyncIterator[Any]:
            async with transport() as (incoming, *rest):
                yield _Watched(incoming, self._end, tools), *rest

        client = Client(watched(), validate_tool_results=False)
        async with asyncio.timeout(start_timeout) as starting, client:
            await _list_every_page(client)
            starting.reschedule(None)
            self._client, self.instructions = client, client.instructions or ""
            self.listed.set_result(list(tools))
            await asyncio.Event().wait()

    def _end(self) -> None:
        self._client = None

    async def call(
        self, name: str, arguments: dict[str, Any], timeout: float, on_progress: Any
    ) -> Any:
        """Call a tool from any event loop. Raise `ToolError` if the server gives no result."""
        from mcp.shared.exceptions import SessionNotFoundError
        from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND

        if not self.listed.done():  # After a fork or a restart, the first call starts the session.
            await in_thread(self.listed.exception)
        if (client := self._client) is None:
            raise _Gone
        statuses: list[int] = []

        async def calling() -> Any:
            http_statuses.set(statuses)
            return await client.call_tool(name, arguments, progress_callback=on_progress)

        job = asyncio.run_coroutine_threadsafe(calling(), self._loop)
        try:
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(job)
        except SessionNotFoundError:
            raise _Gone(is_forgotten=True) from None
        except TimeoutError as error:
            cause: BaseException = error
            problem = f"did not answer in {timeout:g} s"
        except Exception as error:
            cause, problem = error, f"failed: {describe(error)}"
        if statuses and statuses[-1] in _TURNED_AWAY:
            status = HTTPStatus(statuses[-1])
            problem = f"Not run: its MCP server answered HTTP {status.value} ({status.phrase})."
            raise ToolError(problem, retryable=status == 429) from cause
        if statuses and statuses[-1] >= 400:
            problem += f" (HTTP {statuses[-1]})"
        # The SDK gives a lost connection the same codes as a server's own errors. Only these two
        # are sure to mean that the server turned the call down.
        was_declined = getattr(cause, "code", None) in (INVALID_PARAMS, METHOD_NOT_FOUND)
        kind = ToolError if was_declined else OutcomeUnknown
        raise kind(f"The MCP server {problem}. The call may have run.", retryable=True) from cause

    def close(self) -> None:
        if self._thread.is_alive():
            with suppress(RuntimeError):  # The loop has just closed by itself.
                self._loop.call_soon_threadsafe(self._task.cancel)
            if threading.current_thread() is not self._thread:
                self._thread.join(10)


class Sessions:
    """A session for each process. A forked child lacks the thread that holds its parent's."""

    def __init__(self, transport: Transport, start_timeout: float, restarts: bool) -> None:
        self._restarts = restarts
        self._start = partial(Session, transport, start_timeout)
        self._lock = PerProcess(threading.Lock)
        self._by_process = {os.getpid(): self._start()}
        self._is_closed = False
        # As a finalizer, this also closes the session when the interpreter exits.
        weakref.finalize(self, _close_own, self._by_process)

    def own(self) -> Session:
        """This process's session, which starts now if need be."""
        with self._lock.get():
            if self._is_closed:
                raise ToolError(_CLOSED)
            if os.getpid() not in self._by_process:
                self._by_process[os.getpid()] = self._start()
            return self._by_process[os.getpid()]

    async def call(
        self, name: str, arguments: dict[str, Any], timeout: float, on_progress: Any
    ) -> Any:
        """Call a tool, in a new session if the server forgot this one or may be restarted."""
        try:
            return await (session := self.own()).call(name, arguments, timeout, on_progress)
        except _Gone as gone:
            self._restarts |= gone.is_forgotten  # A new session that fails to open is tried again.
            if not self._restarts:
                raise ToolError("Not run: its MCP server has ended.") from None
        with self._lock.get():
            if self._by_process.get(os.getpid()) is session:
                del self._by_process[os.getpid()]
                # Calls that are under way in it still get their own answers.
                closer = threading.Timer(_PARTING_SECONDS, session.close)
                closer.daemon = True
                closer.start()
        try:
            return await self.own().call(name, arguments, timeout, on_progress)
        except _Gone:
            raise ToolError(
                "Not run: its MCP server could not be reached again.", retryable=True
            ) from None

    def close(self) -> None:
        with self._lock.get():
            self._is_closed = True
        _close_own(self._by_process)

    def __reduce__(self) -> NoReturn:
        raise TypeError("it is a tool of an open MCP server")


async def _list_every_page(client: Any) -> None:
    """A cursor is opaque, so an empty one is a cursor too. One that comes twice ends the list."""
    from mcp import MCPError
    from mcp_types import METHOD_NOT_FOUND

    cursors: list[str | None] = [None]
    while len(cursors) <= _MOST_PAGES:
        try:
            cursor = (await client.list_tools(cursor=cursors[-1])).next_cursor
        except MCPError as error:
            # The server has no tools; or it meant "no more" by its empty cursor.
            if (
                error.code == METHOD_NOT_FOUND
                or cursors[-1] == ""
                or client.server_capabilities.tools is None
            ):
                return
            raise
        if cursor in cursors:
            return
        cursors.append(cursor)
    raise ConnectionError(f"its list of tools has more than {_MOST_PAGES:,} pages")


def _close_own(by_process: Mapping[int, Session]) -> None:
    if session := by_process.get(os.getpid()):
        session.close()


def describe(error: BaseException) -> str:
    """Describe an error in one short line. For a group, describe its first error."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__

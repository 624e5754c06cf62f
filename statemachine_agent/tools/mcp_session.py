"""A connection to one MCP server, held open on a thread of its own.

The SDK's client must be opened and closed by the same task. That task runs on a private event loop,
so the tools can be called from any thread and any other loop.
"""

from __future__ import annotations

import asyncio
import logging
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TextIO, cast

from statemachine_agent import ToolError
from statemachine_agent.core.concurrency.forks import PerProcess
from statemachine_agent.core.concurrency.threads import in_thread

Transport = Callable[[], AbstractAsyncContextManager[Any]]

_KEEPER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("mcp_keeper.py"))]
_MOST_PAGES = 1000
_CLOSED = "Not run: the connection to its MCP server is closed."

# Without a handler, Python prints the SDK's complaints about a server to stderr.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@asynccontextmanager
async def over_stdio(
    command: Sequence[str], env: Mapping[str, str], cwd: str | None, diagnostics: list[str]
) -> AsyncIterator[Any]:
    """Start a server as a process. At the end, add its last line of stderr to `diagnostics`."""
    from mcp import StdioServerParameters, stdio_client

    # Windows needs no `mcp_keeper.py`: there the SDK ends the server through a job object.
    program, *arguments = [*_KEEPER, *command] if os.name == "posix" else command
    server = StdioServerParameters(command=program, args=arguments, env=dict(env), cwd=cwd)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            async with stdio_client(server, cast(TextIO, log)) as streams:
                yield streams
        finally:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
            diagnostics += [line.strip() for line in log if line.strip()][-1:]


@asynccontextmanager
async def over_http(
    url: str, headers: Mapping[str, str], diagnostics: list[str]
) -> AsyncIterator[Any]:
    """Connect to a server's URL. `diagnostics` holds the last HTTP status, if that was an error."""
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    async def note(response: httpx2.Response) -> None:
        diagnostics[:] = [f"HTTP {response.status_code}"] if response.is_error else []

    async with (
        httpx2.AsyncClient(
            headers=dict(headers), timeout=None, event_hooks={"response": [note]}
        ) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


class Session:
    """A connection that starts to open as soon as it is made, and stays open until `close`."""

    def __init__(self, transport: Transport, start_timeout: float) -> None:
        self.listed: Future[list[Any]] = Future()
        """The server's tools, or why it did not start."""
        self.listed.set_running_or_notify_cancel()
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

        async with asyncio.timeout(start_timeout) as starting, Client(transport()) as client:
            tools, cursor = [], None
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
            else:
                raise ConnectionError(f"its list of tools has more than {_MOST_PAGES:,} pages")
            starting.reschedule(None)
            self._client = client
            self.listed.set_result(tools)
            await asyncio.Event().wait()

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> Any:
        """Call a tool from any event loop. Raise `ToolError` if the server gives no result."""
        if not self.listed.done():  # A forked process starts its session with its first call.
            await in_thread(self.listed.exception)
        if (client := self._client) is None:
            raise ToolError(_CLOSED)
        job = asyncio.run_coroutine_threadsafe(client.call_tool(name, arguments), self._loop)
        try:
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(job)
        except TimeoutError as error:
            cause: BaseException = error
            problem = f"did not answer in {timeout:g} s"
        except Exception as error:
            cause, problem = error, f"failed: {describe(error)}"
        raise ToolError(
            f"The MCP server {problem}. The call may have run.", retryable=True
        ) from cause

    def close(self) -> None:
        if self._thread.is_alive():
            with suppress(RuntimeError):  # The loop has just closed by itself.
                self._loop.call_soon_threadsafe(self._task.cancel)
            if threading.current_thread() is not self._thread:
                self._thread.join(10)


class Sessions:
    """A session for each process. A forked child lacks the thread that holds its parent's."""

    def __init__(self, transport: Transport, start_timeout: float) -> None:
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

    def close(self) -> None:
        with self._lock.get():
            self._is_closed = True
        _close_own(self._by_process)

    def __reduce__(self) -> NoReturn:
        raise TypeError("it is a tool of an open MCP server")


def _close_own(by_process: Mapping[int, Session]) -> None:
    if session := by_process.get(os.getpid()):
        session.close()


def describe(error: BaseException) -> str:
    """Describe an error in one short line. For a group, describe its first error."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__

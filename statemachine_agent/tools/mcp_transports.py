"""The two ways to reach an MCP server: as a process, and over HTTP."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TextIO, cast

Transport = Callable[[], AbstractAsyncContextManager[Any]]

_log = logging.getLogger("statemachine_agent")
_KEEPER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("mcp_keeper.py"))]
_LARGEST_EVENT = 64_000_000
"""In bytes. The SDK's own limit of 1 MB is below that on a tool's result."""

http_statuses: ContextVar[list[int] | None] = ContextVar("http_statuses", default=None)
"""Collects the statuses of one call's responses, which the SDK leaves out of its errors."""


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
    url: str, headers: Mapping[str, str], auth: Any, diagnostics: list[str]
) -> AsyncIterator[Any]:
    """Connect to a server's URL. `diagnostics` holds the cause, if the last request failed."""
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    async def note(response: httpx2.Response) -> None:
        diagnostics[:] = [f"HTTP {response.status_code}"] if response.is_error else []
        if (statuses := http_statuses.get()) is not None:
            statuses.append(response.status_code)

    class Client(httpx2.AsyncClient):
        async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
            """Report an error of `auth` as a network error, since any other ends the session."""
            try:
                return await super().send(request, **options)
            except httpx2.HTTPError:
                raise
            except Exception as error:
                _log.warning("The login to an MCP server has failed", exc_info=error)
                diagnostics[:] = [f"its login raised {error!r}"]
                raise httpx2.ConnectError("the login failed", request=request) from error

    async with (
        Client(
            headers=dict(headers), auth=auth, timeout=None, event_hooks={"response": [note]}
        ) as http,
        streamable_http_client(
            url,
            http_client=http,
            keep_open_on_network_error=True,
            max_sse_event_size=_LARGEST_EVENT,
        ) as streams,
    ):
        yield streams

"""How clients and workers find each other."""

from __future__ import annotations

import asyncio

from temporalio.client import Client

DEFAULT_ADDRESS = "127.0.0.1:7233"
PATIENCE = 10
"""The most seconds that one request to the server may take."""


class RemoteError(RuntimeError):
    """The server is out of reach, no worker serves the agent, or a step failed for good."""


def queue_of(agent: str) -> str:
    """Name an agent's task queue. Each has its own, so workers can serve different agents."""
    return f"statemachine-agent/{agent}"


async def connect(server: Client | str) -> Client:
    if isinstance(server, Client):
        return server
    try:
        async with asyncio.timeout(PATIENCE):
            return await Client.connect(server)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise RemoteError(
            f"cannot reach a Temporal server at {server}; start one, or give its HOST:PORT"
        ) from error

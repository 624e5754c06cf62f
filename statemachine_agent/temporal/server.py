"""How clients and workers find each other."""

from __future__ import annotations

import asyncio
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

DEFAULT_ADDRESS = "127.0.0.1:7233"
PATIENCE = 10
"""The most seconds that one request to the server may take."""


class RemoteError(RuntimeError):
    """The server is out of reach, no worker serves the agent, or a step failed for good."""


def queue_of(agent: str) -> str:
    """Name an agent's task queue. Each has its own, so workers can serve different agents."""
    return f"statemachine-agent/{agent}"


async def connect(server: Client | str | None) -> Client:
    """A client with the SDK's own settings, from `TEMPORAL_*` variables and `temporal.toml`."""
    if isinstance(server, Client):
        return server
    try:
        settings = ClientConfig.load_client_connect_config()
    except (RuntimeError, ValueError, OSError) as error:
        raise RemoteError(f"Temporal's settings cannot be read: {error}") from None
    address = settings["target_host"] = server or settings.get("target_host") or DEFAULT_ADDRESS
    try:
        async with asyncio.timeout(PATIENCE):
            return await Client.connect(**settings)
    except (RuntimeError, ValueError, TimeoutError) as error:
        how = " with TLS" if settings.get("tls") or settings.get("api_key") else ""
        raise RemoteError(
            f"cannot reach a Temporal server at {address}{how}; start one, or give its HOST:PORT"
        ) from error


async def require_namespace(client: Client) -> None:
    """Raise `RemoteError` for a namespace that is missing, or is closed to this client's key."""
    request = DescribeNamespaceRequest(namespace=client.namespace)
    try:
        await client.workflow_service.describe_namespace(
            request, timeout=timedelta(seconds=PATIENCE)
        )
    except RPCError as error:
        raise RemoteError(
            f"the Temporal namespace {client.namespace!r} cannot be used: {error.message}"
        ) from None

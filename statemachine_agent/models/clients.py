"""The SDK clients that adapters send through. Their retries are off, since `Retry` does that."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Callable
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from statemachine_agent.core.extras import import_extra

# Each client is held here until it is closed. Otherwise the garbage collector could finalise its
# sockets first, and each would give a warning.
_open: dict[Any, asyncio.AbstractEventLoop] = {}


class Clients:
    """An SDK client for each event loop, since a connection belongs to the loop that opened it.

    With `owned=False` there is only the client that the user gave. The user closes that one, and
    must use it on one loop only.
    """

    def __init__(self, sdk: ModuleType, make: Callable[[], Any], owned: bool = True) -> None:
        self.sdk = sdk
        # The first client is built at once, so that a bad setting fails here, and the time that
        # building takes does not count against a run's deadline.
        self.first = make()
        self._make, self._owned = make, owned
        self._unused = [self.first]
        self._clients: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None, None]]] = {}

    async def get(self) -> Any:
        """Return the client for the running event loop, and make one if there is none."""
        if not self._owned:
            return self.first
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients = {k: v for k, v in list(self._clients.items()) if not k.is_closed()}
            client = self._unused.pop() if self._unused else self._make()
            self._clients[loop] = client, (closer := _close_at_the_end(client))
            await anext(closer)
        return self._clients[loop][0]


async def _close_at_the_end(client: Any) -> AsyncGenerator[None, None]:
    """Close `client` when this generator is finalised.

    The event loop finalises it when the loop shuts down, or when the model is garbage collected.
    """
    for each, loop in list(_open.items()):
        if loop.is_closed():
            _open.pop(each, None)
    _open[client] = asyncio.get_running_loop()
    try:
        yield
    finally:
        await client.close()
        _open.pop(client, None)


def openai_clients(client: Any, base_url: str | None, api_key: str | None) -> Clients:
    sdk = import_extra("openai", "openai")
    if client is not None:
        return _given_client(sdk, "AsyncOpenAI", client, base_url, api_key)
    url = base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    key = _key(os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key)
    if _host(url) == "api.openai.com" and not key:
        raise ValueError("OpenAI needs a key; set OPENAI_API_KEY, or give another base URL")
    return Clients(sdk, lambda: sdk.AsyncOpenAI(base_url=url, api_key=key or "none", max_retries=0))


def anthropic_clients(client: Any, base_url: str | None, api_key: str | None) -> Clients:
    sdk = import_extra("anthropic", "anthropic")
    if client is not None:
        return _given_client(sdk, "AsyncAnthropic", client, base_url, api_key)
    url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    if api_key is None:
        api_key = os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN", "")
    key = _key(api_key)
    if _host(url) == "api.anthropic.com" and not key:
        raise ValueError("Anthropic needs a key; set ANTHROPIC_API_KEY, or give another base URL")
    # Anthropic's SDK appends "/v1" itself, unlike OpenAI's, so a given one is removed. Its
    # telemetry is off because its span would report the same tokens as the `Tracing` middleware.
    settings = {"base_url": url.rstrip("/").removesuffix("/v1"), "open_telemetry": False}
    return Clients(
        sdk, lambda: sdk.AsyncAnthropic(api_key=key or "none", max_retries=0, **settings)
    )


def _given_client(sdk: ModuleType, kind: str, client: Any, *settings: str | None) -> Clients:
    """Check a client that the user gave, and wrap a copy of it that does not retry."""
    if any(each is not None for each in settings):
        raise ValueError("client= has its own base URL and key; leave base_url and api_key out")
    packages = {each.__module__.partition(".")[0] for each in type(client).__mro__}
    if sdk.__name__ not in packages or not iscoroutinefunction(getattr(client, "post", None)):
        wanted = f"{sdk.__name__}.{kind}"
        raise TypeError(f"client= takes an async client like {wanted}, not {type(client).__name__}")
    return Clients(sdk, lambda: client.with_options(max_retries=0), owned=False)


def _host(url: str) -> str:
    """Return the host of a base URL, or raise a `ValueError` that shows no login or query."""
    parts = urlsplit(url)
    shown = url.rpartition("@")[2].partition("?")[0]
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"the base URL {shown!r} must start with http:// or https://")
    try:
        _ = parts.port
    except ValueError:
        raise ValueError(f"the base URL {shown!r} has no valid port") from None
    return parts.hostname


def _key(key: str) -> str:
    """Return the key without surrounding spaces, and refuse one that a header cannot carry."""
    if not ((key := key.strip()).isascii() and key.isprintable()):
        raise ValueError("the API key holds a character that no key has; copy it again")
    return key

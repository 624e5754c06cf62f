"""The SDK clients that adapters send through. Their retries are off, since `Retry` does that."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Callable
from functools import partial
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from statemachine_agent.core.concurrency.forks import PerProcess
from statemachine_agent.core.values.model import ModelError
from statemachine_agent.extras import import_extra

# Each client is held here until it is closed. Otherwise the garbage collector could finalise its
# sockets first, and each would give a warning.
_open = PerProcess[dict[Any, asyncio.AbstractEventLoop]](dict)

# The kinds of client that are for one cloud, with that provider's id in genai-prices.
_CLOUDS = {"Bedrock": "aws", "Vertex": "google", "Azure": "azure", "Foundry": "azure"}


class KeyIn(NamedTuple):
    """Stands for the key in an environment variable, which must not go into a pickle."""

    variable: str


class Clients:
    """An SDK client for each event loop and process, since a connection belongs to one of each.

    `recipe` is the function and the arguments that make the same clients in another process.
    """

    def __init__(
        self, sdk: ModuleType, make: Callable[[], Any], recipe: tuple[Any, ...] = ()
    ) -> None:
        self.sdk, self._make, self._recipe = sdk, make, recipe
        # The first client is built at once, so that a bad setting fails here, and the time that
        # building takes does not count against a run's deadline.
        self.first = make()
        self._unused = [self.first]
        self._by_loop = PerProcess[dict[asyncio.AbstractEventLoop, tuple[Any, object]]](dict)
        base, kind = self.first.base_url, type(self.first).__name__
        self.url = f"{base.scheme}://{base.netloc.decode()}{base.path}"
        has_middleware = bool(getattr(self.first, "middleware", None))
        self.reads_bodies = has_middleware or kind not in ("AsyncOpenAI", "AsyncAnthropic")
        """Whether the client needs each body as a dict, rather than as encoded JSON.

        A cloud's client reads the body to route the request, and an SDK's middleware may read it
        too.
        """
        self.provider = next((name for word, name in _CLOUDS.items() if word in kind), "")

    async def get(self) -> Any:
        """Return the client for the running event loop, and make one if there is none."""
        loop, by_loop = asyncio.get_running_loop(), self._by_loop.get()
        if loop not in by_loop:
            for closed in [each for each in list(by_loop) if each.is_closed()]:
                by_loop.pop(closed, None)
            try:
                client = self._unused.pop()
            except IndexError:
                client = self._make()
            by_loop[loop] = client, (closer := _close_at_the_end(client))
            await anext(closer)
        return by_loop[loop][0]

    def __deepcopy__(self, memo: object) -> Clients:
        return self  # The copies of a model can share its connections.

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


class _GivenClient(Clients):
    """Only the client that the user gave. The user closes it, and keeps it to one event loop."""

    _used_by: int | None = None

    async def get(self) -> Any:
        self._used_by = self._used_by or os.getpid()
        if self._used_by != os.getpid():
            raise ModelError(
                "the client= of this model was used before the process forked, so its connections "
                "are the parent's; make the client and the model after the fork"
            )
        return self.first

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("it has a ready client=, which holds connections")


async def _close_at_the_end(client: Any) -> AsyncGenerator[None, None]:
    """Close `client` when this generator is finalised.

    The event loop finalises it when the loop shuts down, or when the model is garbage collected.
    """
    held = _open.get()
    for each, loop in list(held.items()):
        if loop.is_closed():
            held.pop(each, None)
    held[client] = asyncio.get_running_loop()
    try:
        yield
    finally:
        await client.close()
        held.pop(client, None)


def _new_client(sdk: ModuleType, kind: str, key: str, **settings: Any) -> Any:
    # The HTTP client that the SDK makes by itself has a finaliser that closes it on whichever loop
    # is running. That prints a traceback once the loop that it was used on has been closed.
    http = sdk.DefaultAsyncHttpxClient(event_hooks={"response": [_cut_long_error]})
    return getattr(sdk, kind)(api_key=key or "none", max_retries=0, http_client=http, **settings)


async def _cut_long_error(response: Any) -> None:
    """Limit the size of an error's body, which the SDKs would read whole however long it is."""
    if response.is_error:
        from .cut_stream import CutStream  # It needs httpx2, which comes with the SDKs.

        response.stream = CutStream(response.stream)


def openai_clients(client: Any, base_url: str | None, api_key: str | KeyIn | None) -> Clients:
    sdk = import_extra("openai", "openai")
    if client is not None:
        return _given_client(sdk, "AsyncOpenAI", client, base_url, api_key)
    url = base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    source = KeyIn("OPENAI_API_KEY") if api_key is None else api_key
    key = _key(os.environ.get(source.variable, "") if isinstance(source, KeyIn) else source)
    if _host(url) == "api.openai.com" and not key:
        raise ValueError("OpenAI needs a key; set OPENAI_API_KEY, or give another base URL")
    # A key that came from the environment is left out of the recipe, and so out of any pickle.
    recipe = openai_clients, (None, url, api_key)
    return Clients(sdk, partial(_new_client, sdk, "AsyncOpenAI", key, base_url=url), recipe)


def anthropic_clients(client: Any, base_url: str | None, api_key: str | None) -> Clients:
    sdk = import_extra("anthropic", "anthropic")
    if client is not None:
        return _given_client(sdk, "AsyncAnthropic", client, base_url, api_key)
    url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    recipe = anthropic_clients, (None, url, api_key)
    if api_key is None:
        api_key = os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN", "")
    key = _key(api_key)
    if _host(url) == "api.anthropic.com" and not key:
        raise ValueError("Anthropic needs a key; set ANTHROPIC_API_KEY, or give another base URL")
    # Anthropic's SDK appends "/v1" itself, unlike OpenAI's, so a given one is removed. Its
    # telemetry is off because its span would report the same tokens as the `Tracing` middleware.
    settings = {"base_url": url.rstrip("/").removesuffix("/v1"), "open_telemetry": False}
    return Clients(sdk, partial(_new_client, sdk, "AsyncAnthropic", key, **settings), recipe)


def _given_client(sdk: ModuleType, kind: str, client: Any, *settings: object) -> Clients:
    """Check a client that the user gave, and wrap a copy of it that does not retry."""
    if any(each is not None for each in settings):
        raise ValueError("client= has its own base URL and key; leave base_url and api_key out")
    packages = {each.__module__.partition(".")[0] for each in type(client).__mro__}
    if sdk.__name__ not in packages or not iscoroutinefunction(getattr(client, "post", None)):
        wanted = f"{sdk.__name__}.{kind}"
        raise TypeError(f"client= takes an async client like {wanted}, not {type(client).__name__}")
    return _GivenClient(sdk, lambda: client.with_options(max_retries=0))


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

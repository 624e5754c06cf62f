"""One exchange with a model's server, through its vendor's SDK.

It uses the SDK's `post`, which brings auth and the routes of Azure, Bedrock and Vertex, and reads
the response itself. The typed methods cost several times the CPU, and hide both the end marker and
the usage on an error chunk.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from statemachine_agent.core.limits.meter import current_meter
from statemachine_agent.core.values.model import ModelError, Reply, Usage
from statemachine_agent.secrets import without_secrets

from . import failures
from .clients import Clients
from .encoding import encoded
from .reader import Reader
from .server_events import ServerEvents, looks_like_events

_LONGEST_ERROR = 500
LARGEST_RESPONSE = 64_000_000
"""In bytes. A stream may be larger by `_BYTES_PER_TOKEN` for each token of the cap."""
_BYTES_PER_TOKEN = 1000
"""Room for the JSON that each piece of a stream comes in."""
_BYTES_TO_DETECT_STREAM = 9
"""The bytes of a byte order mark and of the longest field name in a stream of events."""
_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_SECRETS = ("api_key", "auth_token", "access_token", "aws_secret_key", "_azure_ad_token")
_SECRET_NAME = re.compile("key|token|auth|secret|cookie", re.IGNORECASE)


class Connection:
    """Sends an adapter's requests, and turns each failure into a `ModelError`."""

    def __init__(self, clients: Clients, settings: Mapping[str, Any]) -> None:
        self._clients, self._settings = clients, settings
        self._can_count = True
        self.server: str = clients.first.base_url.netloc.decode()

    async def complete(
        self,
        path: str,
        body: dict[str, Any],
        reader: Reader,
        on_text: Callable[[str], Awaitable[None]] | None,
        on_reasoning: Callable[[str], Awaitable[None]] | None,
    ) -> Reply:
        """Post `body`, and let `reader` build the reply. A `ModelError` has the usage so far."""

        async def show_reasoning() -> None:
            text, reader.reasoning = "".join(reader.reasoning), []
            if on_reasoning:
                await on_reasoning(text)

        async def read(response: Any) -> Reply:
            chunks = await self._chunks(response)
            try:
                start = b"" if _is_stream(response) else await _start_of(chunks)
                if _is_stream(response) or looks_like_events(start):
                    return await read_stream(start, chunks)
                reader.add_whole(await _whole_body(start, chunks, reader))
                await show_reasoning()
                return reader.finish()
            finally:
                # llama.cpp promises to keep a stream's connection open, and then closes it. A call
                # that came quickly enough would be sent on it, and fail.
                if not reader.ended or response.headers.get("server") == "llama.cpp":
                    await response.aclose()
                await _drain(chunks)

        async def read_stream(chunk: bytes | None, chunks: AsyncIterator[bytes]) -> Reply:
            events, room = ServerEvents(), LARGEST_RESPONSE + _BYTES_PER_TOKEN * reader.cap
            while True:
                for kind, data in events.finish() if chunk is None else events.add(chunk):
                    text = reader.add_event(kind, data)
                    if reader.reasoning:
                        await show_reasoning()
                    if text and on_text:
                        await on_text(text)
                    if reader.ended:
                        return reader.finish()
                    if reader.must_be_cut:
                        return reader.cut_off()
                if chunk is None:
                    return reader.finish()
                try:  # This is `_next_chunk`, without the cost of a call for each piece.
                    chunk = await anext(chunks, None)
                except Exception as error:
                    raise _as_broken(error) from error
                if (room := room - len(chunk or b"")) < 0:
                    raise _too_large(reader)

        if meter := current_meter.get():
            meter.source = reader
        try:
            reply: Reply = await self._post(path, body, read)
            if (
                on_text
                and reader.prose
                and reader.is_streamed
                and (rest := reader.prose.rest_of(reply.text))
            ):
                await on_text(rest)
        except ModelError as error:
            error.usage = error.usage or reader.billed()
            raise
        return reply

    async def count(self, path: str, body: dict[str, Any]) -> int | None:
        """Return the server's count of input tokens, or `None` if it gives none.

        Only a retryable error is raised. If the request itself is at fault, that is reported when
        it is sent to the model. A server that lacks the route is not asked again.
        """

        async def read(response: Any) -> int | None:
            with suppress(ValueError, TypeError, AttributeError):
                fields = json.loads(await response.aread())
                return int(fields.get("input_tokens", fields.get("inputTokens"))) or None
            return None

        try:
            counted: int | None = await self._post(path, body, read) if self._can_count else None
        except ModelError as error:
            if error.message.startswith(("HTTP 404", "HTTP 405", "HTTP 501")):
                self._can_count = False
            elif error.retryable:
                raise
            return None
        return counted

    async def beside(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Call a route outside the server's "/v1", such as Ollama's "/api/ps", and return its JSON.

        The request is a POST of `body`, or a GET if there is no body.
        """

        async def read(response: Any) -> Any:
            return json.loads(await response.aread())

        root = str(self._clients.first.base_url).rstrip("/").removesuffix("/v1")
        return await self._post(root + path, body, read)

    async def _post(self, path: str, body: Any, read: Callable[[Any], Awaitable[Any]]) -> Any:
        """Post `body`, or get the path if it is None. Return what `read` makes of the response."""
        import httpx2

        sdk, client = self._clients.sdk, await self._clients.get()
        any_sdk_error, options = sdk.APIError.__base__, dict(self._settings)
        if body is None:
            send = client.get
        elif self._clients.reads_bodies:
            send = partial(client.post, body=json.loads(encoded(body)))
        else:
            send = partial(client.post, content=encoded(body))
        response = None
        try:
            response = await send(path, cast_to=httpx2.Response, options=options, stream=True)
            try:
                return await read(response)
            finally:
                await response.aclose()
        except ModelError as error:
            failure = error
        except sdk.APIStatusError as error:
            response = error.response
            failure = failures.from_status(error.status_code, response.headers, error.body)
            if error.status_code == 404:
                failure.message += (
                    f" (at {error.request.url.path} on {self.server}; check the model's name, the "
                    "base URL, and that the server has this API)"
                )
        except (sdk.APIConnectionError, httpx2.HTTPError, _Broken) as error:
            cause = str(error.__cause__ or error) or type(error.__cause__ or error).__name__
            failure = ModelError(f"the connection to {self.server} failed: {cause}", True)
        except (any_sdk_error, ImportError) as error:
            failure = ModelError(f"the client could not send the request: {error}")
        except Exception as error:
            if response is not None:
                raise
            # A client's token provider may raise anything, and often succeeds the next time.
            cause = f"{type(error).__name__}: {error}"
            failure = ModelError(f"the client could not send the request: {cause}", True)
        # A new error is raised outside the `except` blocks, so that it is not chained to the SDK's
        # exception, which holds the request and so the API key.
        message = without_secrets(failure.message, _secrets(client, self._settings))
        raise ModelError(
            " ".join(message.split())[:_LONGEST_ERROR] + _request_id(response),
            failure.retryable,
            retry_after=failure.retry_after,
            usage=failure.usage,
            overflow=failure.overflow,
            is_bad_reply=failure.is_bad_reply,
        )

    async def _chunks(self, response: Any) -> AsyncIterator[bytes]:
        """The bytes of a response. Bedrock's frames are made into server-sent events."""
        if "amazon.eventstream" in response.headers.get("content-type", ""):
            client = await self._clients.get()
            frames = self._clients.sdk.AsyncStream(cast_to=object, response=response, client=client)
            return (b"data: %s\n\n" % json.dumps(each).encode() async for each in frames)
        is_plain = "content-encoding" not in response.headers and not response.is_stream_consumed
        chunks: AsyncIterator[bytes] = response.aiter_raw() if is_plain else response.aiter_bytes()
        return chunks


class _Broken(Exception):
    """Reading a response failed midway. The type of `__cause__` depends on the HTTP library."""


async def _next_chunk(chunks: AsyncIterator[bytes]) -> bytes | None:
    try:
        return await anext(chunks, None)
    except Exception as error:
        raise _as_broken(error) from error


def _as_broken(error: Exception) -> Exception:
    """The exception to raise when reading a response fails with `error`.

    An error that has a status code is an API error that the SDK found in one of Bedrock's frames,
    so it is kept. Any other means that the connection broke.
    """
    return error if hasattr(error, "status_code") else _Broken()


async def _start_of(chunks: AsyncIterator[bytes]) -> bytes:
    """Read enough of a body to tell whether it is a stream of events or plain JSON."""
    start = b""
    while (
        len(start.lstrip()) < _BYTES_TO_DETECT_STREAM
        and (chunk := await _next_chunk(chunks)) is not None
    ):
        start = start.lstrip() + chunk
    return start


async def _whole_body(start: bytes, chunks: AsyncIterator[bytes], reader: Reader) -> bytes:
    body = bytearray(start)
    while (chunk := await _next_chunk(chunks)) is not None:
        body += chunk
        if len(body) > LARGEST_RESPONSE:
            raise _too_large(reader)
    return bytes(body)


def _request_id(response: Any) -> str:
    """The id that a vendor's support asks for, in words that can end a message."""
    headers = {} if response is None else response.headers
    found = next(filter(None, map(headers.get, _REQUEST_IDS)), None)
    return f" (request id {found[:100]})" if found else ""


def _too_large(reader: Reader) -> ModelError:
    """The error for a response that was not read to its end. It costs at least the whole cap."""
    so_far = reader.billed() or Usage()
    rest = max(0, reader.cap - so_far.output_tokens)
    return ModelError(
        f"the response is larger than the limit of {LARGEST_RESPONSE // 10**6} MB",
        usage=so_far + Usage(0, rest, estimated_tokens=rest),
    )


def _is_stream(response: Any) -> bool:
    kind = response.headers.get("content-type", "")
    return "text/event-stream" in kind or "amazon.eventstream" in kind


async def _drain(events: AsyncIterator[object]) -> None:
    """Read what is left of a stream, for a moment at most.

    If the response is still open, that frees its connection for another call. If it is closed, that
    lets the generators that were reading it finish.
    """
    with suppress(Exception):
        async with asyncio.timeout(0.1):
            async for _ in events:
                pass


def _secrets(client: Any, settings: Mapping[str, Any]) -> Iterator[object]:
    """Yield every credential that an error message might quote."""
    yield from (getattr(client, name, None) for name in _SECRETS)
    yield client.base_url.password
    for given in (
        client.default_headers,
        client.default_query,
        settings["headers"],
        settings["params"],
    ):
        yield from (value for name, value in given.items() if _SECRET_NAME.search(name))

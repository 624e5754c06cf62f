"""The Chat Completions API: OpenAI's own, and the many servers that imitate it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from statemachine_agent.core.values.model import Reply, Request

from .adapter import Adapter
from .chat_reply import ChatReply
from .chat_request import chat_body
from .clients import openai_clients
from .options import VendorOptions


class OpenAIChatModel(Adapter):
    """A model behind Chat Completions, through the official SDK (extra `openai`).

    Args:
        name: The model's name, as the server knows it.
        base_url: The server's URL. It defaults to `OPENAI_BASE_URL`, or else to OpenAI's own.
        api_key: It defaults to `OPENAI_API_KEY`. Only OpenAI's own server needs a key. Pass `""` to
            keep yours from being sent to another server.
        stream: Whether to stream each reply, so that its text arrives as it is written.
        client: A ready async SDK client, such as `AsyncAzureOpenAI`, in place of `base_url` and
            `api_key`. You close it, and use it on one event loop only.
        options: More fields for the body of each request, such as `temperature`. It also takes
            `extra_headers`, `extra_query` and the vendor's own `tools`.
        cap_field: The field that carries the limit on a reply's length. Pass `"max_tokens"` for a
            server that knows only that older name, or it will ignore the limit that a budget sets.

    Raises:
        ImportError: The SDK is not installed.
        TypeError: `client` is not an async client of this SDK.
        ValueError: The name, URL or key is missing or malformed; `client` comes with `base_url` or
            `api_key`; or `options` sets a field that the agent controls, such as `max_tokens`.
    """

    provider = "openai"
    """The vendor's name, which labels tracing spans."""

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        stream: bool = True,
        *,
        client: Any = None,
        options: Mapping[str, Any] | None = None,
        cap_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens",
    ) -> None:
        clients, given = openai_clients(client, base_url, api_key), VendorOptions(options)
        super().__init__("chat", name, stream, clients, given, security={"bearer_auth": True})
        self._cap_field = cap_field

    async def complete(self, request: Request) -> Reply:
        """Send one request, and return the model's reply. A failed call is not retried.

        Args:
            request: What to send. While a reply streams, its `on_text` gets each piece of text.

        Returns:
            The reply, with its usage if the server reported any.

        Raises:
            ModelError: The server could not be reached, refused the request, or sent a broken
                reply. Its `retryable` says whether another attempt may succeed.
        """
        body = self._options.around(chat_body(request, self._vendor), request, "none")
        body |= {"model": self.name, self._cap_field: request.max_tokens}
        if self.stream:
            body = {"stream_options": {"include_usage": True}, **body, "stream": True}
        reader = ChatReply(self._vendor, request.max_tokens)
        return await self._connection.complete("/chat/completions", body, reader, request.on_text)

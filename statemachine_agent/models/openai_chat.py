"""The Chat Completions API: OpenAI's own, and the many servers that imitate it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from statemachine_agent.core.settings import choices
from statemachine_agent.core.values.model import ModelError, Reply, Request

from . import ollama
from .adapter import Adapter
from .breakpoints import (
    is_gpt_with_breakpoints,
    lifetime_on_claude,
    lifetime_on_gpt,
    mark_for_claude,
    mark_gpt_prompt,
)
from .chat_reply import ChatReply
from .chat_request import chat_body, chat_tool_choice
from .clients import KeyIn, openai_clients
from .forcing import refuse_forced_call, refuse_strict_tools
from .options import VendorOptions
from .servers import OLD_CAP, SERVERS, Server, server_at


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
            By default it is the one that `server` needs, or else `"max_completion_tokens"`.
        server: "deepseek", "gemini", "groq", "mistral", "ollama" or "openrouter". It gives the
            default URL and the key's variable, such as `GROQ_API_KEY`, and fits each request to
            that server. By default the server is recognised from the URL. "local" sends the cap as
            both `max_tokens` and `max_completion_tokens`.
        show_reasoning: Whether observers get the reasoning that the server sends, as
            `ReasoningDelta` events. OpenAI's own server sends none through this API.
        cache: Whether to mark what is to be cached, for the models that need that: Claude through
            OpenRouter, and GPT 5.6 and later.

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
        cap_field: Literal["max_completion_tokens", "max_tokens"] | None = None,
        server: str | None = None,
        show_reasoning: bool = False,
        cache: bool = True,
    ) -> None:
        if server is not None and server not in SERVERS:
            raise ValueError(f"no server is named {server!r}; {choices(server, SERVERS)}")
        named = SERVERS[server] if server else None
        url, key = _address(named, base_url, api_key) if client is None else (base_url, api_key)
        clients, given = openai_clients(client, url, key), VendorOptions(options)
        known = named if named and named.url else server_at(clients.url)
        if known == SERVERS["openrouter"] and "claude" in str(name):
            self._marks_prompt = cache
            lifetime = lifetime_on_claude(given.fields.get("cache_control", cache))
        else:
            lifetime = lifetime_on_gpt(name, given.fields)
            self._marks_prompt = cache and bool(lifetime) and is_gpt_with_breakpoints(name)
        security = {"bearer_auth": True}
        super().__init__(
            "chat", name, stream, show_reasoning, clients, given, lifetime, security=security
        )
        self._server, self._cap_field = known or named or Server(), cap_field
        self.provider = known.provider if known else self.provider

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
        try:
            return await self._send(request)
        except ModelError as error:
            refuses_a_cap = error.message.startswith("HTTP 4") and OLD_CAP in error.message
            if self._server != SERVERS["local"] or error.overflow or not refuses_a_cap:
                raise
        # The local server is a proxy of OpenAI, which refuses a request that has both `max_tokens`
        # and `max_completion_tokens`. From now on, send only the latter.
        self._server = Server()
        return await self._send(request)

    async def _send(self, request: Request) -> Reply:
        server = self._server
        if server == SERVERS["ollama"]:  # Ollama ignores `tool_choice` and `strict`.
            refuse_forced_call(request, "a model on Ollama")
            refuse_strict_tools(request, "Ollama")
        named = [each for each in request.tools if each.name == request.tool_choice]
        if named and server == SERVERS["local"]:  # llama.cpp ignores a choice that names a tool.
            request = request.replace(tools=named, tool_choice="required")
        body = chat_body(request, self._vendor, server)
        body = self._options.around(body, request, chat_tool_choice)
        if self._marks_prompt:
            self._mark(body, request)
        body["model"] = self.name
        body |= dict.fromkeys(
            [self._cap_field] if self._cap_field else server.cap_fields, request.max_tokens
        )
        if self.stream:
            usage = {"stream_options": {"include_usage": True}} if server.asks_for_usage else {}
            body = {**usage, **body, "stream": True}
        reader = ChatReply(self._vendor, request.max_tokens, server == SERVERS["openrouter"])
        reply = await self._complete("/chat/completions", body, reader, request)
        if reader.fingerprint == ollama.FINGERPRINT:
            self._server = SERVERS["ollama"]
        if self._server == SERVERS["ollama"] and reply.usage:
            await ollama.check_nothing_was_dropped(self._connection, request, body, reply.usage)
        return reply

    def _mark(self, body: dict[str, Any], request: Request) -> None:
        control = body.get("cache_control") or {"type": "ephemeral"}
        if self._server != SERVERS["openrouter"]:
            mark_gpt_prompt(body)
        elif "claude" in self.name:
            mark_for_claude(body, control, len(request.tools))
        else:  # OpenRouter turns Anthropic's mark into OpenAI's.
            mark_gpt_prompt(body, {"cache_control": control})


def _address(
    named: Server | None, url: str | None, key: str | None
) -> tuple[str | None, str | KeyIn | None]:
    """The base URL and the key. A server that is named never gets OpenAI's key."""
    if named and named.url:
        if (
            key is None
            and not url
            and named.key_variable
            and not os.environ.get(named.key_variable)
        ):
            raise ValueError(
                f"{urlsplit(named.url).hostname} needs a key; set {named.key_variable}"
            )
        return url or named.url, KeyIn(named.key_variable) if key is None else key
    known = server_at(url) if url and key is None else None
    has_own_key = known and os.environ.get(known.key_variable)
    return url, KeyIn(known.key_variable) if known and has_own_key else key

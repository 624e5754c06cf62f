"""OpenAI's Responses API, which its newer models need in order to reason and use tools."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from statemachine_agent.core.limits.ledger import SHORTEST_REPLY
from statemachine_agent.core.values.model import Reply, Request

from .adapter import Adapter
from .breakpoints import is_gpt_with_breakpoints, lifetime_on_gpt, mark_gpt_prompt
from .clients import openai_clients
from .options import VendorOptions
from .responses_reply import ResponsesReply
from .responses_request import responses_body, responses_tool_choice

# The fields of a request that are sent to the route that counts tokens.
_COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "reasoning", "text")


class OpenAIResponsesModel(Adapter):
    """A model behind the Responses API, through the official SDK (extra `openai`).

    Requests are sent with `store=False`, unless `options` says otherwise.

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
        show_reasoning: Whether observers get the reasoning that the server sends, as
            `ReasoningDelta` events. Ask for it with `reasoning.summary` in `options`.
        cache: Whether to mark the system prompt for the cache of GPT 5.6 and later, so that runs
            share it. OpenAI caches within a run in any case.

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
        show_reasoning: bool = False,
        cache: bool = True,
    ) -> None:
        clients, given = openai_clients(client, base_url, api_key), VendorOptions(options)
        lifetime = lifetime_on_gpt(name, given.fields)
        self._marks_prompt = cache and bool(lifetime) and is_gpt_with_breakpoints(name)
        super().__init__(
            "responses",
            name,
            stream,
            show_reasoning,
            clients,
            given,
            lifetime,
            security={"bearer_auth": True},
        )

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
        body = self._body(request) | {"max_output_tokens": max(SHORTEST_REPLY, request.max_tokens)}
        if self.stream:
            body["stream"] = True
        reader = ResponsesReply(self._vendor, body["max_output_tokens"])
        return await self._complete("/responses", body, reader, request)

    async def count_tokens(self, request: Request) -> int | None:
        """Ask the server how many input tokens a request would use.

        Args:
            request: The request to count. The model does not answer it.

        Returns:
            The count, or `None` if the server cannot count or refuses this request.

        Raises:
            ModelError: The failure may pass, as with a rate limit or a lost connection.
        """
        body = {name: value for name, value in self._body(request).items() if name in _COUNTED}
        return await self._connection.count("/responses/input_tokens", body)

    def _body(self, request: Request) -> dict[str, Any]:
        body = self._options.around(
            responses_body(request, self._vendor), request, responses_tool_choice
        )
        if self._marks_prompt:
            mark_gpt_prompt(body)
        return {"store": False, **body, "model": self.name}

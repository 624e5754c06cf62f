"""Anthropic's Messages API, and the servers that imitate it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from statemachine_agent.core.values.model import Reply, Request

from .adapter import Adapter
from .anthropic_reply import AnthropicReply
from .anthropic_request import Transcript, container_of, refuse_new_oversized_image, tools_of
from .breakpoints import lifetime_on_claude, mark_for_claude
from .clients import anthropic_clients
from .forcing import refuse_forced_call
from .options import VendorOptions

# The fields of a request that are sent to the route that counts tokens.
_COUNTED = ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config")
_LEAST_THINKING = 1024


class AnthropicModel(Adapter):
    """A model behind the Messages API, through the official SDK (extra `anthropic`).

    Args:
        name: The model's name, as the server knows it.
        base_url: The server's URL. It defaults to `ANTHROPIC_BASE_URL`, or else to Anthropic's own.
        api_key: It defaults to `ANTHROPIC_API_KEY`, or else to `ANTHROPIC_AUTH_TOKEN`. Only
            Anthropic's own server needs a key. Pass `""` to keep yours from being sent to another
            server.
        stream: Whether to stream each reply, so that its text arrives as it is written.
        client: A ready async SDK client, such as `AsyncAnthropicBedrock`, in place of `base_url`
            and `api_key`. You close it, and use it on one event loop only.
        options: More fields for the body of each request, such as `temperature`. It also takes
            `extra_headers`, `extra_query`, `betas` and the vendor's own `tools`.
        cache: Whether to use prompt caching, within a run and across runs.
        show_reasoning: Whether observers get the reasoning that the server sends, as
            `ReasoningDelta` events. Turn it on with `thinking` in `options`.

    Raises:
        ImportError: The SDK is not installed.
        TypeError: `client` is not an async client of this SDK.
        ValueError: The name, URL or key is missing or malformed; `client` comes with `base_url` or
            `api_key`; or `options` sets a field that the agent controls, such as `max_tokens`.
    """

    provider = "anthropic"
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
        cache: bool = True,
        show_reasoning: bool = False,
    ) -> None:
        clients, given = anthropic_clients(client, base_url, api_key), VendorOptions(options)
        if betas := given.fields.pop("betas", None):
            given.headers["anthropic-beta"] = betas if isinstance(betas, str) else ",".join(betas)
        self._cache = given.fields.pop("cache_control", {"type": "ephemeral"} if cache else None)
        # Clients for cloud platforms get `cache_control` on the last content block instead of at
        # the top of the body, because every platform accepts that older form.
        self._caches_by_block = not isinstance(clients.first, clients.sdk.AsyncAnthropic)
        lifetime = lifetime_on_claude(self._cache)
        super().__init__("anthropic", name, stream, show_reasoning, clients, given, lifetime)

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
        body, transcript = self._body(request)
        body["max_tokens"] = request.max_tokens
        if (container := container_of(request, self._vendor)) and not isinstance(
            body.get("container"), str
        ):
            given = body.get("container")
            body["container"] = {"id": container, **given} if given else container
        if self._cache:
            if not self._caches_by_block:
                body["cache_control"] = self._cache
            mark_for_claude(body, self._cache, len(request.tools))
        if self.stream:
            body["stream"] = True
        reader = AnthropicReply(self._vendor, request.max_tokens, transcript.fingerprint, self.name)
        return await self._complete("/v1/messages", body, reader, request)

    async def count_tokens(self, request: Request) -> int | None:
        """Ask the server how many input tokens a request would use.

        Args:
            request: The request to count. The model does not answer it.

        Returns:
            The count, or `None` if the server cannot count or refuses this request.

        Raises:
            ModelError: The failure may pass, as with a rate limit or a lost connection.
        """
        body = {name: value for name, value in self._body(request)[0].items() if name in _COUNTED}
        return await self._connection.count("/v1/messages/count_tokens", body)

    def _body(self, request: Request) -> tuple[dict[str, Any], Transcript]:
        """Return the body that sending and counting share, and the transcript in it."""
        refuse_new_oversized_image(request)
        body = self._options.around({"tools": tools_of(request)}, request, self._tool_choice)
        if request.system.strip():
            body["system"] = request.system
        preamble = body.get("system"), body.get("tools")
        transcript = Transcript.of(preamble, request, self._vendor)
        thinking = body.get("thinking") or {}
        if thinking.get("type") == "enabled":
            refuse_forced_call(request, "a model with a thinking budget")
            # The API wants a thinking budget below `max_tokens`, and does not let thinking be
            # turned on in the middle of a tool loop.
            if request.max_tokens <= _LEAST_THINKING or not transcript.can_think():
                del body["thinking"]
                transcript = Transcript.of(preamble, request, self._vendor, thinking=False)
            elif thinking.get("budget_tokens", 0) >= request.max_tokens:
                lowered = max(_LEAST_THINKING, request.max_tokens * 3 // 4)
                body["thinking"] = thinking | {"budget_tokens": lowered}
        return body | {"model": self.name, "messages": transcript.messages}, transcript

    def _tool_choice(self, choice: str) -> dict[str, Any]:
        if choice == "none":
            return {"type": "none"}
        given = self._options.fields.get("tool_choice") or {}
        kept = {key: given[key] for key in given.keys() & {"disable_parallel_tool_use"}}
        return kept | (
            {"type": "any"} if choice == "required" else {"type": "tool", "name": choice}
        )

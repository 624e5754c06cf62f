"""Anthropic's Messages API, and the servers that imitate it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from statemachine_agent.core.values.model import Reply, Request

from .adapter import Adapter
from .anthropic_reply import AnthropicReply
from .anthropic_request import Transcript, tools_of
from .clients import anthropic_clients
from .options import VendorOptions

_COUNTED = ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config")
_LEAST_THINKING = 1024


class AnthropicModel(Adapter):
    """A model behind the Messages API, through the official SDK (extra `anthropic`).

    `base_url` and `api_key` default to ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY. Or pass a ready
    async `client`. `options` are added to every request, and their `betas` go in its header.
    `cache` turns prompt caching on.
    """

    provider = "anthropic"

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
    ) -> None:
        clients, given = anthropic_clients(client, base_url, api_key), VendorOptions(options)
        if betas := given.fields.pop("betas", None):
            given.headers["anthropic-beta"] = betas if isinstance(betas, str) else ",".join(betas)
        self._cache = given.fields.pop("cache_control", {"type": "ephemeral"} if cache else None)
        # A mark on the last block is the older form, which every cloud platform takes.
        self._marks_a_block = not isinstance(clients.first, clients.sdk.AsyncAnthropic)
        super().__init__("anthropic", name, stream, clients, given)

    async def complete(self, request: Request) -> Reply:
        body, transcript = self._body(request)
        body["max_tokens"] = request.max_tokens
        if self._cache:
            last = body["messages"][-1]["content"]
            if not self._marks_a_block:
                body["cache_control"] = self._cache
            elif body["messages"][-1]["role"] == "user":
                last[-1] = last[-1] | {"cache_control": self._cache}
        if self.stream:
            body["stream"] = True
        reader = AnthropicReply(self._vendor, transcript.fingerprint, request.max_tokens)
        return await self._connection.complete("/v1/messages", body, reader, request.on_text)

    async def count_tokens(self, request: Request) -> int | None:
        body = {name: value for name, value in self._body(request)[0].items() if name in _COUNTED}
        return await self._connection.count("/v1/messages/count_tokens", body)

    def _body(self, request: Request) -> tuple[dict[str, Any], Transcript]:
        body = self._options.around({"tools": tools_of(request)}, request, {"type": "none"})
        if request.system.strip():
            body["system"] = request.system
        preamble = body.get("system"), body.get("tools")
        transcript = Transcript(preamble, request.messages, self._vendor)
        thinking = body.get("thinking") or {}
        if thinking.get("type") == "enabled":
            # A budget must be below the cap, and cannot be turned on in the middle of a turn.
            if request.max_tokens <= _LEAST_THINKING or not transcript.can_think():
                del body["thinking"]
                transcript = Transcript(preamble, request.messages, self._vendor, thinking=False)
            elif thinking.get("budget_tokens", 0) >= request.max_tokens:
                lowered = max(_LEAST_THINKING, request.max_tokens * 3 // 4)
                body["thinking"] = thinking | {"budget_tokens": lowered}
        return body | {"model": self.name, "messages": transcript.messages}, transcript

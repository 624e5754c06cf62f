"""OpenAI's Responses API, which its newer models need in order to reason and use tools."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from statemachine_agent.core.limits.ledger import SHORTEST_REPLY
from statemachine_agent.core.values.model import Reply, Request

from .adapter import Adapter
from .clients import openai_clients
from .options import VendorOptions
from .responses_reply import ResponsesReply
from .responses_request import responses_body

_COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "reasoning", "text")


class OpenAIResponsesModel(Adapter):
    """A model behind the Responses API, through the official SDK (extra `openai`).

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. Or pass a ready async
    `client`. `options` are added to every request. Nothing is stored with the vendor.
    """

    provider = "openai"

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        stream: bool = True,
        *,
        client: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        clients, given = openai_clients(client, base_url, api_key), VendorOptions(options)
        super().__init__("responses", name, stream, clients, given, security={"bearer_auth": True})

    async def complete(self, request: Request) -> Reply:
        body = self._body(request) | {"max_output_tokens": max(SHORTEST_REPLY, request.max_tokens)}
        if self.stream:
            body["stream"] = True
        reader = ResponsesReply(self._vendor)
        return await self._connection.complete("/responses", body, reader, request.on_text)

    async def count_tokens(self, request: Request) -> int | None:
        body = {name: value for name, value in self._body(request).items() if name in _COUNTED}
        return await self._connection.count("/responses/input_tokens", body)

    def _body(self, request: Request) -> dict[str, Any]:
        body = self._options.around(responses_body(request, self._vendor), request, "none")
        return {"store": False, **body, "model": self.name}

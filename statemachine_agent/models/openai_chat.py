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

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY; only OpenAI's own
    server needs a key. Or pass a ready async `client`. `options` are added to every request.
    `cap_field` is for servers that know only the older `max_tokens`, and would ignore a budget's
    cap otherwise.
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
        cap_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens",
    ) -> None:
        clients, given = openai_clients(client, base_url, api_key), VendorOptions(options)
        super().__init__("chat", name, stream, clients, given, security={"bearer_auth": True})
        self._cap_field = cap_field

    async def complete(self, request: Request) -> Reply:
        body = self._options.around(chat_body(request, self._vendor), request, "none")
        body |= {"model": self.name, self._cap_field: request.max_tokens}
        if self.stream:
            body = {"stream_options": {"include_usage": True}, **body, "stream": True}
        reader = ChatReply(self._vendor)
        return await self._connection.complete("/chat/completions", body, reader, request.on_text)

"""What the three vendor adapters share."""

from __future__ import annotations

from typing import Any

from statemachine_agent.core.values.model import Billing, CacheLifetime, Reply, Request

from .clients import Clients
from .connection import Connection
from .forcing import check_model
from .options import VendorOptions
from .reader import Reader

_CLOUDS = {"aws": "aws.bedrock", "google": "gcp.vertex_ai", "azure": "azure.ai.openai"}
"""OpenTelemetry's name for each cloud provider, by the id in `Clients.provider`."""


class Adapter:
    """The base of the vendor adapters: a model's name, its options and its connection.

    `api` and the server's address make up the key under which a message keeps the fields that only
    this server understands. `settings` are the SDK's options for each request.
    """

    _shows_reasoning = _marks_prompt = False  # The pickles of earlier releases lack these.

    def __init__(
        self,
        api: str,
        name: str,
        stream: bool,
        show_reasoning: bool,
        clients: Clients,
        options: VendorOptions,
        cache: CacheLifetime = "",
        **settings: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"the first argument is the model's name, not {name!r}")
        self.name = name
        """The model's name, as the server knows it."""
        self.stream = stream
        """Whether replies are streamed."""
        self._shows_reasoning, self._options = show_reasoning, options
        settings |= {"headers": options.headers, "params": options.query}
        self._connection = Connection(clients, settings)
        self._vendor = f"{api}:{self._connection.server}"
        self.billing = Billing(clients.url, clients.provider, options.tiers, cache)
        if cloud := _CLOUDS.get(clients.provider):
            self.provider = cloud.replace("openai", "inference") if api == "anthropic" else cloud
        # Anthropic and OpenAI parse their own models' markup on the server. So any markup in a
        # reply of theirs is there because the prompt asked for it, and must stay.
        self._may_leak_markup = "claude" not in name and self._connection.server != "api.openai.com"

    async def _complete(
        self, path: str, body: dict[str, Any], reader: Reader, request: Request
    ) -> Reply:
        check_model(request, self.name)
        reader.caches_long = self.billing.caches_long
        if self._may_leak_markup:
            reader.expect_markup(request)
        # A middleware that turns off the stream of text, as to redact it, turns this off too.
        on_reasoning = request.on_reasoning if self._shows_reasoning and request.on_text else None
        return await self._connection.complete(path, body, reader, request.on_text, on_reasoning)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r} at {self._connection.server})"

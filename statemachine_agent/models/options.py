"""A vendor's own options, passed through."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from statemachine_agent.core.values.model import Request

from .forcing import check_tool_choice

# Options may not set these fields: each would override what the agent has set, or spend tokens that
# no budget has reserved. The values say where the setting belongs instead.
_RESERVED = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens="),
    **dict.fromkeys(("system", "instructions"), "system="),
    **dict.fromkeys(("messages", "input", "previous_response_id", "conversation"), "history="),
    **dict.fromkeys(("model", "stream", "n"), "the adapter's own arguments"),
}


class VendorOptions:
    """An adapter's `options`, split into fields of the body, headers and query parameters."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        self.fields = dict(given or {})
        self.fields |= self.fields.pop("extra_body", {})
        self.headers = dict(self.fields.pop("extra_headers", {}))
        self.query = dict(self.fields.pop("extra_query", {}))
        for name in self.fields.keys() & _RESERVED.keys():
            raise ValueError(f"options cannot set {name!r}; that comes from {_RESERVED[name]}")

    @property
    def tiers(self) -> tuple[str, ...]:
        """The service tiers that a request may be billed at. The first is the likeliest."""
        asked = self.fields.get("speed") or self.fields.get("service_tier")
        if asked == "auto":  # The account's settings decide.
            return "default", "priority"
        # A vendor that has no capacity in a tier serves the request in the standard one.
        return (str(asked), "default") if asked else ("",)

    def around(
        self, body: dict[str, Any], request: Request, worded: Callable[[str], object]
    ) -> dict[str, Any]:
        """Return `body` with the options added. The vendor's own tools come after the agent's.

        `worded` turns the request's `tool_choice` into this API's value for it.
        """
        body = {**self.fields, **body, "tools": [*body["tools"], *self.fields.get("tools", ())]}
        if request.tool_choice != "required" or not body["tools"]:
            check_tool_choice(request)
        if not body["tools"]:
            for name in ("tools", "tool_choice", "parallel_tool_calls"):
                body.pop(name, None)
        elif request.tool_choice != "auto":
            body["tool_choice"] = worded(request.tool_choice)
        return body

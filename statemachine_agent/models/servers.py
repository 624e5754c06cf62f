"""How the servers that speak Chat Completions differ, as data."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

import attrs

NEW_CAP, OLD_CAP = "max_completion_tokens", "max_tokens"


@attrs.frozen
class Server:
    url: str = ""
    key_variable: str = ""
    provider: str = "openai"
    """Its name in OpenTelemetry's conventions."""
    cap_fields: tuple[str, ...] = (NEW_CAP,)
    asks_for_usage: bool = True
    """Whether a stream has usage only if `stream_options` asks for it."""
    id_pattern: str = ""
    """What a call's id must match, if that is narrower than the rule that all vendors share."""
    user_may_follow_result: bool = True
    foreign_call: dict[str, Any] = attrs.Factory(dict)
    """The fields that this server requires on a tool call that another model wrote."""
    foreign_reply: dict[str, Any] = attrs.Factory(dict)
    """The fields that this server requires on a reply that another model wrote."""


SERVERS = {
    # It needs the reasoning of each earlier reply, and takes a blank one.
    "deepseek": Server(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        "deepseek",
        (OLD_CAP,),
        foreign_reply={"reasoning_content": " "},
    ),
    # Gemini 3 refuses an unsigned call. This is Google's stand-in for a signature.
    "gemini": Server(
        "https://generativelanguage.googleapis.com/v1beta/openai/",
        "GEMINI_API_KEY",
        "gcp.gemini",
        foreign_call={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    ),
    "groq": Server("https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq"),
    # Mistral refuses any field that it does not know. The rules on ids and roles come from its
    # validator, in the package mistral-common. That package's newest version has dropped the rule
    # on roles.
    "mistral": Server(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        "mistral_ai",
        (OLD_CAP,),
        asks_for_usage=False,
        id_pattern="[A-Za-z0-9]{9}",
        user_may_follow_result=False,
    ),
    # Ollama ignores `max_completion_tokens`. See also `ollama.py`.
    "ollama": Server("http://localhost:11434/v1", cap_fields=(OLD_CAP,)),
    # Only the older name of the cap reaches every provider behind it.
    "openrouter": Server(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter", (OLD_CAP,)
    ),
    # An unnamed server on this machine or its network may know either name of the cap.
    "local": Server(cap_fields=(NEW_CAP, OLD_CAP)),
}


def server_at(url: str) -> Server | None:
    """The server that a base URL is known to be, by its host, or by Ollama's port."""
    given = urlsplit(url)
    for server in SERVERS.values():
        known = urlsplit(server.url)
        is_same = (
            given.netloc.endswith(f":{known.port}")
            if known.port
            else given.hostname == known.hostname
        )
        if server.url and is_same:
            return server
    return None

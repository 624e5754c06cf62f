"""From a spec such as `ollama:llama3.2` to a model."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from statemachine_agent.core.values.model import Model

from .anthropic_messages import AnthropicModel
from .openai_chat import OpenAIChatModel
from .openai_responses import OpenAIResponsesModel
from .servers import SERVERS


def _chat(name: str, base_url: str | None, *, stream: bool) -> Model:
    """The model for a spec "chat:NAME".

    A spec cannot set `cap_field`. A server on plain HTTP is most likely a local one, so it is sent
    both `max_tokens` and `max_completion_tokens`.
    """
    is_local = (base_url or os.environ.get("OPENAI_BASE_URL", "")).startswith("http://")
    return OpenAIChatModel(name, base_url, stream=stream, server="local" if is_local else None)


_PROVIDERS: dict[str, Callable[..., Model]] = {
    "anthropic": AnthropicModel,
    "openai": OpenAIResponsesModel,
    "ollama": partial(OpenAIChatModel, server="ollama"),
    "chat": _chat,
    **{
        name: partial(OpenAIChatModel, server=name) for name, s in SERVERS.items() if s.key_variable
    },
}


def split_spec(spec: str) -> tuple[str, str]:
    """Split a spec into its provider and the model's name, or raise `ValueError`."""
    provider, _, name = spec.partition(":")
    if provider not in _PROVIDERS or not name:
        forms = ", ".join(f"{each}:NAME" for each in _PROVIDERS)
        raise ValueError(f"{spec!r} is not a model spec; use one of {forms}")
    return provider, name


def from_spec(spec: str, base_url: str | None = None, *, stream: bool = True) -> Model:
    """The model for a spec such as "anthropic:NAME"."""
    provider, name = split_spec(spec)
    return _PROVIDERS[provider](name, base_url, stream=stream)

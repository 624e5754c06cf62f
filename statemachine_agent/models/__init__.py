"""Adapters for real models. A vendor's SDK is imported only when its adapter is built."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "AnthropicModel",
    "OpenAIChatModel",
    "OpenAIResponsesModel",
    "TextProtocolModel",
]

if TYPE_CHECKING:
    from .anthropic_messages import AnthropicModel
    from .openai_chat import OpenAIChatModel
    from .openai_responses import OpenAIResponsesModel
    from .text_protocol import TextProtocolModel
else:
    # Each adapter is loaded on first use. Together they are a tenth of the time to import.
    _MODULES = {
        "AnthropicModel": ".anthropic_messages",
        "OpenAIChatModel": ".openai_chat",
        "OpenAIResponsesModel": ".openai_responses",
        "TextProtocolModel": ".text_protocol",
    }

    def __getattr__(name: str) -> type:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        adapter = globals()[name] = getattr(import_module(_MODULES[name], __name__), name)
        return adapter

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

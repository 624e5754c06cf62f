"""From a failed HTTP exchange to a `ModelError`."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from statemachine_agent.core.values.model import ModelError

# An error whose type or code contains one of these would only happen again on a retry.
_PERMANENT_KINDS = (
    *("invalid", "insufficient_", "authentication", "permission", "billing", "not_found"),
    *("too_large", "context_length", "policy", "validation"),
)

# How OpenAI, Anthropic, Gemini, Mistral, Groq, Bedrock, Cerebras, xAI, Moonshot, llama.cpp, vLLM,
# TGI, LM Studio and Ollama say that a request is too large for the model's context.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|prompt too long|"
    r"request_too_large|maximum (prompt|input|model) length|maximum number of tokens allowed|"
    r"tokens exceed the configured limit|reduce the length of the messages|max_new_tokens` must be|"
    r"exceeded model token limit|too many (total text bytes|input tokens)",
    re.IGNORECASE,
)


def from_status(status: int, headers: Mapping[str, str], body: object) -> ModelError:
    if status == 200:
        return from_body(body.get("error", body) if isinstance(body, dict) else body)
    retryable = _is_transient(status) and "insufficient_quota" not in str(body)
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    overflow = status == 413 or (status != 429 and _is_overflow(body))
    message = f"HTTP {status}: {_message(body)}"
    return ModelError(
        message, retryable and not overflow, retry_after=_wait(headers), overflow=overflow
    )


def from_body(error: Any) -> ModelError:
    """Convert an error sent under HTTP 200. It is retryable unless its type or code is final."""
    if _is_overflow(error):
        return ModelError(_message(error), overflow=True)
    fields = error if isinstance(error, dict) else {}
    status = fields.get("status_code") or fields.get("code")
    if isinstance(status, int):
        return ModelError(_message(error), _is_transient(status))
    kind = f"{fields.get('type')} {status}".lower()
    return ModelError(_message(error), not any(word in kind for word in _PERMANENT_KINDS))


def _is_overflow(body: object) -> bool:
    """Groq quotes a call that it could not parse, and the model's words there are no evidence."""
    text = str(body)[:10_000]
    return "failed_generation" not in text and bool(_OVERFLOW.search(text))


def _is_transient(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _message(body: object) -> str:
    """Find the message in an error's body. Servers nest it variously, and proxies send pages."""
    if isinstance(body, list) and body:
        return _message(body[0])
    if isinstance(body, dict):
        for key in ("error", "message", "detail", "msg"):
            if body.get(key):
                return _message(body[key])
    return str(body or "no message")


def _wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that the server asks for before a retry, if it names any."""
    readings: list[Callable[[], float]] = [
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    ]
    for read in readings:
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := read()):
                return max(0.0, seconds)
    return None

"""From a failed HTTP exchange to a `ModelError`."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from statemachine_agent.core.limits.estimate import estimate_reply
from statemachine_agent.core.values.model import ModelError, Reply, Usage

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
_RETRY_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")
"""Gemini names its wait in the body of the error, and in no header."""


def from_status(status: int, headers: Mapping[str, str], body: object) -> ModelError:
    error = body.get("error", body) if isinstance(body, dict) else body
    if status == 200 or _is_rejected_call(error):
        return from_body(error)
    retryable = _is_transient(status) and "insufficient_quota" not in str(body)
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    overflow = status == 413 or (status != 429 and _is_overflow(body))
    message = f"HTTP {status}: {_message(body)}"
    return ModelError(
        message, retryable and not overflow, retry_after=_wait(headers, body), overflow=overflow
    )


def from_body(error: Any) -> ModelError:
    """Convert an error sent under HTTP 200. It is retryable unless its type or code is final."""
    if _is_rejected_call(error):
        wrote = estimate_reply(Reply(str(error.get("failed_generation") or "")))
        return ModelError(
            _message(error), usage=Usage(0, wrote, estimated_tokens=wrote), is_bad_reply=True
        )
    if _is_overflow(error):
        return ModelError(_message(error), overflow=True)
    fields = error if isinstance(error, dict) else {}
    status = fields.get("status_code") or fields.get("code")
    if isinstance(status, int):
        return ModelError(_message(error), _is_transient(status), retry_after=_wait({}, error))
    kind = f"{fields.get('type')} {status}".lower()
    return ModelError(_message(error), not any(word in kind for word in _PERMANENT_KINDS))


def _is_rejected_call(error: object) -> bool:
    """Groq checks a model's call itself, and sends an error in place of one that is invalid."""
    return isinstance(error, dict) and error.get("code") == "tool_use_failed"


def _is_overflow(body: object) -> bool:
    """Whether the error says that the request is too large for the model's context.

    An error with `failed_generation` never counts. Groq quotes the model's unparsable call there,
    and the model's own words might match the pattern.
    """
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
                return _message(body[key]) + _cause_at_provider(body.get("metadata"))
    return str(body or "no message")


def _cause_at_provider(metadata: object) -> str:
    """The provider's message in an error from OpenRouter, as text to append; or "".

    OpenRouter's own message may be no more than "Provider returned error".
    """
    if not isinstance(metadata, dict) or not (raw := metadata.get("raw")):
        return ""
    with suppress(ValueError, TypeError):
        raw = json.loads(raw)
    return f" ({metadata.get('provider_name') or 'the provider'} said: {_message(raw)})"


def _wait(headers: Mapping[str, str], body: object) -> float | None:
    """Return the seconds that the server asks for before a retry, if it names any."""
    readings: list[Callable[[], float]] = [
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(_RETRY_DELAY.findall(str(body))[0]),
    ]
    for read in readings:
        with suppress(LookupError, ValueError):
            if math.isfinite(seconds := read()):
                return max(0.0, seconds)
    return None

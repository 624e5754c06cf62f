"""Marks the places in a request at which a vendor is to write its prompt cache.

Claude and the newer GPT models write their caches only at such breakpoints. One at the end of a
request serves the next turn of that run. Other runs need one after what they have in common, which
is the tools and the system prompt. A breakpoint itself costs nothing.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from statemachine_agent.core.values.model import CacheLifetime

from .encoding import encoded
from .layout import Block

_MOST_BREAKPOINTS = 4
_SHORTEST_PREFIX = 3000
"""In bytes. Vendors cache nothing below 1,024 tokens, and a token is about three or four bytes."""
_LOOKBACK = 20
"""Claude looks for an earlier cache entry at most this many blocks before a breakpoint."""
_EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def is_gpt_with_breakpoints(name: str) -> bool:
    """Whether this is GPT 5.6 or later. Earlier models cache any prefix, and refuse the mark."""
    version = re.match(r"(?:openai/)?gpt-(\d)(?:\.(\d+))?(?![\d.])", str(name))
    return bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 6))


def mark_gpt_prompt(body: dict[str, Any], mark: Block = _EXPLICIT) -> None:
    """Put a breakpoint after the system prompt. OpenAI itself puts one at the end of a request."""
    if "input" not in body:
        _mark_system_message(body, mark)
    elif (prompt := body.get("instructions")) and _is_long(prompt, body.get("tools")):
        # `instructions` cannot hold a breakpoint, and GPT 6.2 leaves them out of its cache.
        part = {"type": "input_text", "text": body.pop("instructions"), **mark}
        body["input"] = [{"role": "developer", "content": [part]}, *body["input"]]


def mark_for_claude(body: dict[str, Any], control: Mapping[str, Any], own_tools: int) -> None:
    """Put breakpoints into a body of the Messages API, or of Chat Completions for OpenRouter.

    `own_tools` is the number of the agent's tools. Those of the vendor follow them, and may have
    breakpoints that the user set. A `cache_control` at the top of the body marks its end.
    """
    mark, tools = {"cache_control": control}, body.get("tools", [])
    messages = body["messages"] = list(body["messages"])
    room = _MOST_BREAKPOINTS - 1 - sum("cache_control" in each for each in tools[own_tools:])
    if room < 0:  # The user has set them all.
        body.pop("cache_control", None)
        return
    if "cache_control" not in body and messages[-1]["role"] != "assistant":
        messages[-1] = _marked_message(messages[-1], mark)
    if room > 0 and "system" in body and _is_long(body["system"], tools):
        body["system"] = _marked(body["system"], mark)
        room -= 1
    elif room > 0 and _mark_system_message(body, mark):
        room -= 1
    if room > 0 and (place := _end_of_last_request_if_far_back(messages)) is not None:
        messages[place] = _marked_message(messages[place], mark)
        room -= 1
    # The tools come first, so they are still read from the cache if each run has its own prompt.
    if room > 0 and own_tools and _is_long("", tools[:own_tools]):
        body["tools"] = list(tools)  # The request's fingerprint is taken from the unmarked list.
        body["tools"][own_tools - 1] = tools[own_tools - 1] | mark


def _mark_system_message(body: dict[str, Any], mark: Block) -> bool:
    first = body["messages"][0]
    if is_marked := first["role"] == "system" and _is_long(first["content"], body.get("tools")):
        body["messages"][0] = _marked_message(first, mark)
    return is_marked


def _end_of_last_request_if_far_back(messages: list[Block]) -> int | None:
    """The index of the previous request's last message, if it needs a breakpoint; or None.

    It needs one if `_LOOKBACK` blocks or more follow it, as after a reply with ten calls and their
    ten results. Claude would otherwise not find the cache entry that the previous turn wrote.
    """
    blocks = 0
    for place in range(len(messages) - 1, 0, -1):
        content, calls = messages[place]["content"], messages[place].get("tool_calls", ())
        blocks += len(calls) + (len(content) if isinstance(content, list) else 1)
        if messages[place]["role"] == "assistant":
            is_far = blocks >= _LOOKBACK and messages[place - 1]["role"] != "assistant"
            return place - 1 if is_far else None
    return None


def _is_long(prompt: str, tools: list[Block] | None) -> bool:
    return len(prompt) >= _SHORTEST_PREFIX or (
        len(encoded({"prompt": prompt, "tools": tools})) >= _SHORTEST_PREFIX
    )


def _marked_message(message: Block, mark: Block) -> Block:
    return {**message, "content": _marked(message["content"], mark)}


def _marked(content: str | list[Block], mark: Block) -> list[Block]:
    """The content as blocks, with the mark on a copy of the last one."""
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*others, last | mark]


def lifetime_on_claude(control: object) -> CacheLifetime:
    if isinstance(control, Mapping) and control.get("ttl") == "1h":
        return "1h"
    return "5m" if control else ""


def lifetime_on_gpt(name: str, options: Mapping[str, Any]) -> CacheLifetime:
    """With the mode "explicit" in `options`, the user has turned off the vendor's own caching."""
    cache = options.get("prompt_cache_options") or {}
    if cache.get("mode") == "explicit":
        return ""
    if cache.get("ttl") == "12h":
        return "12h"
    return "30m" if is_gpt_with_breakpoints(name) else ""

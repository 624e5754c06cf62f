"""Tool calling for a model that can only write text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from statemachine_agent.core.concurrency.threads import call
from statemachine_agent.core.values.arguments import decode_arguments
from statemachine_agent.core.values.message import Message, ToolCall
from statemachine_agent.core.values.model import (
    Model,
    Reply,
    Request,
    ToolSchema,
    billing_of,
    name_of,
)

from .forcing import refuse_forced_call, refuse_strict_tools
from .given import as_model

_KEY = "text_protocol"
_FINAL = '{"action": "final", "input": "<your answer>"}'
_FORMAT = f"""\
Reply with one JSON object. To use a tool:
{{"action": "<tool name>", "input": <its arguments as an object, or its one argument>}}
You will get its result as an observation. To finish:
{_FINAL}"""
_MOST_CANDIDATES = 200


class TextProtocolModel:
    """Wraps a model that has no tool calling of its own.

    The tools are listed in the system prompt, and the model decides with a JSON object that has an
    `action` and an `input`. A reply with no decision in it gets a correction, and is a turn like
    any other, so the run's limits hold. The wrapper has `count_tokens` if `model` has.

    Args:
        model: The model to wrap, or a spec such as `"ollama:llama3.2"`.

    Raises:
        TypeError: `model` is neither a model nor a string.
        ValueError: The spec is not valid, or its vendor's key is missing.
        ImportError: The SDK that the spec needs is not installed.
    """

    def __init__(self, model: Model | str) -> None:
        self.model = model = as_model(model, "TextProtocolModel")
        """The wrapped model."""
        self.name = name_of(model)
        """The wrapped model's name."""
        self.billing = billing_of(model)
        if getattr(model, "count_tokens", None):
            self.count_tokens = partial(_count_as_text, model)

    async def complete(self, request: Request) -> Reply:
        """Send a request as plain text, and read the model's decision from its reply.

        Args:
            request: What to send. Its tools, calls and results are rewritten as text. The reply is
                not streamed to its `on_text`.

        Returns:
            A reply with one tool call or with the final answer. If the model made no decision, the
                reply has `stop="continue"` and a correction as its `feedback`. It comes back
                unchanged if no decision was due, as without tools, or if it is empty, refused or
                cut off before one.

        Raises:
            ModelError: The wrapped model failed, or the request forces a call or has a strict tool.
        """
        refuse_forced_call(request, "a model without tool calling")
        refuse_strict_tools(request, "a model without tool calling")
        reply: Reply = await call(self.model.complete, _as_text(request))
        if not request.tools or reply.stop in ("refusal", "continue") or not reply.text.strip():
            return reply
        decision = _find_decision(reply.text)
        if decision is None:
            if reply.stop == "length" or request.tool_choice == "none":
                return reply
            correction = f"I found no valid decision in your reply. {_FORMAT}"
            return reply.replace(stop="continue", feedback=correction)

        action, given = decision["action"].strip(), decision.get("input")
        vendor = {**(reply.vendor or {}), _KEY: reply.text}
        schemas = {schema.name: schema for schema in request.tools}
        if action.lower() == "final" and action not in schemas:
            if "done" not in schemas or request.tool_choice == "none":
                return reply.replace(text=_text(given), vendor=vendor)
            action = "done"
        decided = ToolCall("", action, decode_arguments(_arguments(given, schemas.get(action))))
        return reply.replace(text="", tool_calls=[decided], vendor=vendor)


async def _count_as_text(model: Any, request: Request) -> int | None:
    counted: int | None = await call(model.count_tokens, _as_text(request))
    return counted


def _find_decision(text: str) -> dict[str, Any] | None:
    """Return the first JSON object in `text` that is a decision, or `None`.

    Later ones are ignored: a model that writes on after a decision has invented the tool's result.
    """
    text = re.sub(r"(?s)\A\s*<think>.*?</think>", "", text)
    decoder, end = json.JSONDecoder(strict=False), 0
    for start in islice(re.finditer(r'\{\s*"', text), _MOST_CANDIDATES):
        if start.start() < end:
            continue
        try:
            found, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        action = found.get("action")
        if isinstance(action, str) and (action.lower() != "final" or "input" in found):
            return dict(found)
    return None


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _arguments(given: object, schema: ToolSchema | None) -> dict[str, Any] | str:
    """Turn a decision's `input` into a call's arguments.

    An input that is not an object of arguments goes to the tool's only parameter, or to its only
    required one.
    """
    parameters = schema.parameters if schema else {}
    properties = parameters.get("properties", {})
    names = parameters.get("required") or list(properties)
    if isinstance(given, dict) and (len(names) != 1 or given.keys() <= properties.keys()):
        return given
    if given is None or len(names) != 1:
        return _text(given)
    wanted = properties.get(names[0]) or {}
    kinds = [member.get("type") for member in wanted.get("anyOf", [wanted])]
    if "string" in kinds and ((schema and schema.name == "done") or not isinstance(given, dict)):
        return {names[0]: _text(given)}
    return given if isinstance(given, dict) and "object" not in kinds else {names[0]: given}


def _as_text(request: Request) -> Request:
    """Rewrite a request for a model without tools: they move into the system prompt."""
    system = "\n\n".join(filter(None, [request.system, _instructions(request)]))
    messages: list[Message] = []
    for message in _rewrite(request.messages):
        # Many chat templates insist that the roles alternate.
        if messages and messages[-1].role == message.role == "user":
            last = messages.pop()
            text = f"{last.content}\n\n{message.content}"
            message = Message("user", text, images=last.images + message.images)
        messages.append(message)
    return Request(system, messages, max_tokens=request.max_tokens)


def _instructions(request: Request) -> str:
    if not request.tools:
        return ""
    lines = [
        f"- {tool.name}: {tool.description} Arguments: {_text(tool.parameters)}"
        for tool in request.tools
    ]
    closing = f"Use no tool now. Reply with: {_FINAL}" if request.tool_choice == "none" else _FORMAT
    return "\n".join(["Your tools:", *lines, "", closing])


def _rewrite(messages: Sequence[Message]) -> Iterator[Message]:
    """Yield the history with calls as JSON decisions, and results as the user's observations."""
    for message in messages:
        if message.role == "tool":
            kind = "Observation (error)" if message.is_error else "Observation"
            yield Message("user", f"{kind}: {message.content}", images=message.images)
        elif message.vendor and _KEY in message.vendor:
            yield message.replace(content=message.vendor[_KEY], tool_calls=())
        elif message.tool_calls:
            calls = (_text({"action": c.name, "input": c.arguments}) for c in message.tool_calls)
            yield Message("assistant", "\n".join([message.content, *calls]).strip())
        else:
            yield message

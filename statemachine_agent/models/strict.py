"""Rewrites a tool's schema for a vendor's strict mode, which takes only a part of JSON Schema.

A keyword that the vendor would refuse moves into the description. Calls are still validated
against the original schema, so that keyword still holds.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from statemachine_agent.core.values.model import ModelError, ToolSchema

from .schemas import Schema, each_part, parameters_of

_STRUCTURE = {
    *("type", "properties", "required", "items", "anyOf", "enum", "const"),
    *("$ref", "$defs", "definitions", "description", "title"),
}
_TYPED_BY = {"type", "anyOf", "enum", "const", "$ref"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class StrictMode(NamedTuple):
    keywords: frozenset[str]
    """Those that the vendor takes, besides the ones that give a value its structure."""
    requires_all: bool
    """Whether every property must be required."""


OF_ANTHROPIC = StrictMode(frozenset(), requires_all=False)
OF_OPENAI = StrictMode(
    frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
    | {"minItems", "maxItems"},
    requires_all=True,
)


def strict_parameters(tool: ToolSchema, mode: StrictMode) -> Schema:
    """Raises `ModelError` if the tool takes a value that strict mode cannot describe."""

    def refuse(problem: str) -> ModelError:
        return ModelError(
            f"the tool {tool.name!r} has strict=True, and strict mode cannot describe {problem} in "
            "its parameters; use a dataclass or a TypedDict there, or leave out strict="
        )

    def rewritten(schema: Any, is_top: bool = False) -> Schema:
        if isinstance(schema, dict) and "oneOf" in schema:
            schema = {("anyOf" if key == "oneOf" else key): part for key, part in schema.items()}
        if not isinstance(schema, dict) or not schema.keys() & _TYPED_BY:
            raise refuse("a value of any type")
        is_object = "properties" in schema or "object" in str(schema.get("type"))
        others = schema.get("additionalProperties")
        is_free = others is not False and not schema.get("properties") and not is_top
        if is_object and (is_free or isinstance(others, dict)):
            raise refuse("a dict with free keys")
        result = each_part(_with_known_keywords(schema, mode), rewritten)
        return _closed(result, mode) if is_object else result

    return rewritten(parameters_of(tool), is_top=True)


def _with_known_keywords(schema: Schema, mode: StrictMode) -> Schema:
    known = _STRUCTURE | mode.keywords | ({"format"} if schema.get("format") in _FORMATS else set())
    kept = {key: value for key, value in schema.items() if key in known}
    moved = [
        f"{key}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in schema.items()
        if key not in known and key not in ("additionalProperties", "$schema")
    ]
    if moved:
        kept["description"] = f"{schema.get('description', '')} ({', '.join(moved)})".lstrip()
    return kept


def _closed(schema: Schema, mode: StrictMode) -> Schema:
    """Forbid extra properties in an object's schema, as strict mode demands.

    If the vendor wants every property to be required, an optional one becomes required but
    nullable. A tool reads such a null as a missing argument.
    """
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if mode.requires_all:
        properties = {k: v if k in required else _or_null(v) for k, v in properties.items()}
        required = list(properties)
    return schema | {"properties": properties, "required": required, "additionalProperties": False}


def _or_null(schema: Schema) -> Schema:
    null = {"type": "null"}
    words = {key: schema[key] for key in ("title", "description") if key in schema}
    members = schema.get("anyOf") or [{k: v for k, v in schema.items() if k not in words}]
    return words | {"anyOf": members if null in members else [*members, null]}

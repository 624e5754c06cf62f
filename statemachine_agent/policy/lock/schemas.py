"""Compares two versions of a tool's JSON Schema."""

from __future__ import annotations

from typing import Any

_PROSE = ("description", "title", "examples", "$comment")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA = ("enum", "const", "default")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_ONLY_NARROWING = (*_UPPER, *_LOWER, "type", "enum", "const", "pattern", "multipleOf", "required")


def without_prose(schema: Any) -> Any:
    """The schema without its descriptions. A parameter that is named "title" stays."""
    if isinstance(schema, list):
        return list(map(without_prose, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for word, value in schema.items():
        if word in _BY_NAME and isinstance(value, dict):
            kept[word] = {name: without_prose(each) for name, each in value.items()}
        elif word not in _PROSE:
            kept[word] = value if word in _DATA else without_prose(value)
    return kept


def is_within(new: Any, old: Any) -> bool:
    """Whether the new schema is known to allow no call that the old one did not."""
    if new == old or new is False:
        return True
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return False
    return all(_keeps(word, new, old) for word in new.keys() | old.keys())


def _keeps(word: str, new: dict[str, Any], old: dict[str, Any]) -> bool:
    if word not in new or word not in old:
        return word in new and word in _ONLY_NARROWING
    now, was = new[word], old[word]
    if word in _UPPER or word in _LOWER:
        return bool(now <= was if word in _UPPER else now >= was)
    if word == "enum":
        return all(each in old[word] for each in new[word])
    if word == "required":
        return set(old[word]) & set(new.get("properties", old[word])) <= set(new[word])
    if word == "items":
        return is_within(now, was)
    if word == "properties":
        # In a schema that takes any argument, a parameter that is dropped can have any value.
        may_drop = new.get("additionalProperties") is False or old[word].keys() <= new[word].keys()
        return may_drop and all(
            name in old[word] and is_within(each, old[word][name])
            for name, each in new[word].items()
        )
    return bool(now == was)

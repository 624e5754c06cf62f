"""Reads `Annotated` metadata: plain text, `msgspec.Meta`, pydantic's `Field`, annotated-types."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

# The libraries agree on these attribute names, so none of them has to be imported.
_KEYWORDS = {
    "description": "description",
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
}
_SIZED = {"string": "Length", "array": "Items", "object": "Properties"}


def constraints(metadata: Iterable[Any], schema: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema keywords that `metadata` adds to `schema`."""
    found: dict[str, Any] = {}
    kinds = [member.get("type") for member in schema.get("anyOf", [schema])]
    keywords = list(_KEYWORDS.items())
    for sized in (_SIZED[kind] for kind in _SIZED if kind in kinds):
        keywords += [("min_length", f"min{sized}"), ("max_length", f"max{sized}")]
    for item in metadata:
        if isinstance(item, str):
            found["description"] = item
            continue
        found |= constraints(getattr(item, "metadata", None) or (), schema)
        for attribute, keyword in keywords:
            if isinstance(value := getattr(item, attribute, None), str | int | float):
                found[keyword] = value
    return found


def has_pydantic_checks(metadata: Iterable[Any]) -> bool:
    """Whether `metadata` has a validator or constraint from pydantic or annotated-types.

    A `Field` that only gives a description does not count.
    """
    return any(
        type(item).__module__.startswith(("pydantic", "annotated_types"))
        and getattr(item, "metadata", True)
        for item in metadata
    )

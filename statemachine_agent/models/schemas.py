"""Rewrites a tool's schema into one that every server accepts, and hands on to its model whole.

Calls are still validated against the original schema.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from statemachine_agent.core.values.model import ToolSchema

Schema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_PARTS = ("allOf", *_CHOICES, "items", "prefixItems", "additionalProperties", "not")
_MOST_INLINED = 500
"""The most `$ref`s to inline in one schema. Nested references can multiply its size."""


_kept: dict[int, Schema] = {}
"""The portable schema of each living tool, by the id of its `ToolSchema`."""


def parameters_of(tool: ToolSchema) -> Schema:
    """`portable_schema`, kept for as long as the tool is. Nobody may change what it returns."""
    if (schema := _kept.get(id(tool))) is None:
        schema = _kept[id(tool)] = portable_schema(tool.parameters)
        weakref.finalize(tool, _kept.pop, id(tool), None)
    return schema


def portable_schema(schema: Schema) -> Schema:
    """A plain object at the top, `items` on every array, and no `$ref` that can be written out."""
    definitions = {name: schema[name] for name in _MAPS[2:] if name in schema}
    inliner = _Inliner(schema)
    whole = inliner.inlined({k: v for k, v in schema.items() if k not in definitions}, ("#",))
    whole |= definitions if inliner.has_kept_any else {}
    flat: Schema = _with_items(_flattened(whole))
    return flat


def each_part(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """The schema with `change` applied to each schema directly within it."""
    changed = dict(schema)
    for name, value in schema.items():
        if name in _MAPS and isinstance(value, dict):
            changed[name] = {key: change(each) for key, each in value.items()}
        elif name in _PARTS:
            changed[name] = list(map(change, value)) if isinstance(value, list) else change(value)
    return changed


class _Inliner:
    """Replaces each `$ref` with the schema that it refers to.

    Ollama does not follow a `$ref`, and shows the model an empty schema in its place.
    """

    def __init__(self, root: Schema) -> None:
        self._root, self._left, self.has_kept_any = root, _MOST_INLINED, False

    def inlined(self, schema: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(schema, dict):
            return schema
        if isinstance(reference := schema.get("$ref"), str):
            target = self._target(reference)
            if target is not None and reference not in within and self._left:
                self._left -= 1
                beside = {name: value for name, value in schema.items() if name != "$ref"}
                return self.inlined(target | beside, (*within, reference))
            self.has_kept_any = True
        return each_part(schema, lambda part: self.inlined(part, within))

    def _target(self, reference: str) -> Schema | None:
        found: Any = self._root if reference.startswith("#/") else None
        for step in reference.split("/")[1:]:
            step = unquote(step).replace("~1", "/").replace("~0", "~")
            places = dict(enumerate(found)) if isinstance(found, list) else found
            found = (
                {str(k): v for k, v in places.items()}.get(step)
                if isinstance(places, dict)
                else None
            )
        return found if isinstance(found, dict) else None


def _flattened(schema: Schema) -> Schema:
    """Merge a top-level `anyOf`, `oneOf` or `allOf`, which vendors refuse, into one object.

    The object has the properties of all the members, and each property accepts what any member
    accepts for it.
    """
    offers: dict[str, list[Any]] = {}
    required = list(schema.get("required", ()))
    for combiner in ("allOf", *_CHOICES):
        members = [_flattened(each) for each in schema.get(combiner, ()) if isinstance(each, dict)]
        for member in members:
            for name, each in member["properties"].items():
                offers.setdefault(name, []).append(each)
            needs = member.get("required", ())
            in_all = (n for n in needs if all(n in other.get("required", ()) for other in members))
            required += needs if combiner == "allOf" else in_all
    properties = {name: _any_of(each) for name, each in offers.items()}
    for name, own in schema.get("properties", {}).items():
        offered = properties.get(name)
        properties[name] = (
            offered | own if isinstance(offered, dict) and isinstance(own, dict) else own
        )
    dropped = ("allOf", *_CHOICES, "enum", "not", "discriminator")
    flat = {name: value for name, value in schema.items() if name not in dropped}
    flat |= {"type": "object", "properties": properties}
    return flat | {"required": list(dict.fromkeys(required))} if required else flat


def _any_of(schemas: list[Any]) -> Any:
    distinct = [each for place, each in enumerate(schemas) if each not in schemas[:place]]
    if len(distinct) == 1:
        return distinct[0]
    if not all(isinstance(each, dict) and each.keys() & {"const", "enum"} for each in distinct):
        return {"anyOf": distinct}
    values = [value for each in distinct for value in each.get("enum") or [each.get("const")]]
    merged: Schema = {"type": "string"} if all(isinstance(v, str) for v in values) else {}
    if said := " ".join(dict.fromkeys(filter(None, (d.get("description") for d in distinct)))):
        merged["description"] = said
    return merged | {"enum": [v for place, v in enumerate(values) if v not in values[:place]]}


def _with_items(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    schema, kind = each_part(schema, _with_items), schema.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    if is_array and not (isinstance(items := schema.get("items"), dict) and items):
        members = items if isinstance(items, list) else schema.get("prefixItems")
        is_closed = members and (items is False or "maxItems" in schema or members is items)
        return schema | {"items": _any_of(members) if members and is_closed else {}}
    return schema

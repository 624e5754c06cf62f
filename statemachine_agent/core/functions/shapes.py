"""Turns an annotation into a JSON Schema, and valid JSON into a value of the annotated type.

msgspec handles simple types, and pydantic handles its own classes. Containers, unions and record
classes are handled here, because msgspec refuses common unions, such as two dataclasses or
`str | Path`.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import functools
import importlib
import inspect
import os
import pathlib
import types
import typing
from collections import abc
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import attrs
import jsonschema_rs
import msgspec

Schema = dict[str, Any]

_CONTAINERS: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    **{kind: kind for kind in (frozenset, tuple, collections.deque)},
}
_MAPPINGS: dict[Any, type] = {
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    collections.OrderedDict: collections.OrderedDict,
}


@attrs.frozen
class Shape:
    """A type's JSON Schema, and the function that builds a value from JSON that fits it."""

    schema: Schema
    build: Callable[[Any], Any]


@attrs.frozen
class Member:
    """A parameter of a function, or a field of a class."""

    name: str
    shape: Shape
    required: bool


def object_shape(
    fields: list[Member], make: Callable[..., Any], rest: Shape | None = None
) -> Shape:
    """The shape of an object with these fields, which are passed to `make` by keyword.

    Other keys are allowed only if `rest` gives their shape.
    """
    builders = {field.name: field.shape.build for field in fields}
    other = rest.build if rest else copy.deepcopy
    schema = {
        "type": "object",
        "properties": {field.name: field.shape.schema for field in fields},
        "required": [field.name for field in fields if field.required],
        "additionalProperties": (rest.schema or True) if rest else False,
    }

    def build(given: dict[str, Any]) -> Any:
        built = {}
        for name, value in given.items():
            try:
                built[name] = builders.get(name, other)(value)
            except (ValueError, msgspec.ValidationError) as error:
                raise ValueError(f"{name}: {error}") from error
        return make(**built)

    return Shape(schema, build)


class Shapes:
    """Describes the types of one tool. `names` resolves postponed annotations of local classes.

    With `is_partial`, a class such as a dataclass needs only the fields that its user reads.
    """

    def __init__(self, names: Mapping[str, Any], is_partial: bool = False) -> None:
        self._is_partial = is_partial
        self.definitions: dict[str, Schema] = {}
        self._names = names
        # The shapes that the type variables of the current generic type stand for.
        self._variables: dict[Any, Shape] = {}
        # The types that are being described, each with the name that it would have in `$defs`.
        self._in_progress: dict[Any, str] = {}
        # The types that contain themselves. The shape is None until its description is complete.
        self._recursive: dict[Any, Shape | None] = {}

    def of(self, kind: Any) -> Shape:
        """The shape of the type `kind`. Raises `TypeError` if JSON cannot express it."""
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if kind is Any or kind is object:
            return Shape({}, copy.deepcopy)
        if isinstance(kind, typing.TypeVar):
            return self._variables.get(kind) or self.of(kind.__bound__ or Any)
        if isinstance(kind, typing.NewType):
            return self.of(kind.__supertype__)
        if type(origin).__name__ == "TypeAliasType":
            return self._named(kind, lambda: self.of(origin.__value__))
        if isinstance(kind, dataclasses.InitVar):
            return self.of(kind.type)
        if origin in (typing.Required, typing.NotRequired, typing.Final):
            return self.of(arguments[0])
        if origin is Annotated:
            return self._annotated(kind, *arguments)
        if origin in (typing.Union, types.UnionType):
            return self._union([self.of(member) for member in arguments])
        if origin is Literal:
            return _choice(arguments)
        if origin is tuple and arguments and arguments[-1] is not ...:
            return self._fixed_tuple([self.of(member) for member in arguments])
        if origin in _CONTAINERS:
            item, make = self.of(arguments[0] if arguments else Any), _CONTAINERS[origin]
            schema = {"type": "array", "items": item.schema}
            return Shape(schema, lambda items: make(map(item.build, items)))
        if origin in _MAPPINGS:
            return self._mapping(_MAPPINGS[origin], *(arguments or (str, Any)))
        if isinstance(origin, type):
            return self._class(origin, kind)
        return self._leaf(kind)

    def _annotated(self, whole: Any, kind: Any, *metadata: Any) -> Shape:
        """The shape of `whole`, which is `Annotated[kind, *metadata]`."""
        shape = self.of(kind)
        keywords = _constraints(metadata, shape.schema)
        if _has_pydantic_checks(metadata):
            # A schema cannot express validators, or bounds on dates and decimals, so pydantic
            # builds the value.
            return Shape(shape.schema | keywords, _from_json(_adapter(whole)))
        if any(isinstance(each, msgspec.Meta) and each.tz is not None for each in metadata):
            return Shape(shape.schema | keywords, self._leaf(whole).build)
        if kind is decimal.Decimal and keywords.keys() - {"description"}:
            raise TypeError("msgspec cannot constrain a Decimal, though pydantic's Field can")
        return Shape(shape.schema | keywords, shape.build)

    def _class(self, kind: Any, whole: Any) -> Shape:
        """The shape of the class `kind`. `whole` is the same with any type arguments."""
        if kind is os.PathLike:
            kind = pathlib.Path
        if issubclass(kind, enum.Enum):
            return _choice(tuple(kind))
        if issubclass(kind, pathlib.PurePath):
            return Shape({"type": "string"}, kind)
        if hasattr(kind, "__pydantic_validator__") or hasattr(kind, "__get_pydantic_core_schema__"):
            adapter = _adapter(whole)
            # A tool's result has the names of the fields, and not their aliases.
            if self._is_partial:
                return Shape(
                    {},
                    lambda value: adapter.validate_json(msgspec.json.encode(value), by_name=True),
                )
            return Shape(self._hoist(adapter.json_schema()), _from_json(adapter))
        if (fields := _fields_of(kind)) is not None:
            return self._named(whole, lambda: self._record(kind, fields))
        return self._leaf(kind)

    def _leaf(self, kind: Any) -> Shape:
        """The shape of a type that is left to msgspec."""
        try:
            schema = self._hoist(msgspec.json.schema(kind))
        except TypeError:
            raise TypeError(f"{getattr(kind, '__name__', kind)} has no JSON form") from None
        if kind is datetime.datetime:
            schema["format"] = "date-time"
        if kind is datetime.time:
            schema["description"] = "HH:MM:SS"
        # The schema has already checked these. Calling the type turns 1.0 into 1 for an `int`.
        if kind in (str, bool, int, float):
            return Shape(schema, kind)
        return Shape(schema, lambda value: msgspec.convert(value, kind, strict=False))

    def _record(self, kind: type, fields: list[tuple[str, str, bool]]) -> Shape:
        """The shape of a dataclass, attrs class, `TypedDict` or named tuple."""
        hints = typing.get_type_hints(kind, None, self._names or None, include_extras=True)
        described = []
        for attribute, name, required in fields:
            hint = hints.get(attribute, Any)
            # With postponed annotations, `__required_keys__` misses `Required` and `NotRequired`.
            marks = {typing.Required: True, typing.NotRequired: False}
            described.append(Member(name, self.of(hint), marks.get(get_origin(hint), required)))
        if not self._is_partial:
            return object_shape(described, kind)
        names = [each.name for each in described]

        def make(**given: Any) -> Any:
            return kind(**{name: given[name] for name in names if name in given})

        shape = object_shape(described, make, self.of(Any))
        # A tool that returns a named tuple sends it as an array.
        return self._union([shape, self._leaf(kind)]) if issubclass(kind, tuple) else shape

    def _named(self, kind: Any, describe: Callable[[], Shape]) -> Shape:
        """The shape of a record class or a type alias, either of which may contain itself.

        The schema is written inline, which small models read better. Only where a type contains
        itself is there a `$ref` to its entry in `definitions`.
        """
        origin, outer = get_origin(kind) or kind, self._variables
        own = getattr(origin, "__parameters__", ())
        # Inside a generic `Tree[int]`, both `Tree[T]` and a bare `Tree` refer to that same type.
        key = origin if get_args(kind) == own else kind
        key = next((each for each in self._in_progress if get_origin(each) is key), key)
        if key in self._in_progress:
            self._recursive.setdefault(key, None)
            return Shape(
                {"$ref": f"#/$defs/{self._in_progress[key]}"},
                lambda value: self._recursive[key].build(value),  # type: ignore[union-attr]
            )
        self._variables = dict(zip(own, map(self.of, get_args(kind)), strict=False))
        name = self._in_progress[key] = self._free_name(origin.__name__)
        shape = describe()
        del self._in_progress[key]
        self._variables = outer
        if key in self._recursive:
            self._recursive[key], self.definitions[name] = shape, shape.schema
        return shape

    def _free_name(self, name: str) -> str:
        """`name`, with underscores added until no other definition has it."""
        while name in self.definitions or name in self._in_progress.values():
            name += "_"
        return name

    def _hoist(self, schema: Schema) -> Schema:
        """Move the `$defs` of a msgspec or pydantic schema into the tool's `definitions`.

        References are looked up at the root of the tool's schema, not in the nested one.
        """
        names = {name: self._free_name(name) for name in schema.get("$defs", ())}
        text = msgspec.json.encode(schema).decode()
        for old, new in names.items():
            text = text.replace(f'"#/$defs/{old}"', f'"#/$defs/{new}"')
        schema = msgspec.json.decode(text, type=Schema)
        self.definitions |= {names[name]: each for name, each in schema.pop("$defs", {}).items()}
        return schema

    def _union(self, members: list[Shape]) -> Shape:
        """A union's shape. It builds a value as the first member that accepts the JSON."""

        @functools.cache
        def validator(index: int) -> jsonschema_rs.Validator:
            schema = members[index].schema | {"$defs": self.definitions}
            return jsonschema_rs.validator_for(schema, offline=True)

        def build(value: Any) -> Any:
            failure: Exception = ValueError("it fits no member of the union")
            for index, member in enumerate(members):
                if validator(index).is_valid(value):
                    try:
                        return member.build(value)
                    except (ValueError, TypeError, msgspec.ValidationError) as error:
                        failure = error
            raise failure

        return Shape({"anyOf": [member.schema for member in members]}, build)

    def _fixed_tuple(self, members: list[Shape]) -> Shape:
        schemas = [member.schema for member in members]
        size = {"minItems": len(members), "maxItems": len(members)}
        # `items` adds nothing to the meaning, but vendors refuse an array without it.
        schema = {"type": "array", "prefixItems": schemas, "items": {}, **size}
        return Shape(schema, lambda v: tuple(m.build(x) for m, x in zip(members, v, strict=True)))

    def _mapping(self, make: type, key: Any, value: Any) -> Shape:
        item = self.of(value)
        # This raises `TypeError` if the key's type has no JSON form.
        self.of(key)

        def build_key(text: str) -> Any:
            return msgspec.convert(text, key, strict=False, dec_hook=lambda kind, raw: kind(raw))

        schema = {"type": "object", "additionalProperties": item.schema or True}
        return Shape(schema, lambda o: make((build_key(k), item.build(v)) for k, v in o.items()))


def _adapter(kind: Any) -> Any:
    """A pydantic `TypeAdapter` for the type. Raises `TypeError` if one cannot be made."""
    try:
        return importlib.import_module("pydantic").TypeAdapter(kind)
    except Exception as error:
        raise TypeError(f"pydantic cannot check it ({str(error).partition('.')[0]})") from None


def _from_json(adapter: Any) -> Callable[[Any], Any]:
    """A builder that validates in pydantic's JSON mode, where even a strict date may be text."""
    return lambda value: adapter.validate_json(msgspec.json.encode(value))


def _choice(options: tuple[Any, ...]) -> Shape:
    """The shape of a `Literal` or an enum with these options."""
    values = [msgspec.to_builtins(option) for option in options]
    kinds = {type(value) for value in values}
    name = {str: "string", int: "integer"}.get(kinds.pop()) if len(kinds) == 1 else None
    schema: Schema = {"type": name, "enum": values} if name else {"enum": values}
    # Python holds that True == 1, and JSON does not.
    keys = [(isinstance(value, bool), value) for value in values]
    return Shape(schema, lambda value: options[keys.index((isinstance(value, bool), value))])


def _fields_of(kind: Any) -> list[tuple[str, str, bool]] | None:
    """Each field of a record class as `(attribute, argument name, required)`; else `None`."""
    if dataclasses.is_dataclass(kind):
        missing, accepted = dataclasses.MISSING, inspect.signature(cast(type, kind)).parameters
        return [
            (f.name, f.name, f.default is missing and f.default_factory is missing)
            for f in kind.__dataclass_fields__.values()
            if f.name in accepted
        ]
    if attrs.has(kind):
        return [(f.name, f.alias, f.default is attrs.NOTHING) for f in attrs.fields(kind) if f.init]
    if hasattr(kind, "__required_keys__"):
        return [(name, name, name in kind.__required_keys__) for name in kind.__annotations__]
    if hasattr(kind, "_field_defaults"):
        return [(name, name, name not in kind._field_defaults) for name in kind._fields]
    return None


# msgspec, pydantic and annotated-types agree on these names, so none of them has to be imported.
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


def _constraints(metadata: Iterable[Any], schema: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema keywords that `Annotated` metadata adds to `schema`."""
    found: dict[str, Any] = {}
    kinds = [member.get("type") for member in schema.get("anyOf", [schema])]
    keywords = list(_KEYWORDS.items())
    for sized in (_SIZED[kind] for kind in _SIZED if kind in kinds):
        keywords += [("min_length", f"min{sized}"), ("max_length", f"max{sized}")]
    for item in metadata:
        if isinstance(item, str):
            found["description"] = item
            continue
        found |= _constraints(getattr(item, "metadata", None) or (), schema)
        for attribute, keyword in keywords:
            if isinstance(value := getattr(item, attribute, None), str | int | float):
                found[keyword] = value
    return found


def _has_pydantic_checks(metadata: Iterable[Any]) -> bool:
    """Whether `metadata` has a validator or constraint from pydantic or annotated-types.

    A `Field` that only gives a description does not count.
    """
    return any(
        type(item).__module__.startswith(("pydantic", "annotated_types"))
        and getattr(item, "metadata", True)
        for item in metadata
    )

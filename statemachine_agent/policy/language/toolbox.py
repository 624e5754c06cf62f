"""The tools that a policy may name: an agent's own, and those of its sub-agents."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, get_type_hints, is_typeddict

import attrs

from statemachine_agent import Tool, ToolCall, ToolError
from statemachine_agent.core.functions.signature import Signature
from statemachine_agent.core.settings import choices

from .conditions import DONE, EVERY_TOOL, given_name
from .values import as_json_value

ANY_FIELD = "*"
IN_DOUBT = object()
"""Takes the place of an argument, if two tools of one name would get different values for it."""


class Toolbox:
    """Finds tools by name or by function. With no `tools`, as in an audit, any name is accepted."""

    def __init__(self, tools: Iterable[Tool[..., Any]] | None) -> None:
        self._accepts_any_name = tools is None
        self.by_name: dict[str, list[Tool[..., Any]]] = {}
        """A list for each name, since sub-agents may have different tools of one name."""
        self._defaults: dict[str, dict[str, Any]] = {}
        self._named: dict[str, set[str]] = {}
        """The arguments that rules can see. A tool may accept others, and ignore them."""
        self._newest: tuple[object, dict[str, Any]] = None, {}
        for each in tools or ():
            self._add(each)

    def _add(self, tool: Tool[..., Any]) -> None:
        if tool.name == DONE and not tool.control:
            raise ValueError(
                f"in a policy, {DONE!r} stands for an answer; rename the tool of that name"
            )
        self.by_name.setdefault(tool.name, []).append(tool)
        self._named.setdefault(tool.name, set()).update(parameters(tool))
        own = {k: v["default"] for k, v in parameters(tool).items() if "default" in v}
        others = self._defaults.get(tool.name, own)
        self._defaults[tool.name] = {
            name: value if own.get(name) == others.get(name) else IN_DOUBT
            for name, value in (own | others).items()
        }

    def names(self, refs: Iterable[Any]) -> tuple[str, ...]:
        """The names that these tools go by. Raises `ValueError` for one that is not here."""
        return tuple(dict.fromkeys(name for ref in refs for name in self._names(ref)))

    def _names(self, ref: Any) -> list[str]:
        if ref is EVERY_TOOL:
            if self._accepts_any_name:
                raise ValueError("only an agent knows what EVERY_TOOL is here; pass the agent")
            return [name for name in self.by_name if name != DONE]
        function, name = getattr(ref, "function", ref), given_name(ref)
        every = [tool for tools in self.by_name.values() for tool in tools]
        if isinstance(ref, Tool) and name in self.by_name:
            return [name]  # One function may be several tools, and this says which is meant.
        if found := [tool.name for tool in every if tool.function == function]:
            return found
        if self._accepts_any_name and callable(ref):
            with suppress(TypeError, ValueError):  # It is read only for its defaults.
                self._add(ref if isinstance(ref, Tool) else Tool(ref))
        if not self._accepts_any_name and name not in self.by_name:
            raise ValueError(f"no tool is named {name!r}; {choices(name, self.by_name)}")
        return [name]

    def tool_names(self, refs: Iterable[Any]) -> tuple[str, ...]:
        """Like `names`, where "done" makes no sense: for `after=`, `until=` and `on=`."""
        if DONE in (refs := list(refs)) or DONE in (names := self.names(refs)):
            raise ValueError(f"{DONE!r} stands for an answer, which changes no fact and no phase")
        return names

    def has_function(self, function: object) -> bool:
        every = (tool for tools in self.by_name.values() for tool in tools)
        return isinstance(function, Tool) or any(each.function == function for each in every)

    def returns_text(self, name: str) -> bool:
        """Whether the tool's annotation says that it returns a string."""
        functions = (each.function for each in self.by_name.get(name, ()))
        return any(
            getattr(f, "__annotations__", {}).get("return") in (str, "str") for f in functions
        )

    def result_fields(self, name: str) -> dict[str, Any] | None:
        """The fields of the tool's result with their types, if its return type is a record."""
        with suppress(TypeError, ValueError, NameError):
            (tool,) = self.by_name.get(name, [])
            kind = Signature(tool.function).return_type()
            if is_dataclass(kind) or is_typeddict(kind) or attrs.has(kind):
                return get_type_hints(kind)
            # A model of pydantic or msgspec may rename its fields in JSON, or add to them.
            return get_type_hints(kind) | {ANY_FIELD: Any}
        return None

    def kinds(self, name: str, argument: str) -> set[str]:
        """The JSON types that schemas give the argument. It is empty if one leaves that open."""
        schemas = (parameters(tool).get(argument, {}) for tool in self.by_name.get(name, ()))
        kinds = [each.get("type") for schema in schemas for each in schema.get("anyOf", [schema])]
        return set(kinds) if all(isinstance(each, str) for each in kinds) else set()

    def field_names(self, name: str) -> Container[str] | None:
        """The names of all the fields in the tool's schema; or None, if it is unknown."""
        if name not in self.by_name:
            return None
        return {key for each in self.by_name[name] for key in _field_names(each.schema.parameters)}

    def has_argument(self, name: str, argument: str) -> bool:
        """Whether each tool of this name can have it. One that names none may take any."""
        return all(
            argument in parameters(tool) or (takes_any(tool) and not parameters(tool))
            for tool in self.by_name.get(name, ())
        )

    def require_argument(self, name: str, argument: str, needed_by: str) -> None:
        """Let rules see an argument of a tool. Raises `ValueError` if the tool cannot have it."""
        if not self.has_argument(name, argument):
            known = min((parameters(t) for t in self.by_name[name]), key=lambda p: argument in p)
            problem = f"{name} has no argument {argument!r}, which {needed_by}"
            raise ValueError(f"{problem}; {choices(argument, known)}")
        if name in self._named:
            self._named[name].add(argument)

    def takes_lists(self, name: str, argument: str) -> set[bool]:
        """For each tool of this name whose schema gives the argument a type: is that a list?"""
        return {kind == "array" for kind in self.kinds(name, argument) - {"null"}}

    def formats(self, name: str, argument: str) -> list[str]:
        """The formats, such as "uuid", that schemas give the argument or its items."""
        schemas = (parameters(tool).get(argument, {}) for tool in self.by_name.get(name, ()))
        return [each for schema in schemas for each in _formats(schema)]

    def arguments(self, call: ToolCall) -> dict[str, Any]:
        """The arguments that the tool gets, as JSON values and with its defaults.

        Those that its schema does not name are left out, since the model can add any of those.
        """
        given = call.arguments if isinstance(call.arguments, dict) else {}
        if call.name not in self.by_name:
            return given
        # A call is asked about several times, and converting its arguments is the costly part.
        if any(isinstance(each, dict | list) for each in given.values()):
            return self._converted(call, given)  # A user's function might change these in place.
        if (newest := self._newest)[0] != (written := (call.name, repr(given))):
            newest = self._newest = written, self._converted(call, given)
        return newest[1]

    def _converted(self, call: ToolCall, given: dict[str, Any]) -> dict[str, Any]:
        first, *others = _as_received(self.by_name[call.name], given) or [given]
        named, arguments = self._named[call.name], dict(self._defaults[call.name])
        for name in named.intersection(first):
            agree = all(other.get(name) == first[name] for other in others)
            arguments[name] = first[name] if agree else IN_DOUBT
        return arguments

    def is_left_at_default(self, call: ToolCall, argument: str) -> bool:
        if not isinstance(given := call.arguments, dict) or argument not in given:
            return isinstance(given, dict)
        default = self._defaults.get(call.name, {}).get(argument, IN_DOUBT)
        return type(default) is type(given[argument]) and default == given[argument]


def _as_received(tools: list[Tool[..., Any]], given: dict[str, Any]) -> list[dict[str, Any]]:
    """The arguments as each of the tools that accept them would convert them."""
    received = []
    for tool in tools:
        with suppress(ToolError, TypeError, ValueError, RecursionError):
            received.append({k: as_json_value(v) for k, v in tool.validate(given).items()})
    return received


def _formats(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from [schema["format"]] if "format" in schema else ()
        for part in (*schema.get("anyOf", ()), schema.get("items")):
            yield from _formats(part)


def _field_names(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from named if isinstance(named := schema.get("properties"), dict) else ()
    for part in (
        schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    ):
        yield from _field_names(part)


def parameters(tool: Tool[..., Any]) -> dict[str, dict[str, Any]]:
    """The schema of each named parameter."""
    properties = tool.schema.parameters.get("properties", {})
    return {name: each if isinstance(each, dict) else {} for name, each in properties.items()}


def takes_any(tool: Tool[..., Any]) -> bool:
    """Whether it also takes arguments that its schema does not name."""
    return tool.schema.parameters.get("additionalProperties", True) is not False

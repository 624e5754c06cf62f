"""Reads a function's name, docstring and parameters."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import msgspec

from .context import Context
from .shapes import Member, Schema, Shape, Shapes, object_shape

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_HEADINGS = "Args|Arguments|Params|Parameters|Keyword Args|Keyword Arguments|Other Parameters"
_IS_FRAME = re.compile(rf"(?:{_HEADINGS}):?$|-+$|[:@]type ")
_INDENTED = r"(?:\n*[ \t]+\S.*\n)*"
_PARAMETER_LISTS = re.compile(
    rf"^(?:{_HEADINGS}):[ \t]*\n(?=\n*[ \t]){_INDENTED}"  # In Google's style.
    rf"|^(?:{_HEADINGS})\n-+\n(?:(?!.+\n-+\n).+\n{_INDENTED}(?:\n(?=\w+ :))?)*"  # In NumPy's.
    rf"|^[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n{_INDENTED}",  # In Sphinx's.
    re.MULTILINE,
)


class Signature:
    """A callable's name, description and parameters, as a tool needs them.

    An argument that a `functools.partial` has bound by keyword is not a parameter. `context` is the
    name of the parameter that takes the `Context`, if there is one.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        inner: Any = function
        bound: set[str] = set()
        while isinstance(inner, functools.partial):
            bound |= inner.keywords.keys()
            inner = inner.func
        self.name: str = getattr(function, "__name__", None) or getattr(
            inner, "__name__", type(inner).__name__
        )
        self._source = inspect.unwrap(inner if hasattr(inner, "__name__") else inner.__call__)
        self._doc = inspect.getdoc(inner) or ""
        if not hasattr(inner, "__name__") and inspect.isfunction(type(inner).__call__):
            self._doc = inner.__call__.__doc__ or self._doc
        self._names = _local_names(self._source)
        written = inspect.signature(function)
        every, self._returns = written.parameters.values(), written.return_annotation
        self._parameters = [each for each in every if each.name not in bound]
        self.every_name = {each.name for each in every} | bound
        self._by_position = [each for each in every if each.kind is Parameter.POSITIONAL_ONLY]
        self.context = next((p.name for p in self._parameters if self._is_context(p)), None)

    @functools.cached_property
    def _docstring(self) -> Any:
        import docstring_parser  # Only tools need it, and it is slow to import.

        return docstring_parser.parse(self._doc)

    @property
    def description(self) -> str:
        """The docstring. Its list of parameters is left out if the schema has all that it says."""
        described = [each for each in self._docstring.params if each.arg_name in self.every_name]
        names = {each.arg_name for each in described}
        said = " ".join(each.description or "" for each in described).split()

        def only_if_needed(found: re.Match[str]) -> str:
            lines = (re.findall(r"\S+", each) for each in found[0].splitlines())
            is_kept = (
                words[-1] in said
                or words[0].rstrip(":") in names
                or _IS_FRAME.match(" ".join(words))
                for words in lines
                if words
            )
            return "" if all(is_kept) else found[0]

        text = _PARAMETER_LISTS.sub(only_if_needed, f"{self._doc}\n")
        return re.sub(r"\n{3,}", "\n\n", text).strip()

    def shape(self) -> Shape:
        """The schema of the arguments, and how to build them.

        Raises a `TypeError` that says how to mend a parameter which cannot be described.
        """
        shapes = Shapes(self._names)
        fields, rest = [], None
        for parameter in self._parameters:
            if parameter.name == self.context:
                continue
            shape = self._shape_of(parameter, shapes)
            if parameter.kind is Parameter.VAR_KEYWORD:
                rest = shape
            else:
                fields.append(Member(parameter.name, shape, parameter.default is Parameter.empty))
        whole = object_shape(fields, dict, rest)
        definitions = {"$defs": shapes.definitions} if shapes.definitions else {}
        return Shape(whole.schema | definitions, whole.build)

    def named_parameters(self) -> Iterator[tuple[Parameter, Shape]]:
        """Each parameter but the context, with a whole schema of its own, for a policy to fill.

        One without an annotation takes any value. A dataclass needs only the fields that it reads.
        """
        for parameter in self._parameters:
            if parameter.name == self.context or parameter.kind in _VARIADIC:
                continue
            if parameter.annotation is Parameter.empty:
                parameter = parameter.replace(annotation=Any)
            shapes = Shapes(self._names, is_partial=True)
            shape = self._shape_of(parameter, shapes)
            yield parameter, Shape(shape.schema | {"$defs": shapes.definitions}, shape.build)

    def return_type(self) -> Any:
        """The evaluated return annotation, or `Any` if there is none or it cannot be evaluated."""
        with suppress(NameError, TypeError):
            return Any if self._returns is Parameter.empty else self._resolve(self._returns)
        return Any

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Split arguments that are given by name into a call's positional and keyword ones."""
        if not self._by_position:
            return [], arguments
        keywords = dict(arguments)
        return [keywords.pop(each.name, each.default) for each in self._by_position], keywords

    def _shape_of(self, parameter: Parameter, shapes: Shapes) -> Shape:
        who = f"parameter {parameter.name!r}"
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise TypeError(f"{who} takes any number of values; use a list, or pass schema=")
        if parameter.annotation is Parameter.empty:
            raise TypeError(f"{who} has no type annotation; add one, or pass schema=")
        if type(parameter.default).__name__ == "FieldInfo":
            raise TypeError(f"{who} has Field(...) as its default; write Annotated[T, Field(...)]")
        try:
            kind = self._resolve(parameter.annotation)
            shape = shapes.of(kind)
            if parameter.default is None and "type" in shape.schema:  # As in `most: int = None`.
                shape = shapes.of(typing.Optional[kind])  # noqa: UP045
        except NameError as error:
            raise TypeError(f"{who}: {error}; import it at run time, or pass schema=") from None
        except TypeError as error:
            raise TypeError(f"{who}: {error}; use another type, or pass schema=") from None
        notes: Schema = {}
        for entry in self._docstring.params:
            if entry.arg_name == parameter.name and entry.description:
                notes["description"] = entry.description
        if parameter.default is not Parameter.empty:
            with suppress(TypeError):
                notes["default"] = msgspec.json.decode(msgspec.json.encode(parameter.default))
        return Shape(shape.schema | notes, shape.build)

    def _resolve(self, annotation: Any) -> Any:
        """Evaluate one annotation.

        Each is evaluated separately, so that a name which is imported only for the type checker
        does not break the other parameters.
        """
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        module = sys.modules.get(getattr(self._source, "__module__", ""))
        names = getattr(self._source, "__globals__", vars(module) if module else {})
        return typing.get_type_hints(holder, names, self._names, include_extras=True)["it"]

    def _is_context(self, parameter: Parameter) -> bool:
        try:
            kind = self._resolve(parameter.annotation)
        except (NameError, TypeError):
            return str(parameter.annotation).startswith("Context[")
        wrapped = get_origin(kind) in (Annotated, typing.Union, types.UnionType)
        return any((get_origin(k) or k) is Context for k in (get_args(kind) if wrapped else [kind]))


def _local_names(function: Any) -> Mapping[str, Any]:
    """The names that a nested function's postponed annotations may refer to.

    They are read from the frames of its enclosing functions, if those are still running.
    """
    scopes = getattr(function, "__qualname__", "")
    if "<locals>" not in scopes:
        return {}
    names: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if scopes.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            names = {**frame.f_locals, **names}
    return {**vars(sys.modules.get(function.__module__, typing)), **names} if names else {}

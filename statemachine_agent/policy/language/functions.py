"""Calls the user's functions in a policy, with their parameters filled by name and converted."""

from __future__ import annotations

import copy
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from inspect import Parameter, isawaitable, iscoroutine, iscoroutinefunction, signature
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import jsonschema_rs

from statemachine_agent import Context
from statemachine_agent.core.functions.shapes import Shape
from statemachine_agent.core.functions.signature import Signature

Wait = Callable[[Awaitable[Any]], Any]
"""Gives the result of an async function to sync code."""
NOT_CALLED = object()
_log = logging.getLogger("statemachine_agent")
_MISFIT = "The function %s of a rule gives no verdict, as it cannot take the argument %r: %s"


class _Converter:
    """Turns an argument or a result into the type of one parameter."""

    def __init__(self, parameter: Parameter, shape: Shape, is_from_text: bool = False) -> None:
        self._is_from_text = is_from_text
        """Whether the tool returns a string, so that the result 12345 is no number."""
        self.is_required = parameter.default is Parameter.empty
        self._build, self._is_text = shape.build, shape.schema.get("type") == "string"
        self._is_decimal = '"format": "decimal"' in json.dumps(shape.schema, default=str)
        self._fits = jsonschema_rs.validator_for(shape.schema, offline=True).is_valid

    def from_value(self, value: Any) -> Any:
        if self._is_decimal and type(value) in (int, float) and not self._fits(value):
            value = str(value)  # JSON writes a `Decimal` as text.
        if not self._fits(value):
            raise ValueError("the value is not of the parameter's type")
        return self._build(value)

    def _from_results(self, texts: Mapping[str, str]) -> Any:
        """The results of a fact for several keys, as one dict."""
        values = {key: decoded(text) for key, text in texts.items()}
        if self._is_from_text:
            values = {k: v if isinstance(v, dict | list) else texts[k] for k, v in values.items()}
        return self.from_value(values if self._fits(values) else dict(texts))

    def from_result(self, text: str | Mapping[str, str]) -> Any:
        """A tool's result is text, which is JSON unless the tool returned a string."""
        if not isinstance(text, str):
            return self._from_results(text)
        value = text if self._is_text else decoded(text)
        if self._is_from_text and not isinstance(value, dict | list) and self._fits(text):
            value = text
        return self.from_value(value if self._fits(value) else text)


def decoded(text: str) -> Any:
    """The value that `text` is the JSON of; or else `text` itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _may_be_text(kind: Any) -> bool:
    """Whether a type is `str` or a kind of it, or an alias or a union that has one."""
    origin, members = get_origin(kind), get_args(kind)
    if origin is Literal:
        return any(isinstance(each, str) for each in members)
    if origin is Annotated:
        return _may_be_text(members[0])
    if origin in (Union, UnionType):
        return any(map(_may_be_text, members))
    # A `NewType` has a `__supertype__`, and an alias from a `type` statement has a `__value__`.
    if aliased := getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None):
        return _may_be_text(aliased)
    return isinstance(kind, type) and issubclass(kind, str)


class Predicate:
    """A function of a rule. Raises `TypeError` if its signature does not fit one.

    It is a condition, unless it `writes` a question.
    """

    def __init__(
        self, function: Callable[..., object], text_facts: Iterable[str], writes: bool = False
    ) -> None:
        self._function, self._signature = function, Signature(function)
        if not writes and _may_be_text(self._signature.return_type()):
            # A `Guard`'s check refuses by returning text. Here that text would allow the call.
            raise TypeError(
                "a condition returns a bool, and text would count as true; return False to refuse, "
                "and give the reason in the docstring"
            )
        every = signature(function).parameters.values()
        self._takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in every)
        self.takes_context = self._signature.context is not None
        self.takes_more = self._takes_any or self.takes_context
        """Whether it takes the context, or all the arguments."""
        self.parameters = {
            parameter.name: _Converter(parameter, shape, parameter.name in {*text_facts, "answer"})
            for parameter, shape in self._signature.named_parameters()
        }

    def holds(self, results: Mapping[str, str | None], arguments: Mapping[str, Any]) -> bool | None:
        """The verdict of a fact's `where`, if it gives one."""
        verdict = self.call(results, arguments)
        return None if verdict is NOT_CALLED else bool(verdict)

    def call(
        self,
        results: Mapping[str, str | Mapping[str, str] | None],
        arguments: Mapping[str, Any],
        *,
        unnamed: Mapping[str, Any] | None = None,
        context: Callable[[], Context[Any]] | None = None,
        wait: Wait | None = None,
    ) -> object:
        """Call the function. If a value is missing or does not fit its type, give `NOT_CALLED`.

        `results` are the texts of tools' results, by parameter. `unnamed` are the arguments that
        the tool's schema does not name, which only `**kwargs` gets. What it raises is raised here.
        """
        given: dict[str, Any] = {}
        if self._takes_any:
            every = {**(unnamed or {}), **arguments}
            taken = self._signature.every_name
            given = {k: copy.deepcopy(v) for k, v in every.items() if k not in taken}
        try:
            for name, converter in self.parameters.items():
                if name in results:
                    if (text := results[name]) is None:
                        return NOT_CALLED
                    given[name] = converter.from_result(text)
                elif name in arguments:
                    given[name] = converter.from_value(arguments[name])
                elif converter.is_required:
                    return NOT_CALLED
        except Exception as error:  # The user's own classes and validators run here.
            if name not in results:
                _log.warning(_MISFIT, self._signature.name, name, error)
            return NOT_CALLED
        if self._signature.context and context:
            given[self._signature.context] = context()
        args, kwargs = self._signature.split(given)
        verdict = self._function(*args, **kwargs)
        return wait(verdict) if wait and isawaitable(verdict) else verdict


class ResultCheck:
    """A fact's `when`. Raises `TypeError` unless it is a sync function of one value."""

    def __init__(self, function: Callable[[Any], object], is_from_text: bool) -> None:
        if iscoroutinefunction(function):
            raise TypeError("when= must be a plain function, and not an async one")
        self.parameter = ""
        """The name of the parameter that gets the result."""
        try:
            named = list(Signature(function).named_parameters())
        except ValueError:  # Some built-in functions, such as `bool`, have no signature.
            self._function, self._convert = function, str if is_from_text else decoded
            return
        every = [_Converter(*each, is_from_text) for each in named]
        if not every or any(each.is_required for each in every[1:]):
            raise TypeError("when= takes a function of one value, which is the result")
        self._function, self._convert = function, every[0].from_result
        self.parameter = named[0][0].name

    def __call__(self, text: str) -> bool | None:
        """Whether the result passes; or None, if it does not fit. What it raises is raised here."""
        try:
            value = self._convert(text)
        except Exception:  # The user's own classes and validators run here.
            return None
        if iscoroutine(verdict := self._function(value)):
            verdict.close()
            return None
        return bool(verdict)

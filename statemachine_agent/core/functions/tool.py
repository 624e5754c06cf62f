"""`Tool`: a function that a model can call."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from ..printable import head_and_tail
from ..settings import check_options
from ..values.arguments import parse_arguments
from ..values.errors import ToolError
from ..values.model import ToolSchema
from .context import Context
from .execution import execute
from .names import portable_name
from .text import Output, to_text

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_MOST_PROBLEMS = 10
_QUICK = 0.0005
"""The event loop waits this long for a sync tool whose last call took no longer."""


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    schema: dict[str, Any]
    """A JSON Schema for the arguments. They then reach the function as plain JSON values."""
    alone: bool
    """Never run at the same time as another call of the same reply."""
    repeatable: bool
    """It is safe to run a call twice, so `ToolRetry` may, or a run resumed after a crash."""
    isolated: bool
    """Run each call in a new process, which a deadline can kill whatever it is doing."""
    control: bool
    """It steers the loop, as `done` does. It runs last, and quotas leave it alone."""


class Tool(Generic[P, R]):
    """A function with a name, a description and a schema. It can still be called directly."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        # Here, so that a program which only reads runs or draws them does not pay for these.
        import jsonschema_rs

        from .signature import Signature

        if not callable(function):
            raise TypeError(
                f"a tool is a function, and {function!r} is not; pass an object's method, as in "
                "Files(...).read_file, and put a middleware in middleware="
            )
        check_options("a tool", options, ToolOptions)
        self.function = function
        self._signature = signature = Signature(function)
        self.name = options.get("name", signature.name)
        self.alone = options.get("alone", False)
        self.repeatable = options.get("repeatable", False)
        self.isolated = options.get("isolated", False)
        self.control = options.get("control", False)
        if self.name != portable_name(self.name):
            raise ValueError(
                f"tool {self.name!r}: vendors take names of up to 64 letters, digits, '_' and "
                "'-'; pass name="
            )
        self._build: Callable[[Any], dict[str, Any]] = copy.deepcopy
        try:
            if (parameters := options.get("schema")) is None:
                shape = signature.shape()
                parameters, self._build = shape.schema, shape.build
            # Offline, so that a `$ref` in a schema can make no request and read no file.
            self._validator = jsonschema_rs.validator_for(parameters, offline=True)
        except TypeError as error:
            raise TypeError(f"tool {self.name!r}: {error}") from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            problem = getattr(error, "message", error)
            raise ValueError(f"tool {self.name!r}: its schema is not valid: {problem}") from None
        description = options.get("description", signature.description)
        self.schema = ToolSchema(self.name, description, parameters)
        self._is_async = inspect.iscoroutinefunction(function)
        self._was_quick = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    if TYPE_CHECKING:  # What `_Method` does.

        @overload
        def __get__(self, instance: None, owner: type) -> Self: ...
        @overload
        def __get__(
            self: Tool[Concatenate[Any, Q], R], instance: object, owner: type
        ) -> Tool[Q, R]: ...
        def __get__(self, instance: object, owner: type) -> Any: ...

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def validate(self, arguments: object) -> dict[str, Any]:
        """The arguments as the function takes them, or a `ToolError` that the model can act on."""
        try:
            decoded = parse_arguments(arguments)
            if self._validator.is_valid(decoded):
                return self._build(decoded)
            problems = list(self._problems(decoded))
        except Exception as error:  # The user's own classes and validators run here.
            raise self._invalid(_short(str(error), 1000)) from error
        raise self._invalid("; ".join(problems))

    def _problems(self, arguments: dict[str, Any]) -> Iterator[str]:
        errors = self._validator.iter_errors(arguments)
        for _, error in zip(range(_MOST_PROBLEMS), errors, strict=False):
            place, message = ".".join(map(str, error.instance_path)), error.message
            if error.schema_path and error.schema_path[-1] == "anyOf":
                causes = [each.message for member in error.kind.context for each in member]  # type: ignore[attr-defined]
                message = ", and ".join(dict.fromkeys(causes))
            yield f"{place}: {_short(message)}" if place else _short(message)

    def _invalid(self, problem: str) -> ToolError:
        return ToolError(f"Invalid arguments for {self.name}: {problem}")

    async def _run(self, arguments: dict[str, Any], context: Context[Any]) -> Output:
        """Call the function with validated arguments. Its failure is raised as a `ToolError`."""
        if self._signature.context:
            given = Context(context.run, context.call, context.deps) if self.isolated else context
            arguments = {**arguments, self._signature.context: given}
        args, kwargs = self._signature.split(arguments)
        call: Callable[[], Any] = functools.partial(self.function, *args, **kwargs)
        if self.isolated:
            from .isolation import execute_isolated

            return await execute_isolated(call, context.time_left)
        if self._is_async:
            return await execute(call, is_async=True)
        began, linger, self._was_quick = perf_counter(), _QUICK * self._was_quick, False
        output = await execute(call, False, linger)
        self._was_quick = perf_counter() - began < _QUICK
        return output


def _short(text: str, most: int = 300) -> str:
    return to_text(head_and_tail(text, most))


class _Method:
    """`@tool` in a class body. The tool is made when there is an instance to bind it to."""

    def __init__(self, function: Callable[..., Any], options: ToolOptions) -> None:
        self._function, self._options = function, options

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self._function
        return Tool(self._function.__get__(instance, owner), **self._options)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool, as `@tool`, `@tool(alone=True)` or `tool(function, name="add")`.

    An agent takes plain functions too, so this is needed only to set options.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if inspect.isfunction(function) and list(inspect.signature(function).parameters)[:1] == [
        "self"
    ]:
        return _Method(function, options)
    return Tool(function, **options)

"""`Tool`: a function that a model can call."""

from __future__ import annotations

import copy
import functools
import inspect
import re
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

from ..pickling import Decorated
from ..printable import head_and_tail
from ..settings import check_options
from ..values.arguments import decode_arguments, parse_arguments
from ..values.errors import OutcomeUnknown, ToolError
from ..values.message import ToolCall
from ..values.model import ToolSchema
from ..values.run import Run
from .context import Context
from .execution import Output, execute, to_text
from .mending import mended, object_in

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_MOST_PROBLEMS = 10
_QUICK = 0.0005
"""The event loop waits this long for a sync tool whose last call took no longer."""


class ToolOptions(TypedDict, total=False):
    """The keywords that `Tool` and `tool` take."""

    name: str
    """What the model calls it; by default, the function's name."""
    description: str
    """What the model is told about it; by default, the function's docstring."""
    schema: dict[str, Any]
    """A JSON Schema for the arguments. They then reach the function as plain JSON values."""
    alone: bool
    """Never run at the same time as another call of the same reply."""
    repeatable: bool
    """It is safe to run a call twice, so `ToolRetry` may, or a run resumed after a crash."""
    isolated: bool
    """Run each call in a new process, which a deadline can kill whatever it is doing."""
    control: bool
    """It steers the loop, as `done` does. It runs last, and limits on calls leave it alone."""
    failed: Callable[[str], object] | None
    """A quick, sync function of a result's text, which is true if that result is an error."""
    strict: bool
    """Ask the vendor to hold the arguments to the schema as the model writes them."""


class Tool(Generic[P, R]):
    """A function that a model can call, with a name, a description and a schema.

    It can still be called directly, as the function was.

    Args:
        function: A function, sync or async. Its annotations and docstring give the schema.
        **options: The same as for `tool`.

    Raises:
        TypeError: A parameter has no annotation, or one that JSON cannot express.
        ValueError: The name or the schema is not valid.
    """

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        # Imported late, so that a program which only reads or draws runs starts sooner.
        import jsonschema_rs

        from .signature import Signature

        if not callable(function):
            raise TypeError(
                f"a tool is a function, and {function!r} is not; pass an object's method, as in "
                "Files(...).read_file, and put a middleware in middleware="
            )
        check_options("a tool", options, ToolOptions)
        self.function = function
        """The function that it calls."""
        self._options = options
        self._signature = signature = Signature(function)
        self.name = options.get("name", signature.name)
        """What the model calls it."""
        self.alone = options.get("alone", False)
        """Whether it never runs at the same time as another call of the same reply."""
        self.repeatable = options.get("repeatable", False)
        """Whether it is safe to run a call twice."""
        self.isolated = options.get("isolated", False)
        """Whether each call runs in a process of its own."""
        self.control = options.get("control", False)
        """Whether it steers the loop. If so it runs last, and limits on calls leave it alone."""
        self.failed = failed = options.get("failed")
        """The function that says whether a result's text is an error, if it has one."""
        if failed is not None and (not callable(failed) or inspect.iscoroutinefunction(failed)):
            raise TypeError(f"tool {self.name!r}: failed= takes a sync function of a result's text")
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
        self.schema = ToolSchema(
            self.name, description, parameters, strict=options.get("strict", False)
        )
        """What the model is told about it."""
        self._is_async = inspect.iscoroutinefunction(function)
        self._was_quick = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    if TYPE_CHECKING:  # This tells type checkers how `_Method` binds a tool to an instance.

        @overload
        def __get__(self, instance: None, owner: type) -> Self: ...
        @overload
        def __get__(
            self: Tool[Concatenate[Any, Q], R], instance: object, owner: type
        ) -> Tool[Q, R]: ...
        def __get__(self, instance: object, owner: type) -> Any: ...

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __getstate__(self) -> tuple[Any, ToolOptions, bool]:
        """The constructor's arguments. The validator is built again, since it cannot be pickled."""
        function = Decorated.or_itself(self.function, "function")
        return function, self._options, isinstance(self.function, Tool)

    def __setstate__(self, state: tuple[Any, ToolOptions, bool]) -> None:
        function, options, was_a_tool = state
        if isinstance(function, Tool) and not was_a_tool:
            function = function.function  # Pickle looks a method up by name, and finds its tool.
        Tool.__init__(self, function, **options)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def replace(self, **options: Unpack[ToolOptions]) -> Self:
        """Make a copy with other options. This tool is unchanged.

        Args:
            **options: Any of those that `Tool` takes. The others stay as they are.

        Returns:
            The copy.
        """
        twin = copy.copy(self)
        Tool.__init__(twin, self.function, **(self._options | options))
        return twin

    def validate(self, arguments: object) -> dict[str, Any]:
        """Check the arguments of a call, without running it.

        Args:
            arguments: A dict, or its JSON text.

        Returns:
            The arguments, converted to the types that the function takes.

        Raises:
            ToolError: They are invalid. Its message says where, in words that a model can act on.
        """
        try:
            decoded = parse_arguments(arguments)
            is_valid = self._validator.is_valid
            if is_valid(decoded) or is_valid(
                decoded := mended(self._validator, decoded, lenient=False)
            ):
                return self._build(decoded)
            problems = list(self._problems(decoded))
        except Exception as error:  # The user's own classes and validators run here.
            raise self._invalid(_short(str(error), 1000)) from error
        raise self._invalid("; ".join(problems))

    def mend(self, arguments: Any, *, lenient: bool = False) -> Any:
        """Read what a model plainly meant by arguments that are not valid.

        Args:
            arguments: A call's arguments, as a dict or as the text that could not be decoded.
            lenient: Whether to read all that `Lenient` does. Otherwise only a null that the schema
                refuses is left out, so that its parameter gets the default.

        Returns:
            New arguments; or the same object, if they are valid or nothing could be read.
        """
        if isinstance(arguments, str) and lenient:
            arguments = object_in(arguments)
        try:
            is_fine = not isinstance(arguments, dict) or self._validator.is_valid(arguments)
            return arguments if is_fine else mended(self._validator, arguments, lenient)
        except ValueError:  # The validator has refused a value that is not JSON.
            return arguments

    async def ainvoke(self, arguments: object = None, *, deps: Any = None) -> str:
        """Validate and run one call, outside any run.

        Args:
            arguments: A dict, or its JSON text.
            deps: What the function gets as `context.deps`.

        Returns:
            The result, as the text that a model would get.

        Raises:
            ToolError: The arguments are invalid, or the function failed.
        """
        valid = self.validate(arguments)
        call = ToolCall("call", self.name, decode_arguments(arguments))
        return (await self._run(valid, Context(Run(), call, deps))).text

    def _problems(self, arguments: dict[str, Any]) -> Iterator[str]:
        errors = self._validator.iter_errors(arguments)
        for _, error in zip(range(_MOST_PROBLEMS), errors, strict=False):
            place, message = ".".join(map(str, error.instance_path)), error.message
            if members := getattr(error.kind, "context", None):
                causes = (_placed(each, place) for member in members for each in member)
                message = ", and ".join(dict.fromkeys(causes)) or message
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

            output = await execute_isolated(call, context.time_left)
        elif self._is_async:
            output = await execute(call, is_async=True)
        else:
            began, linger = perf_counter(), _QUICK if self._was_quick else 0
            self._was_quick = False
            output = await execute(call, is_async=False, linger=linger)
            self._was_quick = perf_counter() - began < _QUICK
        return self._unless_failed(output) if self.failed else output

    def _unless_failed(self, output: Output) -> Output:
        """Raise the output as the tool's error, if `failed=` says that it is one."""
        try:
            has_failed = bool(self.failed and self.failed(output.text))
        except Exception as error:
            problem = f"The tool ran, but its failed= check raised {error!r}."
            raise OutcomeUnknown(to_text(problem)) from error
        if has_failed:
            raise ToolError(output.text)
        return output


def portable_name(name: str) -> str:
    """`name` cut to 64 characters, with `_` for each one that some vendor would refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"


def _placed(error: Any, outer_place: str) -> str:
    """The message of an error in one member of a union, with its place if that is further in."""
    place = ".".join(map(str, error.instance_path))
    return str(error.message) if place == outer_place else f"{place}: {error.message}"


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

    An agent takes plain functions too, so this is needed only to set options. It works on methods.
    Given a `Tool`, such as one of an MCP server, it makes a copy with these options changed.

    Args:
        function: A function, sync or async. Its annotations and docstring give the schema.
        **options: `name` and `description`, in place of the function's own. `schema`, a JSON
            Schema in place of the annotations. `alone`, to run with no other call of the same
            reply. `repeatable`, if it is safe to run a call twice. `isolated`, to run each call in
            a new process that a deadline can kill. `control`, if it steers the loop as `done` does.
            `failed`, a function that is true for the text of a result which is really an error.
            `strict`, to ask the vendor to hold the arguments to the schema.

    Returns:
        The `Tool`; or, without a function, a decorator that makes one.

    Raises:
        TypeError: A parameter has no annotation, or one that JSON cannot express.
        ValueError: The name or the schema is not valid.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, Tool):
        return function.replace(**options)
    names = list(inspect.signature(function).parameters) if inspect.isfunction(function) else []
    return _Method(function, options) if names[:1] == ["self"] else Tool(function, **options)

"""Decorators that make a middleware from one async function."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

from statemachine_agent import (
    Bound,
    Message,
    Middleware,
    Next,
    NextModel,
    NextTool,
    Reply,
    Request,
    Run,
    Step,
    ToolCall,
)
from statemachine_agent.core.pickling import Decorated
from statemachine_agent.core.settings import check_options

F = TypeVar("F", bound=Callable[..., Any])


class Declarations(TypedDict, total=False):
    """The decorators' keywords. Each sets the attribute of `Middleware` that has its name."""

    on: Collection[str]
    halts: Collection[str] | Mapping[str, Collection[str]]
    pauses: bool
    asks: bool
    selects_tools: bool
    bounds: Sequence[Bound]
    label: str


class _FunctionMiddleware(Middleware):
    """A middleware whose one hook is a function among its own attributes."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: Decorated.or_itself(value, name) for name, value in vars(self).items()}

    def __copy__(self) -> _FunctionMiddleware:
        twin = _FunctionMiddleware()
        vars(twin).update(vars(self))
        return twin


class _Decorator(Generic[F]):
    """Turns an async function into a `Middleware` that has it as its only hook.

    Use it bare, as `@wrap`, or with declarations: `@wrap(on={"call_model"}, halts={"shouting"})`.
    The function takes the hook's parameters, without `self`.

    Args:
        function: The async function. Its name is the default `label`.
        **declared: Declarations as on `Middleware`, such as `on`, `halts`, `bounds` and `label`.

    Returns:
        The middleware or, if `function` is left out, a decorator that makes it.

    Raises:
        TypeError: A declaration is unknown, or is passed by position.
    """

    def __init__(self, hook: str) -> None:
        self._hook = hook

    @overload
    def __call__(self, function: F, /, **declared: Unpack[Declarations]) -> Middleware: ...
    @overload
    def __call__(self, /, **declared: Unpack[Declarations]) -> Callable[[F], Middleware]: ...
    def __call__(self, function: F | None = None, /, **declared: Unpack[Declarations]) -> Any:
        check_options(f"@{self._hook}", declared, Declarations)
        if function is None:
            return lambda function: self(function, **declared)
        if not callable(function):
            raise TypeError(f"@{self._hook} takes its declarations by name, as in on={{...}}")
        middleware = _FunctionMiddleware()
        label = getattr(function, "__name__", self._hook)
        vars(middleware).update({"label": label, self._hook: function, **declared})
        return middleware


wrap = _Decorator[Callable[[Step, Next], Awaitable[Run]]]("wrap")
"""Make a middleware from an async function that goes around transitions.

The function takes `(step, call_next)` and returns a `Run`, as `Middleware.wrap` does. Use it bare,
or with declarations: `@wrap(on={"call_model"}, halts={"shouting"})`.

Args:
    function: The async function. Its name is the default `label`.
    **declared: Declarations as on `Middleware`, such as `on`, `halts`, `bounds` and `label`.

Returns:
    The middleware or, if `function` is left out, a decorator that makes it.

Raises:
    TypeError: A declaration is unknown, or is passed by position.
"""
wrap_model = _Decorator[Callable[[Step, Request, NextModel], Awaitable[Reply]]]("wrap_model")
"""Make a middleware from an async function that goes around every model call.

The function takes `(step, request, call_next)` and returns a `Reply`, as `Middleware.wrap_model`
does. Use it bare, or with declarations: `@wrap_model(halts={"leak"})`.

Args:
    function: The async function. Its name is the default `label`.
    **declared: Declarations as on `Middleware`, such as `on`, `halts`, `bounds` and `label`.

Returns:
    The middleware or, if `function` is left out, a decorator that makes it.

Raises:
    TypeError: A declaration is unknown, or is passed by position.
"""
wrap_tool = _Decorator[Callable[[Step, ToolCall, NextTool], Awaitable[Message]]]("wrap_tool")
"""Make a middleware from an async function that goes around every tool call.

The function takes `(step, call, call_next)` and returns a `Message`, as `Middleware.wrap_tool`
does. Use it bare, or with declarations: `@wrap_tool(label="redact")`.

Args:
    function: The async function. Its name is the default `label`.
    **declared: Declarations as on `Middleware`, such as `on`, `halts`, `bounds` and `label`.

Returns:
    The middleware or, if `function` is left out, a decorator that makes it.

Raises:
    TypeError: A declaration is unknown, or is passed by position.
"""

"""`ToolRegistry`: a set of tools with distinct names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from ..concurrency.blocking import wait_for
from ..settings import choices
from ..values.arguments import decode_arguments
from ..values.errors import ToolError
from ..values.message import ToolCall
from ..values.model import ToolSchema
from ..values.run import Run
from .context import Context
from .tool import Tool

# mypy takes a variable that holds unlike tools for a list[object]. They are checked when added.
Tools: TypeAlias = Iterable[Callable[..., Any] | Any]


def unknown_tool(name: str, names: Iterable[str]) -> ToolError:
    known = ", ".join(names)
    advice = f"The tools are: {known}." if known else "You have no tools."
    return ToolError(f"There is no tool named {str(name)[:100]!r}. {advice}")


class ToolRegistry:
    """Registers tools, lists their schemas, validates calls and runs them. It needs no agent."""

    def __init__(self, tools: Tools = ()) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise TypeError(f"tools= takes a list of functions, not {tools!r}")
        self._tools: dict[str, Tool[..., Any]] = {}
        self._is_sealed = False
        self.schemas: tuple[ToolSchema, ...] = ()
        for each in tools:
            self.register(each)

    def register(self, function: Callable[..., Any]) -> Tool[..., Any]:
        """Add a function or a `Tool`. It also works as a decorator."""
        if self._is_sealed:
            raise TypeError(
                "an agent's tools are fixed; use agent.replace(tools=[*agent.tools, f])"
            )
        tool = function if isinstance(function, Tool) else Tool(function)
        if tool.name in self._tools:
            raise ValueError(
                f"two tools are named {tool.name!r}; rename one with tool(function, name=...)"
            )
        self._tools[tool.name] = tool
        self.schemas += (tool.schema,)
        return tool

    def names_of(self, tools: Iterable[str | Callable[..., Any]], who: str) -> list[str]:
        """The names of these tools, given as names or functions. Any other is a `ValueError`
        that starts with `who`, since a typo would leave the real tool unguarded.
        """
        names = []
        for each in [tools] if isinstance(tools, str) else tools:
            function = getattr(each, "function", each)
            found = [t.name for t in self if each == t.name or function == t.function]
            if not found:
                name = str(getattr(each, "__name__", each))
                raise ValueError(f"{who}: no tool is named {name!r}; {choices(name, self._tools)}")
            names += found
        return names

    def get(self, name: str) -> Tool[..., Any] | None:
        return self._tools.get(name)

    def __getitem__(self, name: str) -> Tool[..., Any]:
        return self._tools[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def validate(self, name: str, arguments: object) -> dict[str, Any]:
        """The arguments as the tool takes them. Raises a `ToolError` that says what is wrong."""
        if name not in self._tools:
            raise unknown_tool(name, self._tools)
        return self._tools[name].validate(arguments)

    async def ainvoke(self, name: str, arguments: object = None, *, deps: Any = None) -> str:
        """Validate and run one call, outside any run. Any failure is a `ToolError`."""
        valid = self.validate(name, arguments)
        call = ToolCall("call", name, decode_arguments(arguments))
        return (await self._tools[name]._run(valid, Context(Run(), call, deps))).text

    def invoke(self, name: str, arguments: object = None, *, deps: Any = None) -> str:
        """`ainvoke` for sync code."""
        return wait_for(self.ainvoke(name, arguments, deps=deps))

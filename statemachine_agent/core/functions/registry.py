"""`ToolRegistry`: a set of tools with distinct names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from ..concurrency.blocking import wait_for
from ..settings import choices
from ..values.errors import ToolError
from ..values.model import ToolSchema
from .tool import Tool

# mypy takes a variable that holds unlike tools for a list[object]. They are checked when added.
Tools: TypeAlias = Iterable[Callable[..., Any] | Any]


def unknown_tool(name: str, names: Iterable[str]) -> ToolError:
    known = ", ".join(names)
    advice = f"The tools are: {known}." if known else "You have no tools."
    return ToolError(f"There is no tool named {str(name)[:100]!r}. {advice}")


class ToolRegistry:
    """A set of tools with distinct names. It can validate and run their calls, with no agent.

    Iterate over it for its tools, or look one up by name with `[]` and `in`.

    Args:
        tools: Typed functions, or `Tool` objects.

    Raises:
        TypeError, ValueError: A function cannot be a tool, or two tools have the same name.
    """

    schemas: tuple[ToolSchema, ...]
    """What a model is told about each tool, in the order in which they were added."""

    def __init__(self, tools: Tools = ()) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise TypeError(f"tools= takes a list of functions, not {tools!r}")
        self._tools: dict[str, Tool[..., Any]] = {}
        self.schemas = ()
        for each in tools:
            self.register(each)

    def register(self, function: Callable[..., Any]) -> Tool[..., Any]:
        """Add a tool. It also works as a decorator.

        Args:
            function: A typed function, or a `Tool`.

        Returns:
            The tool, which can still be called as the function was.

        Raises:
            ValueError: Another tool has that name.
            TypeError: The function cannot be a tool, or this is an agent's fixed registry.
        """
        tool = function if isinstance(function, Tool) else Tool(function)
        if tool.name in self._tools:
            raise ValueError(
                f"two tools are named {tool.name!r}; rename one with tool(function, name=...)"
            )
        self._tools[tool.name] = tool
        self.schemas += (tool.schema,)
        return tool

    def names_of(self, tools: Iterable[str | Callable[..., Any]], who: str) -> list[str]:
        """Turn the tools that a user has listed for a middleware into names.

        Args:
            tools: Tools of this registry, given as names, functions or `Tool` objects.
            who: Who is asking, such as "Approval", for the start of an error's message.

        Returns:
            Their names, in the same order.

        Raises:
            ValueError: One is not in the registry. A typo would leave the real tool ungoverned.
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
        """Look a tool up.

        Args:
            name: The name that a model calls it by.

        Returns:
            The tool, or None if there is none of that name.
        """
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
        """Check a call, without running it.

        Args:
            name: The tool's name.
            arguments: A dict, or its JSON text.

        Returns:
            The arguments, converted to the types that the tool takes.

        Raises:
            ToolError: There is no such tool, or the arguments are invalid. A model can act on it.
        """
        if name not in self._tools:
            raise unknown_tool(name, self._tools)
        return self._tools[name].validate(arguments)

    async def ainvoke(self, name: str, arguments: object = None, *, deps: Any = None) -> str:
        """Validate and run one call, outside any run, on the caller's event loop.

        Args:
            name: The tool's name.
            arguments: A dict, or its JSON text.
            deps: What the tool gets as `context.deps`.

        Returns:
            The result, as the text that a model would get.

        Raises:
            ToolError: The call is invalid, or the tool failed.
        """
        if name not in self._tools:
            raise unknown_tool(name, self._tools)
        return await self._tools[name].ainvoke(arguments, deps=deps)

    def invoke(self, name: str, arguments: object = None, *, deps: Any = None) -> str:
        """Validate and run one call, outside any run, and wait for it.

        Args:
            name: The tool's name.
            arguments: A dict, or its JSON text.
            deps: What the tool gets as `context.deps`.

        Returns:
            The result, as the text that a model would get.

        Raises:
            ToolError: The call is invalid, or the tool failed.
        """
        return wait_for(self.ainvoke(name, arguments, deps=deps))


class FixedTools(ToolRegistry):
    """An agent's tools. Its program was compiled from them, so none can be added."""

    def __init__(self, tools: ToolRegistry) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self.schemas = tools.schemas

    def register(self, function: Callable[..., Any]) -> Tool[..., Any]:
        raise TypeError("an agent's tools are fixed; use agent.replace(tools=[*agent.tools, f])")

"""A digest of a function or an object, which changes with all that it can be seen to depend on."""

from __future__ import annotations

import argparse
import ast
import builtins
import enum
import functools
import hashlib
import importlib
import inspect
import logging
import os
import re
import sys
import typing
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from statemachine_agent import Agent, Middleware, Model, Tool

from ..language.conditions import Condition, given_name
from .syntax import class_node, closure_of, nodes_of, outside_names, plain_node

_RECORDED_ELSEWHERE = ("label", "instructions", "models", "tools", "parts", "bounds")
_CACHES = ("_books", "_newest", "_book_by_moves")
_READING_THE_WORLD = (open, eval, exec, globals, os.getenv)
_MODULES_THAT_READ = {
    "configparser",
    "dbm",
    "glob",
    "http",
    "shelve",
    "socket",
    "sqlite3",
    "subprocess",
}
_METHODS_THAT_READ = {
    *("read", "read_bytes", "read_text", "open", "urlopen"),
    *("exists", "is_file", "isfile", "iterdir", "listdir", "glob", "stat"),
}
_HAVING_ONLY_VALUES = ("operator", "zoneinfo", "typing", "pydantic.fields")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{6,}")


class Digests:
    """Makes the digests of one lock file, which lies in `folder`.

    `of_agent` describes an agent that a function refers to.
    """

    def __init__(self, folder: Path, of_agent: Callable[[Agent], str]) -> None:
        self._folder, self.of_agent = folder.resolve(), of_agent
        self.unseen: dict[str, None] = {}
        """A sentence for each thing that a function reads, and that no digest can see into."""
        self._made: dict[int, tuple[Any, str]] = {}

    def identity(self, thing: Any, name: str = "") -> str:
        """A function's name and digest, such as "is_small@3f2a9c0d1e4b".

        Raises `ValueError` for a function of the user's that has no source to read.
        """
        if isinstance(thing, str):
            return thing
        if id(thing) not in self._made:
            name = name or _name_in_os_path(thing) or given_name(thing)
            self._made[id(thing)] = thing, name  # In case it refers to its own agent.
            try:
                described = _Description(self, name).of(thing, name)
            except RecursionError:
                raise ValueError(f"{name} reads data that is nested too deeply") from None
            self._made[id(thing)] = thing, f"{name}@{described[:12]}"
        return self._made[id(thing)][1]

    def path(self, given: str | os.PathLike[str]) -> str:
        """A path in or near the project, relative to the lock file. Any other stays as it is."""
        text = os.fspath(given)
        if not os.path.isabs(text) or "\0" in text:
            return text
        real = Path(os.path.realpath(text))
        shared = [each for each in (real, *real.parents) if self._folder.is_relative_to(each)]
        # A shared folder such as /home or /tmp is not near, unless it is the project itself.
        if shared and (len(shared[0].parts) > 2 or shared[0] in (self._folder, Path.cwd())):
            return Path(os.path.relpath(real, self._folder)).as_posix()
        return text


class _Description:
    """One walk over all that a function or an object refers to."""

    def __init__(self, digests: Digests, reader: str) -> None:
        self._digests, self._reader = digests, reader
        self._seen: dict[int, tuple[Any, str]] = {}
        self._home: str | None = None
        """The package of the first code that is met. It is the user's, even if it is installed."""

    def of(self, value: Any, name: str) -> str:
        """The digest of a value. `name` is what the code calls it."""
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            described = ascii(self._described(value, name)).encode()
            self._seen[id(value)] = value, hashlib.sha256(described).hexdigest()
        return self._seen[id(value)][1]

    def _each(self, values: Mapping[Any, Any], within: str = "") -> list[tuple[str, str]]:
        names = sorted(values, key=str)
        return [(str(each), self.of(values[each], f"{within}{each}")) for each in names]

    def _described(self, value: Any, name: str) -> object:
        if value is None or type(value) in (bool, int, float, complex, bytes, range):
            return repr(value)
        if type(value) is str or isinstance(value, PurePath):
            return type(value) is str, self._digests.path(value)
        if isinstance(value, enum.Enum):
            return self.of(value.value, name), self.of(type(value), name)
        if isinstance(value, re.Pattern):
            return value.pattern, int(value.flags)
        if isinstance(value, ModuleType):
            return self._module(value, name)
        if origin := typing.get_origin(value):
            is_union = origin is typing.Union or origin is type(int | str)
            return is_union or self.of(origin, name), self.of(list(typing.get_args(value)), name)
        if isinstance(value, type):
            return self._class(value)
        if type(value).__name__ in ("TypeAliasType", "NewType"):
            return self.of(getattr(value, "__value__", None) or value.__supertype__, name)
        if isinstance(value, Agent):
            return self._digests.of_agent(value)
        if isinstance(value, Model | logging.Logger):
            return "not recorded"
        return self._callable(value, name) or self._object(value, name)

    def _callable(self, value: Any, name: str) -> object:
        """The description of a function of any kind; or None, for anything else."""
        if any(value is each for each in _READING_THE_WORLD):
            return self._unseen(value.__name__, name)
        if known_as := _name_in_os_path(value):
            return known_as
        if isinstance(value, functools.partial | functools.partialmethod):
            return self._each({"f": value.func, "args": value.args, "by name": value.keywords})
        if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            inner = (getattr(value, each, None) for each in ("fget", "func", "__func__"))
            return self.of(next(filter(None, inner), None), name)
        if inspect.ismethod(value):
            return self.of(value.__func__, name), self.of(value.__self__, name)
        if isinstance(value, FunctionType):
            return self._function(value, name)
        if hasattr(type(value), "cache_info"):
            return self.of(value.__wrapped__, name)
        if inspect.isroutine(value):
            # A built-in method, as of a pattern or a set, does what its object makes it do.
            owner = getattr(value, "__self__", None)
            return given_name(value), isinstance(owner, ModuleType) or self.of(owner, name)
        return None

    def _function(self, function: FunctionType, name: str) -> object:
        module = str(function.__globals__.get("__name__"))
        wrapped = self.of(getattr(function, "__wrapped__", None), name)
        if not self._is_users(module, function.__code__.co_filename):
            if not _is_known(module):
                self._unseen(function.__name__, f"{module}.{function.__name__}")
            # A library's decorator or factory keeps its settings in a closure.
            return function.__name__, wrapped, self._each(closure_of(function))
        nodes = nodes_of(function)
        arguments = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.arg))
        names = {each.id for a in arguments for each in ast.walk(a) if isinstance(each, ast.Name)}
        names.update(outside_names(function.__code__))
        outside = vars(builtins) | function.__globals__ | closure_of(function)
        scope = {each: outside[each] for each in names if each in outside}
        scope |= _imported_in(nodes, function.__globals__.get("__package__"))
        settings = [function.__defaults__, function.__kwdefaults__]
        settings.append({k: v for k, v in vars(function).items() if not k.startswith("__")})
        code, read = list(map(plain_node, nodes)), _read_in(nodes, scope)
        described = code, self._each(read), self.of(settings, name), wrapped
        for call in _calls_that_read(nodes, read):
            self._unseen("", f"what {call} gives")
        return described

    def _class(self, kind: type) -> object:
        module = sys.modules.get(kind.__module__)
        file = str(getattr(module, "__file__", ""))
        if not self._is_users(kind.__module__, file):
            return kind.__name__
        node = class_node(kind.__name__, file)
        is_method = ast.FunctionDef | ast.AsyncFunctionDef
        body = [each for each in node.body if not isinstance(each, is_method)] if node else []
        names = (n for each in body for n in ast.walk(each) if isinstance(n, ast.Name))
        written = {each.id for each in names if isinstance(each.ctx, ast.Store)}
        members = {
            name: member
            for name, member in vars(kind).items()
            if _is_written_method(member)
            or (not hasattr(type(member), "__get__") and (name in written or name[0] != "_"))
        }
        if issubclass(kind, Middleware):
            members = {k: v for k, v in members.items() if k not in _RECORDED_ELSEWHERE}
            body = []
        scope = {k: v for k, v in vars(module).items() if k not in written} if module else {}
        within = f"{kind.__name__}."
        bases = [self.of(each, each.__name__) for each in kind.__bases__]
        return (
            bases,
            plain_node(body),
            self._each(members, within),
            self._each(_read_in(body, scope)),
        )

    def _module(self, module: ModuleType, name: str) -> object:
        """A module that is used as a whole, as when it is handed to a helper."""
        if not self._is_users(module.__name__, str(getattr(module, "__file__", ""))):
            return module.__name__
        members = vars(module).items()
        return self._each({k: v for k, v in members if not k.startswith("__")}, f"{name}.")

    def _object(self, value: Any, name: str) -> object:
        kind, items = type(value), None
        if value is os.environ or isinstance(value, Tool):
            return self._unseen(getattr(value, "name", "environ"), name)
        if isinstance(value, Mapping):
            # The order counts, since code may take the first entry that matches.
            items = [(self.of(k, name), self.of(v, f"{name}[{k!r}]")) for k, v in value.items()]
        elif isinstance(value, Set):
            items = sorted((self.of(each, name), "") for each in value)
        elif isinstance(value, Sequence | deque) and not isinstance(value, str):
            items = [(self.of(each, name), "") for each in value]
        file = str(getattr(sys.modules.get(kind.__module__), "__file__", ""))
        is_a_record = isinstance(
            value, SimpleNamespace | argparse.Namespace | Middleware | Condition
        )
        if is_a_record or self._is_users(kind.__module__, file):
            text = repr(value) if isinstance(value, str | int | float) else ""
            return self.of(kind, name), text, items, self._each(_attributes(value), f"{name}.")
        if items is not None:
            return items, self.of(getattr(value, "default_factory", None), name)
        # A library's value, such as a date, is known by its text. A connection or a lock is not.
        compares_by_value = any("__eq__" in vars(each) for each in kind.__mro__[:-1])
        is_a_value = compares_by_value or kind.__module__ in _HAVING_ONLY_VALUES
        if is_a_value and not _ADDRESS.search(text := str(value)):
            return kind.__name__, text
        return self._unseen(kind.__name__, name)

    def _unseen(self, kind: str, name: str) -> str:
        what = name if name.endswith(kind) else f"{name} (of the type {kind})"
        self._digests.unseen[f"{self._reader} reads {what}"] = None
        return kind

    def _is_users(self, module: str, file: str) -> bool:
        if _is_known(module):
            return False
        self._home = self._home or module.partition(".")[0]
        is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
        return module.partition(".")[0] == self._home or not is_installed


def _is_known(module: str) -> bool:
    """Whether it is Python's own module, or one of this package."""
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package == "statemachine_agent"


def _name_in_os_path(function: Any) -> str | None:
    """Some of those functions are written in C, under other names, in newer versions of Python."""
    return next((name for name in os.path.__all__ if getattr(os.path, name) is function), None)


def _is_written_method(member: Any) -> bool:
    """Whether it is a method or a property, and not one that a class decorator has made up."""
    if isinstance(member, property | functools.cached_property | functools.partialmethod):
        member = getattr(member, "fget", None) or getattr(member, "func", None)
    function = inspect.unwrap(member) if hasattr(member, "__wrapped__") else member
    return (
        isinstance(function, FunctionType)
        and not function.__code__.co_filename.startswith("<")
        and not _is_known(str(function.__globals__.get("__name__")))
        and function.__name__ != "__annotate__"
    )


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    found |= getattr(value, "__dict__", {})
    left_out = (*_RECORDED_ELSEWHERE, *_CACHES) if isinstance(value, Middleware) else ()
    return {name: each for name, each in found.items() if name not in left_out}


def _imported_in(nodes: Sequence[ast.AST], package: str | None) -> dict[str, Any]:
    """What the import statements inside a function give it."""
    imported: dict[str, Any] = {}
    for statement in (each for node in nodes for each in ast.walk(node)):
        with suppress(ImportError):
            for alias in statement.names if isinstance(statement, ast.Import) else ():
                module, top = importlib.import_module(alias.name), alias.name.partition(".")[0]
                imported[alias.asname or top] = module if alias.asname else sys.modules[top]
            if isinstance(statement, ast.ImportFrom):
                names, scope = [each.name for each in statement.names], {"__package__": package}
                module = __import__(statement.module or "", scope, {}, names, statement.level)
                imported |= {
                    e.asname or e.name: getattr(module, e.name, None) for e in statement.names
                }
    return imported


def _calls_that_read(nodes: Sequence[ast.AST], read: Mapping[str, Any]) -> Iterator[str]:
    """The calls in this code that look like reading a file, a database or the network."""
    for name, value in read.items():
        package = str(getattr(value, "__module__", "")).lstrip("_").partition(".")[0]
        if package in _MODULES_THAT_READ and callable(value):
            yield f"{name}()"
    for call in (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in _METHODS_THAT_READ:
            yield f".{call.func.attr}()"


def _read_in(nodes: Sequence[ast.AST], scope: Mapping[str, Any]) -> dict[str, Any]:
    """The values that the code names. Of a module, it reads only the members that it names."""

    def visit(node: ast.AST) -> Iterator[tuple[str, Any]]:
        attributes, root = [], node
        while isinstance(root, ast.Attribute):
            attributes.append(root.attr)
            root = root.value
        if isinstance(root, ast.Name) and root.id in scope:
            name, value = root.id, scope[root.id]
            while isinstance(value, ModuleType) and attributes and hasattr(value, attributes[-1]):
                name, value = f"{name}.{attributes[-1]}", getattr(value, attributes.pop())
            yield name, value
        else:
            for child in ast.iter_child_nodes(root):
                yield from visit(child)

    return {name: value for node in nodes for name, value in visit(node)}

"""A function's code in a form that is the same on every version of Python, whatever its layout."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

_IGNORED = ("ctx", "kind", "type_comment", "returns", "decorator_list")


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def outside_names(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for each in code.co_consts:
        yield from outside_names(each) if isinstance(each, CodeType) else ()


def nodes_of(function: FunctionType) -> list[ast.AST]:
    """The function's syntax tree. Lambdas on one line are told apart by their columns."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    found: list[ast.AST] = []
    for node in ast.walk(_syntax_tree(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name):
                found.append(node)
    if not found:
        raise ValueError(f"the source of {code.co_name} cannot be read; define it in a file")
    if len(found) > 1:
        spans = [p for p in code.co_positions() if p[2] or p[3]]
        within = [n for n in found if all(_contains(n.body, span) for span in spans)]  # type: ignore[attr-defined]
        return within[-1:] if spans and within else found
    return found


def class_node(name: str, file: str) -> ast.ClassDef | None:
    """The syntax tree of the one class of this name in a file, if there is just one."""
    tree = _syntax_tree("".join(linecache.getlines(file)))
    found = [
        each for each in ast.walk(tree) if isinstance(each, ast.ClassDef) and each.name == name
    ]
    return found[0] if len(found) == 1 else None


def _contains(node: ast.expr, span: tuple[Any, ...]) -> bool:
    line, end_line, column, end_column = span
    starts_before = (node.lineno, node.col_offset) <= (line, column)
    return starts_before and (end_line, end_column) <= (node.end_lineno, node.end_col_offset)


_syntax_tree = functools.lru_cache(maxsize=8)(ast.parse)


def plain_node(node: Any) -> object:
    """`ast.dump` differs between versions, which add empty fields and empty parts of f-strings."""
    if isinstance(node, list):
        return [plain_node(each) for each in node if not _says_nothing(each)]
    if not isinstance(node, ast.AST):
        return repr(node) if not isinstance(node, str) else node
    if isinstance(node, ast.Constant):
        return type(node.value).__name__, str(node.value)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _IGNORED}
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [each for each in node.values if getattr(each, "value", None) != ""]
    kept = (name for name in sorted(fields) if fields[name] not in (None, []))
    return type(node).__name__, [(name, plain_node(fields[name])) for name in kept]


def _says_nothing(node: object) -> bool:
    """Whether it is a docstring."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

"""Every export serves `help()`, an editor's hover, and tools that read annotations."""

import inspect
import pydoc
import typing
from importlib import import_module

import attrs
import docstring_parser
import pytest

from .surface import MODULES

PACKAGES = [import_module(f"statemachine_agent{suffix}") for suffix in MODULES]
EXPORTS = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}


def functions_of(export):
    """The export if it is a function; or a class's public methods, properties and `__init__`."""
    if not isinstance(export, type):
        return [export] if inspect.isfunction(export) else []
    names = [name for name in dir(export) if name[0] != "_" or name == "__init__"]
    members = [getattr(export, name, None) for name in names]
    unwrapped = [getattr(each, "fget", getattr(each, "__func__", each)) for each in members]
    return [
        each
        for each in unwrapped
        if inspect.isfunction(each) and each.__module__.startswith("statemachine_agent")
    ]


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_help_works_on_a_package(package):
    page = pydoc.render_doc(package, renderer=pydoc.plaintext)
    assert [name for name in package.__all__ if name not in page] == []


@pytest.mark.parametrize("name", EXPORTS)
def test_help_and_type_hints_work_on_an_export(name):
    export = EXPORTS[name]
    assert pydoc.render_doc(export)
    annotated = [export] * isinstance(export, type) + functions_of(export)
    hints = [hint for each in annotated for hint in typing.get_type_hints(each).values()]
    assert [hint for hint in hints if isinstance(hint, str | typing.ForwardRef)] == []


def gaps_in(function, doc):
    """What the docstring of a function leaves unsaid."""
    if not doc:
        return ["a docstring"]
    parsed = docstring_parser.parse(doc, docstring_parser.Style.GOOGLE)
    described = {each.arg_name.lstrip("*") for each in parsed.params if each.description}
    signature = inspect.signature(function)
    names = [name for name in signature.parameters if name not in ("self", "cls")]
    gaps = [name for name in names if name not in described and name[0] != "_"]
    gives_nothing = signature.return_annotation == "None" or function.__name__ == "__init__"
    return gaps if gives_nothing or parsed.returns else [*gaps, "Returns"]


def documented_members(kind):
    """Each public method that takes its docstring from itself or from a base, with that text."""
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "__func__", member)
        if name[0] != "_" and function in functions_of(kind):
            yield name, function, inspect.getdoc(getattr(kind, name))


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_describes_itself_its_arguments_and_its_result(name):
    export, gaps = EXPORTS[name], {}
    if inspect.isfunction(export):
        gaps[name] = gaps_in(export, inspect.getdoc(export))
    elif isinstance(export, type):
        # The fields of a value class are described one by one, and not as arguments.
        is_handwritten = not attrs.has(export) and export.__init__ in functions_of(export)
        own_doc = export.__doc__ and inspect.cleandoc(export.__doc__)
        gaps[name] = gaps_in(export.__init__ if is_handwritten else nothing, own_doc)
        for member, function, doc in documented_members(export):
            gaps[member] = gaps_in(function, doc)
        for member, value in inspect.getmembers(export, lambda each: isinstance(each, property)):
            gaps[member] = [] if inspect.getdoc(value) or member[0] == "_" else ["a docstring"]
    assert {member: missing for member, missing in gaps.items() if missing} == {}


def nothing() -> "None":
    """Stands for a constructor whose arguments need no description."""


def test_a_gap_in_a_docstring_is_found():
    def half(a, b) -> int:
        """Add.

        Args:
            a: The first.
        """

    assert gaps_in(half, inspect.getdoc(half)) == ["b", "Returns"]
    assert gaps_in(half, None) == ["a docstring"]

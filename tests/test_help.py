"""Every export serves `help()`, an editor's hover, and tools that read annotations."""

import inspect
import pydoc
import typing
from importlib import import_module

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

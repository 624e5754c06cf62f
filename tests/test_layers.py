"""What import-linter's contracts cannot say about the imports. `make lint` checks those."""

import ast
import importlib.util
from collections import Counter
from pathlib import Path

import grimp

PACKAGE = "statemachine_agent"
AGENT, NOTEBOOK = f"{PACKAGE}.core.agent", f"{PACKAGE}.diagrams.notebook"


def imports(**options):
    graph = grimp.build_graph(PACKAGE, cache_dir=None, **options)
    return {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}


def circles(imported_by):
    """Each largest set of modules that all import each other, directly or not."""
    reach = {}
    for name in imported_by:
        reach[name], new = set(), imported_by[name]
        while new:
            reach[name] |= new
            new = set().union(*(imported_by[each] for each in new)) - reach[name]
    return {frozenset(each for each in reach[name] if name in reach[each]) for name in reach}


def test_a_circle_is_found_whole():
    found = circles({"a": {"b"}, "b": {"c"}, "c": {"a", "d"}, "d": set()})
    assert max(found, key=len) == {"a", "b", "c"}


def test_no_circle_of_imports_has_more_than_four_modules():
    counted, at_run_time = imports(), imports(exclude_type_checking_imports=True)
    for name, imported in counted.items():
        imported -= {NOTEBOOK, *({AGENT} - at_run_time[name])}
    assert [sorted(circle) for circle in circles(counted) if len(circle) > 4] == []


def test_the_core_imports_nothing_but_agent_for_annotations_alone():
    counted, at_run_time = imports(), imports(exclude_type_checking_imports=True)
    core = [name for name in counted if name.startswith(f"{PACKAGE}.core")]
    assert [name for name in core if AGENT in at_run_time[name]] == []
    for name in (name for name in core if counted[name] != at_run_time[name]):
        assert counted[name] - at_run_time[name] == {AGENT}
        tree = ast.parse(Path(importlib.util.find_spec(name).origin).read_text())
        froms = [each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)]
        assert [[n.name for n in each.names] for each in froms if each.module == "agent"] == [
            ["Agent"]
        ]


def test_no_two_classes_or_functions_of_the_core_and_the_policy_share_a_name():
    package = Path(importlib.util.find_spec(PACKAGE).origin).parent
    files = [file for folder in ("core", "policy") for file in (package / folder).rglob("*.py")]
    definitions = (each for file in files for each in ast.parse(file.read_text()).body)
    names = Counter(each.name.lstrip("_") for each in definitions if hasattr(each, "name"))
    assert {name for name, count in names.items() if count > 1} == {"tool"}  # It has overloads.

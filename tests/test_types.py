"""A user's code that follows the manual passes both type checkers."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from .pages import PAGES, ROOT, python_in

TYPED_RESULTS = """
from dataclasses import dataclass
from typing import assert_type

from statemachine_agent import Agent, Context, Run, tool
from statemachine_agent.middleware import DoneTool
from statemachine_agent.stores import Conversation
from statemachine_agent.tools import Files, calculator


@dataclass
class Fix:
    cause: str


@tool(alone=True)
def count(text: str) -> int:
    return len(text)


def use(agent: Agent, run: Run, context: Context[Fix]) -> None:
    assert_type(DoneTool(output=Fix).result(run), Fix)
    assert_type(DoneTool(output=list[Fix]).result(run), list[Fix])
    assert_type(DoneTool().result(run), str)
    assert_type(context.deps, Fix)
    assert_type(count("a"), int)
    assert_type(Files(".").read_file("a"), str)
    assert_type(agent.run("Go.").answer, str | None)
    files = Files(".")
    tools = [files.read_file, files.write_file, calculator, count]
    agent.replace(tools=tools)
    Agent(agent.model, tools)
    # Each checker is set to report an ignore that is not needed, so these must be errors.
    count(1)  # type: ignore
    agent.run("Go.", dep=1)  # type: ignore
    typed = Agent[Fix](agent.model)
    typed.run("Go.", deps=Fix("a"))
    typed.run("Go.", deps="wrong type")  # type: ignore
    typed.replace(system="").step(run, deps=1)  # type: ignore
    Conversation("s.db", "ann").run(typed, "Go.", deps=1)  # type: ignore
    Agent(agent.model).run("Go.", deps=1)
    use(typed, agent.run("Go.", deps=1), context)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for page in filter(python_in, PAGES):
        (folder / f"page_{page.stem.replace('-', '_')}.py").write_text("".join(python_in(page)))
    (folder / "results.py").write_text(TYPED_RESULTS)
    # observers.py needs packages that only its own test installs.
    ignored = shutil.ignore_patterns("observers.py")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=ignored)
    return folder


def checked(project, *command, **env):
    command = [sys.executable, "-m", *command]
    ended = subprocess.run(
        command, cwd=project, env=os.environ | env, capture_output=True, text=True
    )
    return ended.stdout + ended.stderr


def test_mypy_strict_passes(project):
    flags = "--strict", "--follow-imports=silent", "--explicit-package-bases"
    said = checked(project, "mypy", *flags, ".", MYPYPATH=str(ROOT))
    assert said.startswith("Success"), said


def test_pyright_passes(project):
    settings = {"extraPaths": [str(ROOT)], "reportUnnecessaryTypeIgnoreComment": "error"}
    (project / "pyrightconfig.json").write_text(json.dumps(settings))
    offline = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # Or it looks for a newer version.
    said = checked(project, "pyright", "--pythonpath", sys.executable, **offline)
    assert said.startswith("0 errors, 0 warnings"), said

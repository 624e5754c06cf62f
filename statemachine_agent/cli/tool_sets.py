"""The tools that each name of `--tools` gives, in a workspace and maybe a sandbox."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from statemachine_agent.tools import Files, Shell, calculator, reverse, web_search, word_count


def _file_tools(workspace: Path) -> list[Callable[..., Any]]:
    files = Files(workspace)
    return [
        files.read_file,
        files.write_file,
        files.edit_file,
        files.list_files,
        files.search_files,
    ]


TOOL_SETS: dict[str, Callable[[Path, bool], list[Callable[..., Any]]]] = {
    "calculator": lambda *_: [calculator],
    "word_count": lambda *_: [word_count],
    "reverse": lambda *_: [reverse],
    "files": lambda workspace, _: _file_tools(workspace)[:2],
    "code": lambda workspace, _: _file_tools(workspace),
    "shell": lambda workspace, sandbox: [Shell(workspace, sandbox=sandbox).run_command],
    "search": lambda *_: [web_search],
    "done": lambda *_: [],  # This tool comes from the `DoneTool` middleware.
}

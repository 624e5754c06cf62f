"""What `--tools` can name, and the tools that each name gives in a workspace."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from statemachine_agent.tools import Files, Shell, calculator, reverse, web_search, word_count

TOOL_SETS: dict[str, Callable[[Path], list[Callable[..., Any]]]] = {
    "calculator": lambda _: [calculator],
    "word_count": lambda _: [word_count],
    "reverse": lambda _: [reverse],
    "files": lambda workspace: [Files(workspace).read_file, Files(workspace).write_file],
    "shell": lambda workspace: [Shell(workspace).run_command],
    "search": lambda _: [web_search],
    "done": lambda _: [],  # This tool comes from the `DoneTool` middleware.
}

"""File tools that stay inside one folder."""

from __future__ import annotations

import os
from pathlib import Path

from statemachine_agent import ToolError, tool
from statemachine_agent.core.settings import check_amount


def existing_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise ValueError(f"the workspace {os.fspath(path)!r} is not a folder; create it first")
    return folder


class Files:
    """The tools `read_file` and `write_file`, for UTF-8 text inside one folder.

    Give an agent the methods: `Agent(model, [files.read_file, files.write_file])`. A path is
    checked after its symlinks are followed, so a link cannot lead out of the folder.

    Args:
        workspace: The folder that the tools stay in. It must exist.
        max_bytes: The size of the largest file that they read or write.

    Raises:
        TypeError: `max_bytes` is not a whole number.
        ValueError: `workspace` is not a folder, or `max_bytes` is negative.
    """

    def __init__(self, workspace: str | os.PathLike[str], *, max_bytes: int = 1_000_000) -> None:
        check_amount("Files: max_bytes", max_bytes, whole=True)
        self.workspace = existing_folder(workspace)
        """The folder that the tools stay in, as an absolute path."""
        self.max_bytes = max_bytes
        """The size of the largest file that the tools read or write."""

    @tool(repeatable=True)
    def read_file(self, path: str) -> str:
        """Read a text file.

        Args:
            path: Relative to the workspace.
        """
        file = self._locate(path)
        try:
            self._check_size(path, file.stat().st_size)
            return file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ToolError(f"{path} is not UTF-8 text (see byte {error.start}).") from error
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from error

    @tool(alone=True)
    def write_file(self, path: str, content: str) -> str:
        """Write a text file, replacing any that is there. Missing folders are created.

        Args:
            path: Relative to the workspace.
            content: The whole text of the file.
        """
        file, data = self._locate(path), content.encode()
        self._check_size(path, len(data))
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        except OSError as error:
            raise ToolError(f"Cannot write {path}: {error.strerror}.") from error
        return f"Wrote {len(data):,} bytes to {path}."

    def _locate(self, path: str) -> Path:
        """Resolve `path`. Raise `ToolError` if it leaves the workspace or is not a regular file."""
        # Resolved again below, because a symlink loop leaves the rest of the path unresolved.
        file = Path(os.path.realpath(self.workspace / path))
        if not file.is_relative_to(self.workspace) or Path(os.path.realpath(file)) != file:
            raise ToolError(f"{path} is outside the workspace.")
        if file.is_dir():
            names = ", ".join(sorted(os.listdir(file))[:100]) or "nothing"
            raise ToolError(f"{path} is a folder. It holds: {names}")
        if file.exists() and not file.is_file():
            raise ToolError(f"{path} is not a regular file.")
        return file

    def _check_size(self, path: str, size: int) -> None:
        if size > self.max_bytes:
            raise ToolError(f"{path} is {size:,} bytes, and the limit is {self.max_bytes:,}.")

"""Finds the files under a folder that Git would not ignore."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_Ignores = list[tuple[Path, Any]]
"""Each folder that has patterns, outermost first, with those patterns."""


def files_under(start: Path, workspace: Path) -> Iterator[Path]:
    """In the order of their names. A link is followed only to a file of the workspace."""
    if not start.is_dir():
        yield start
        return
    ignores = _with_patterns([], workspace, ".git/info/exclude")
    for above in reversed(start.parents):
        if above.is_relative_to(workspace):
            ignores = _with_patterns(ignores, above, ".gitignore")
    waiting = [(start, True, ignores)]
    while waiting:
        path, is_folder, ignores = waiting.pop()
        if not is_folder:
            yield path
            continue
        ignores = _with_patterns(ignores, path, ".gitignore")
        with suppress(OSError), os.scandir(path) as entries:
            for entry in sorted(entries, key=lambda each: each.name, reverse=True):
                inner, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
                is_wanted = entry.name != ".git" and (is_folder or _is_own_file(inner, workspace))
                if is_wanted and not _is_ignored(inner, is_folder, ignores):
                    waiting.append((inner, is_folder, ignores))


def _is_own_file(path: Path, workspace: Path) -> bool:
    return os.path.isfile(path) and (
        not path.is_symlink() or path.resolve().is_relative_to(workspace)
    )


def _with_patterns(ignores: _Ignores, folder: Path, name: str) -> _Ignores:
    from pathspec import GitIgnoreSpec

    file, patterns = folder / name, list[Any]()
    if not os.path.isfile(file) or file.is_symlink():
        return ignores
    for line in file.read_text("utf-8-sig", "replace").splitlines():
        with suppress(ValueError):  # Git also skips a pattern that it cannot read.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [*ignores, (folder, GitIgnoreSpec(patterns))]


def _is_ignored(path: Path, is_folder: bool, ignores: _Ignores) -> bool:
    """The nearest file of patterns that says anything about the path decides."""
    for folder, patterns in reversed(ignores):
        name = path.relative_to(folder).as_posix() + "/" * is_folder
        if (verdict := patterns.check_file(name).include) is not None:
            return bool(verdict)
    return False

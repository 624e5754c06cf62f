"""Finds the files under a folder that Git would not ignore."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path
from typing import NamedTuple


class _Pattern(NamedTuple):
    """One line of a .gitignore. The package pathspec differs from Git on negated folders."""

    parts: list[str]
    ignores: bool
    is_for_folders: bool


_Ignores = list[tuple[Path, list[_Pattern]]]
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
    file = folder / name
    if not os.path.isfile(file) or file.is_symlink():
        return ignores
    lines = (
        re.sub(r"(?<!\\) +$", "", e) for e in file.read_text("utf-8-sig", "replace").splitlines()
    )
    return [*ignores, (folder, [_pattern(each) for each in lines if each and each[0] != "#"])]


def _pattern(line: str) -> _Pattern:
    bare = line.removeprefix("!").removesuffix("/")
    glob = re.sub(r"\\(.)", lambda found: escape(found[1]), bare.replace("[^", "[!"))
    parts = glob.removeprefix("/").split("/") if "/" in glob else ["**", glob]
    # At the end, "**" is all that is inside a folder, and not the folder itself.
    return _Pattern([*parts, "*"] if parts[-1] == "**" else parts, line[0] != "!", line[-1] == "/")


def _is_ignored(path: Path, is_folder: bool, ignores: _Ignores) -> bool:
    """The last pattern that matches, in the nearest file that has one, decides."""
    for folder, patterns in reversed(ignores):
        names = path.relative_to(folder).parts
        for each in reversed(patterns):
            if (is_folder or not each.is_for_folders) and _matches(each.parts, names):
                return each.ignores
    return False


def _matches(parts: list[str], names: tuple[str, ...]) -> bool:
    if not fnmatchcase(names[-1], parts[-1]):
        return False
    reached = {0}
    for part in parts:
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}
    return len(names) in reached

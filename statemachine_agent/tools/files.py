"""File tools that stay inside one folder."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from statemachine_agent import ToolError, tool
from statemachine_agent.core.settings import check_amount

from .text_files import as_shown, as_stored, read_stored, replace
from .walking import files_under

_MOST_NAMES, _MOST_MATCHES, _MOST_CHARACTERS, _LONGEST_LINE = 500, 100, 20_000, 200
_MOST_GLOBS = 256


def existing_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise ValueError(f"the workspace {os.fspath(path)!r} is not a folder; create it first")
    return folder


class Files:
    """Tools that read, write, edit, list and search the UTF-8 text files of one folder.

    Give an agent the methods: `Agent(model, [files.read_file, files.write_file])`. A path is
    checked after its symlinks are followed, so a link cannot lead out of the folder. A write is
    atomic, and keeps the file's line ends, byte order mark and mode.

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
        return as_shown(self._read(path))

    @tool(alone=True)
    def write_file(self, path: str, content: str) -> str:
        """Write a text file, replacing any that is there. Missing folders are created.

        Args:
            path: Relative to the workspace.
            content: The whole text of the file.
        """
        before = ""
        with suppress(ToolError):  # There is no such file yet, or it has no conventions to keep.
            before = self._read(path)
        return f"Wrote {self._write(path, as_stored(content, before)):,} bytes to {path}."

    @tool(alone=True)
    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace one piece of text in a file.

        Args:
            path: Relative to the workspace.
            old: The exact text to replace. It must occur once, so include enough around it.
            new: The text to put in its place.
        """
        before = self._read(path)
        text, old = as_shown(before), as_shown(old)
        if not old:
            raise ToolError("Not changed: `old` is empty. To make a file, use write_file.")
        if (place := text.find(old)) < 0:
            spaced = " ".join(old.split()) in " ".join(text.split())
            hint = "It is there with other whitespace." if spaced else "Read the file again."
            raise ToolError(f"Not changed: `old` was not found in {path}. {hint}")
        line = text.count("\n", 0, place) + 1
        if (second := text.find(old, place + 1)) >= 0:
            lines = f"lines {line} and {text.count(chr(10), 0, second) + 1}"
            raise ToolError(
                f"Not changed: `old` occurs {max(2, text.count(old))} times in {path}, first on "
                f"{lines}. Include more of the text around it, so that it is unique."
            )
        self._write(path, as_stored(text.replace(old, as_shown(new), 1), before))
        return f"Replaced the text at line {line} of {path}."

    @tool(repeatable=True)
    def list_files(self, path: str = ".", glob: str = "*") -> str:
        """List the files in a folder, at any depth. Those that .gitignore names are left out.

        Args:
            path: The folder, relative to the workspace.
            glob: A pattern for the files' names or paths, such as "*.py".
        """
        return _bounded(self._found(path, glob), _MOST_NAMES, "files") or "No file was found."

    @tool(repeatable=True)
    def search_files(
        self, pattern: str, path: str = ".", glob: str = "*", regex: bool = False
    ) -> str:
        """Find the lines that have some text. Files that .gitignore names are left out.

        Args:
            pattern: The text to find.
            path: The folder or file to search, relative to the workspace.
            glob: A pattern for the files' names or paths, such as "*.py".
            regex: Whether `pattern` is a regular expression. With (?i) in front, it ignores case.
        """
        matches = _as_regex(pattern) if regex else lambda line: pattern in line
        find = partial(_find_regex, pattern) if regex else lambda line: line.find(pattern)
        skipped: list[str] = []

        def lines() -> Iterator[str]:
            for name in self._found(path, glob):
                try:
                    text = self.read_file(name)
                except ToolError:
                    skipped.append(name)
                    continue
                for number, line in enumerate(text.split("\n"), 1):
                    if matches(line):
                        start = max(0, find(line) - 80) if len(line) > _LONGEST_LINE else 0
                        yield f"{name}:{number}: {line[start : start + _LONGEST_LINE]}"

        found = _bounded(lines(), _MOST_MATCHES, "matches") or "No line matches."
        if skipped:
            which = f"{len(skipped):,}, such as {skipped[0]}"
            found += f"\n[Files that are too large or not UTF-8 were not searched: {which}]"
        return found

    def _found(self, path: str, glob: str) -> Iterator[str]:
        if not (start := self._inside(path)).exists():
            raise ToolError(f"There is no {path} in the workspace.")
        globs = _spelled_out(glob.removeprefix("./"))
        for file in files_under(start, self.workspace):
            name = file.relative_to(self.workspace).as_posix()
            forms = file.name, name, file.relative_to(start).as_posix()
            if any(fnmatchcase(form, each) for form in forms for each in globs):
                yield name

    def _read(self, path: str) -> str:
        file = self._locate(path)
        try:
            self._check_size(path, file.stat().st_size)
            return read_stored(file)
        except UnicodeDecodeError as error:
            raise ToolError(f"{path} is not UTF-8 text (see byte {error.start}).") from error
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from error

    def _write(self, path: str, text: str) -> int:
        file, data = self._locate(path), text.encode()
        self._check_size(path, len(data))
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            replace(file, data)
        except OSError as error:
            raise ToolError(f"Cannot write {path}: {error.strerror}.") from error
        return len(data)

    def _inside(self, path: str) -> Path:
        # Resolved again below, because a symlink loop leaves the rest of the path unresolved.
        file = Path(os.path.realpath(self.workspace / path))
        if not file.is_relative_to(self.workspace) or Path(os.path.realpath(file)) != file:
            raise ToolError(f"{path} is outside the workspace.")
        return file

    def _locate(self, path: str) -> Path:
        """Resolve `path`. Raise `ToolError` if it leaves the workspace or is not a regular file."""
        file = self._inside(path)
        if file.is_dir():
            names = ", ".join(sorted(os.listdir(file))[:100]) or "nothing"
            raise ToolError(f"{path} is a folder. It holds: {names}")
        if file.exists() and not file.is_file():
            raise ToolError(f"{path} is not a regular file.")
        return file

    def _check_size(self, path: str, size: int) -> None:
        if size > self.max_bytes:
            raise ToolError(f"{path} is {size:,} bytes, and the limit is {self.max_bytes:,}.")


def _spelled_out(glob: str) -> set[str]:
    """The plain patterns that one with "{a,b}" or "**/" stands for."""
    plain, waiting = list[str](), [glob]
    while waiting:
        # The innermost braces go first, so that "{a,{b,c}}" works too.
        if choice := re.search(r"\{([^{}]*)\}", each := waiting.pop()):
            waiting += [
                each[: choice.start()] + e + each[choice.end() :] for e in choice[1].split(",")
            ]
        else:
            plain.append(each)
        if len(plain) + len(waiting) > _MOST_GLOBS:
            raise ToolError(
                f"The glob stands for more than {_MOST_GLOBS} patterns. Use fewer braces."
            )
    return {*plain, *(each.replace("**/", "") for each in plain)}


def _bounded(lines: Iterable[str], most: int, what: str) -> str:
    kept, size = list[str](), 0
    for line in lines:
        if len(kept) == most or (size := size + len(line) + 1) > _MOST_CHARACTERS:
            kept.append(f"[More {what} were left out. Narrow the path or the pattern.]")
            break
        kept.append(line)
    return "\n".join(kept)


def _as_regex(pattern: str) -> Callable[[str], bool]:
    """With Python's `re`, a model's pattern could run for years. This engine takes linear time."""
    import jsonschema_rs

    try:
        options = jsonschema_rs.RegexOptions()
        return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options).is_valid
    except ValueError:
        problem = "is no regular expression, or looks ahead, behind or back"
        raise ToolError(f"{pattern!r} {problem}.") from None


def _find_regex(pattern: str, line: str) -> int:
    """Where the last match in a line starts. The engine says only whether there is one.

    So this bisects for the last place after which the line still has a match. One character is
    kept in front, so that `^` and `\\b` mean what they mean in the whole line.
    """
    after_first = _as_regex(rf"[\s\S](?:{pattern})")
    return bisect_left(range(len(line)), True, key=lambda start: not after_first(line[start:]))

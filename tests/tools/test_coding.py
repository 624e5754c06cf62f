"""Editing, listing and searching, and what a write keeps."""

import os
import subprocess

import pytest

from statemachine_agent import ToolError
from statemachine_agent.tools import Files

from ..cast import python


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.mark.parametrize(
    "stored", [b"\xef\xbb\xbfa\r\nb\r\nc", b"a\rb\rc\r", b"a\nb\r\nc\n", b"\xef\xbb\xbfb"]
)
@pytest.mark.parametrize("how", ["write", "edit"])
def test_one_changed_character_changes_one_byte(files, tmp_path, stored, how):
    (file := tmp_path / "f").write_bytes(stored)
    file.chmod(0o751)
    if how == "write":
        files.write_file("f", files.read_file("f").replace("b", "x"))
    else:
        files.edit_file("f", "b", "x")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (stored.replace(b"b", b"x"), 0o751)


def test_new_lines_get_the_files_usual_end_and_the_others_keep_theirs(files, tmp_path):
    (tmp_path / "f").write_bytes(b"a\r\nb\r\nc\r\nd\n")
    files.edit_file("f", "a\nb", "a\nnew\nb")
    assert (tmp_path / "f").read_bytes() == b"a\r\nnew\r\nb\r\nc\r\nd\n"


@pytest.mark.parametrize(
    ("old", "words"),
    [
        ("z", "not found"),
        ("x\ty", "other whitespace"),
        ("y", "2 times in f, first on lines 1 and 2"),
        ("aa", "2 times"),
        ("", "empty"),
    ],
)
def test_an_edit_needs_exactly_one_place(files, old, words):
    files.write_file("f", "x y\ny aaa")
    with pytest.raises(ToolError, match=words):
        files.edit_file("f", old, "new")
    assert files.read_file("f") == "x y\ny aaa"


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    (tmp_path / "f").write_text("a" * 20_000)
    code = """
    import resource
    from statemachine_agent.tools import Files
    write = Files(".").write_file
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    write("f", "b" * 20_000)
    """
    assert "Cannot write f: File too large" in python(code, cwd=tmp_path).stderr
    assert (os.listdir(tmp_path), (tmp_path / "f").read_text()) == (["f"], "a" * 20_000)


def test_utf_16_is_refused_and_not_misread(files, tmp_path):
    (tmp_path / "f").write_bytes("text".encode("utf-16-le"))
    with pytest.raises(ToolError, match="not UTF-8"):
        files.read_file("f")
    assert files.search_files("text").endswith("were not searched: 1, such as f]")


def test_listing_and_searching_heed_gitignore_and_stay_inside(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "secret").write_text("needle")
    files = Files(tmp_path / "work")
    for name in (
        "a.py",
        "a.log",
        "build/b.py",
        ".git/config",
        "src/c.py",
        "src/keep.log",
        "src/d.py",
    ):
        files.write_file(name, "one\nthe needle(\n")
    files.write_file(".gitignore", "\ufeff*.log\r\n/build/\r\n!\r\n")
    files.write_file("src/.gitignore", "!keep.log\nd.py\n")
    for name, target in {"link": "../secret", "up": "..", "loop": "loop"}.items():
        (files.workspace / name).symlink_to(target)
    assert files.list_files().split() == [
        ".gitignore",
        "a.py",
        "src/.gitignore",
        "src/c.py",
        "src/keep.log",
    ]
    assert files.list_files(glob="**/*.py").split() == ["a.py", "src/c.py"]
    assert (
        files.search_files("needle(", "src")
        == "src/c.py:2: the needle(\nsrc/keep.log:2: the needle("
    )
    assert files.search_files("(?i)^O.E$", "a.py", regex=True) == "a.py:1: one"
    with pytest.raises(ToolError, match="outside the workspace"):
        files.search_files("needle", "up")


def test_output_is_bounded_and_no_pattern_runs_away(files, tmp_path):
    for number in range(600):
        (tmp_path / f"{number}.txt").write_text("a" * 1000 + "!\n")
    for said in (files.list_files(), files.search_files("a!")):
        assert (len(said) < 21_000, "were left out" in said) == (True, True)
    assert files.search_files("^(a+)+$", regex=True) == "No line matches."


@pytest.mark.parametrize(
    "lines",
    [
        "*\n!*/\n!*.py",
        "data/**\n!data/b.csv",
        "data/**\n!data/**/\n!.keep",
        "/a.py\nraw/\n*.cs[u-w]  \n\\#c",
        "**/raw/*\nsrc/**/b.py",
    ],
)
@pytest.mark.needs("git")
def test_the_same_files_are_listed_as_git_lists(files, tmp_path, lines):
    for name in (
        "a.py",
        "#c",
        "src/a.py",
        "src/b.py",
        "src/x/b.py",
        "data/b.csv",
        "data/raw/.keep",
    ):
        files.write_file(name, "")
    files.write_file(".gitignore", lines)
    command = "git init -q && git ls-files --others --exclude-standard"
    by_git = subprocess.check_output(command, shell=True, cwd=tmp_path, text=True)
    assert sorted(files.list_files().split()) == sorted(by_git.split())

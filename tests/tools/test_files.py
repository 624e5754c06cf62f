import os

import pytest

from statemachine_agent import ToolError
from statemachine_agent.tools import Files


@pytest.fixture
def files(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work-secret").write_text("secret")
    return Files(tmp_path / "work", max_bytes=100)


def test_writing_creates_folders_and_reading_gives_the_text_back(files):
    assert files.write_file("a/b/c.txt", "caf\u00e9\n") == "Wrote 6 bytes to a/b/c.txt."
    assert files.read_file("a/../a/b/c.txt") == "caf\u00e9\n"
    assert files.read_file(str(files.workspace / "a/b/c.txt")) == "caf\u00e9\n"


@pytest.mark.parametrize(
    "path",
    ["../work-secret", "{out}/work-secret", "link", "up/work-secret", "dangling", "loop/../link"],
)
def test_no_path_leads_out(files, tmp_path, path):
    links = {"link": "../work-secret", "up": "..", "dangling": "../new", "loop": "loop"}
    for name, target in links.items():
        (files.workspace / name).symlink_to(target)
    path = path.format(out=tmp_path)
    for attempt in (lambda: files.read_file(path), lambda: files.write_file(path, "x")):
        with pytest.raises(ToolError, match="outside the workspace"):
            attempt()
    assert sorted(os.listdir(tmp_path)) == ["work", "work-secret"]
    assert (tmp_path / "work-secret").read_text() == "secret"


def test_a_link_that_stays_inside_is_followed(files):
    files.write_file("real", "text")
    (files.workspace / "alias").symlink_to("real")
    assert files.read_file("alias") == "text"


def test_a_file_saved_on_windows_reads_like_a_clean_one(files):
    (files.workspace / "a").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert files.read_file("a") == "one\ntwo\n"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing", "No such file"),
        (".", "is a folder. It holds: big, latin, pipe"),
        ("latin", r"not UTF-8 text \(see byte 3\)"),
        ("big", "101 bytes, and the limit is 100"),
        ("pipe", "not a regular file"),
    ],
)
def test_what_cannot_be_read_says_why(files, path, message):
    (files.workspace / "latin").write_bytes(b"caf\xe9!")
    (files.workspace / "big").write_bytes(b"x" * 101)
    os.mkfifo(files.workspace / "pipe")
    with pytest.raises(ToolError, match=message):
        files.read_file(path)


def test_a_refused_write_leaves_the_file_as_it_was(files):
    files.write_file("a", "kept")
    with pytest.raises(ToolError, match="the limit is 100"):
        files.write_file("a", "x" * 101)
    assert files.read_file("a") == "kept"


def test_the_workspace_must_exist(tmp_path):
    with pytest.raises(ValueError, match="is not a folder"):
        Files(tmp_path / "missing")


@pytest.mark.parametrize("glob", ["{src,lib}/*.{py,js}", "{src/*.py,lib/*.{js,py}}"])
def test_a_glob_may_have_several_braces(files, glob):
    for name in ("src/a.py", "lib/b.js", "lib/c.txt", "docs/d.py"):
        files.write_file(name, "")
    assert files.list_files(glob=glob).split() == ["lib/b.js", "src/a.py"]


def test_a_glob_that_stands_for_too_many_patterns_is_refused(files):
    with pytest.raises(ToolError, match="more than 256 patterns"):
        files.list_files(glob="{a,b}" * 40)


@pytest.mark.parametrize("pattern", [r"need\w+ \d+", r"\bneedle", r"(?i)NEEDLE"])
def test_the_excerpt_of_a_long_line_shows_what_a_regular_expression_matched(tmp_path, pattern):
    (tmp_path / "a.txt").write_text(f"{'hay ' * 500}needle 42{' hay' * 500}")
    assert "needle 42" in Files(tmp_path).search_files(pattern, regex=True)

"""The package as users get it. pip fetches the dependencies, so `make test` leaves these out."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from ..pages import ROOT, commands_in

pytestmark = pytest.mark.install


def run(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, as a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(sys.executable, "-m", "build", cwd=repository)  # By way of the sdist.
    return next((repository / "dist").glob("*.whl"))


def test_the_wheel_holds_every_source_file_under_one_import_name(repository, wheel):
    tracked = run("git", "ls-files", "statemachine_agent", "middleware", "diagrams", cwd=repository)
    sources = {
        f"statemachine_agent/{name.removeprefix('statemachine_agent/')}"
        for name in tracked.splitlines()
        if not (repository / name).is_symlink()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_with_and_without_the_renderer(
    source, repository, wheel, tmp_path
):
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{repository}"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    tools = tmp_path / "env/bin"
    for extra, drawn in [("", "loop.dot"), ("[render]", "loop.svg")]:
        run(tools / "pip", "install", f"statemachine-agent{extra} @ {url}")
        out = run(tools / "statemachine-agent", "demo", cwd=tmp_path, env={"PATH": ""})
        assert "halted (max_turns)" in out
        assert "call_model" in (tmp_path / drawn).read_text()
    names = "import importlib.metadata as m; print([name for name, owners in"
    names += " m.packages_distributions().items() if 'statemachine-agent' in owners])"
    assert run(tools / "python", "-c", names, cwd=tmp_path) == "['statemachine_agent']\n"


def test_the_base_install_is_at_most_40_mb_with_its_bytecode(wheel, tmp_path):
    run(sys.executable, "-m", "pip", "install", "--compile", "--target", tmp_path, wheel)
    size = sum(each.stat().st_size for each in tmp_path.rglob("*") if each.is_file())
    print(f"{size / 1e6:.1f} MB")
    assert size <= 40e6


def test_the_commands_of_the_readme_work_in_a_new_clone(repository):
    """The suite that `make test` starts is cut down to one file."""
    env = os.environ | {"PYTEST_ADDOPTS": "tests/test_examples.py"}
    demo, tests = (
        run(command, shell=True, cwd=repository, env=env)
        for command in commands_in(ROOT / "README.md")
    )
    assert ("halted (max_turns)" in demo, " passed" in tests) == (True, True)
    assert (repository / "loop.svg").exists()

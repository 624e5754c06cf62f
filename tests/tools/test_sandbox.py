"""Real bubblewrap, against files and a loopback server that each test makes."""

import asyncio
import os
import shutil
import socket
import sys

import pytest

from statemachine_agent import ToolError
from statemachine_agent.tools import Shell

from ..cast import eventually, python
from .test_shell import all_have_died, run  # noqa: F401

needs_bubblewrap = pytest.mark.needs("bwrap")


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "secret").write_text("secret")
    return tmp_path / "work"


@needs_bubblewrap
def test_python_is_found_where_the_path_leads_only_to_folders_outside(work, monkeypatch):
    shell = Shell(work, sandbox=True)
    monkeypatch.setenv("PATH", str(work.parent))
    assert asyncio.run(shell.run_command("python3 -c 'import attrs; print(1)'")) == "1\n"


@needs_bubblewrap
def test_a_command_writes_the_workspace_and_a_private_folder_and_has_this_python(work):
    command = f"echo a > a; echo b > /tmp/only-inside; {sys.executable} -c 'import attrs; print(1)'"
    assert run(work, command, sandbox=True) == "1\n"
    assert ((work / "a").read_text(), os.path.exists("/tmp/only-inside")) == ("a\n", False)


@needs_bubblewrap
def test_it_reads_what_it_is_given_and_nothing_else(work, tmp_path):
    (work / "link").symlink_to(secret := tmp_path / "secret")
    for command in ("cat ../secret", "cat link"):
        with pytest.raises(ToolError, match="No such file"):
            run(work, command, sandbox=True)
    assert run(work, "cat link", sandbox=True, read_only=[secret]) == "secret"
    with pytest.raises(ToolError, match="Read-only"):
        run(work, "echo changed > link", sandbox=True, read_only=[secret])
    asked = f"for each in / /usr /etc {sys.prefix}/lib; do test -w $each && echo $each; done; true"
    assert run(work, asked, sandbox=True) == "[no output]"


@needs_bubblewrap
def test_it_has_the_network_only_if_it_is_given(work):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()})"
        command = f'{sys.executable} -c "{code}"'
        assert run(work, command, sandbox=True, network=True) == "[no output]"
        with pytest.raises(ToolError, match="refused"):
            run(work, command, sandbox=True)


@needs_bubblewrap
def test_it_sees_no_other_process_and_few_variables(work, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "a-secret")
    assert int(run(work, "ls -d /proc/[0-9]* | wc -l", sandbox=True)) < 6
    assert "a-secret" not in run(work, "env; cat /proc/1/environ; true", sandbox=True)


@needs_bubblewrap
def test_a_process_in_a_session_of_its_own_dies_with_its_host(tmp_path, all_have_died):  # noqa: F811
    code = """
    import asyncio, os
    from statemachine_agent.tools import Shell
    async def main():
        command = "setsid sh -c 'exec 3> alive; touch began; sleep 600' & wait"
        task = asyncio.create_task(Shell(".", sandbox=True).run_command(command))
        while not os.path.exists("began") and not task.done():
            await asyncio.sleep(0.01)
        os.kill(os.getpid(), 9)
    asyncio.run(main())
    """
    python(code, cwd=tmp_path)
    assert eventually((tmp_path / "began").exists)
    assert all_have_died()


def test_with_no_sandbox_to_be_had_it_refuses_as_it_is_built(work, monkeypatch):
    monkeypatch.setenv("PATH", str(work))
    with pytest.raises(OSError, match="install the package bubblewrap"):
        Shell(work, sandbox=True)
    (work / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    (work / "bwrap").chmod(0o755)
    with pytest.raises(OSError, match="cannot make a sandbox: no namespaces"):
        Shell(work, sandbox=True)
    with pytest.raises(ValueError, match="add sandbox=True"):
        Shell(work, network=False)


def test_the_stores_url_and_password_reach_no_command(work, monkeypatch):
    url = "postgresql://me:hunter22@127.0.0.1/runs"
    given = {
        "STATEMACHINE_AGENT_STORE": url,
        "DATABASE_URL": url,
        "PGPASSWORD": "hunter22",
        "A": "kept",
    }
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    said = run(work, "env")
    assert ("hunter22" in said, "A=kept" in said) == (False, True)


@needs_bubblewrap
@pytest.mark.parametrize("linked", ["workspace", "read_only", "both"])
def test_a_path_stays_read_only_when_it_is_named_through_a_symlink(work, tmp_path, linked):
    (work / ".git").mkdir()
    (link := tmp_path / "link").symlink_to(work)
    workspace = work if linked == "read_only" else link
    protected = (work if linked == "workspace" else link) / ".git"
    with pytest.raises(ToolError, match="Read-only"):
        run(workspace, "echo a > a; echo b > .git/config", sandbox=True, read_only=[protected])
    assert (os.listdir(work / ".git"), (work / "a").exists()) == ([], True)


def pretend_bubblewrap(folder, monkeypatch, script):
    (program := folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@needs_bubblewrap
def test_it_works_on_a_bubblewrap_that_cannot_limit_the_size_of_tmp(work, tmp_path, monkeypatch):
    old = f"""case " $* " in
        *" --help "*) echo "usage: bwrap --tmpfs DEST";;
        *" --size "*) echo "bwrap: Unknown option --size" >&2; exit 1;;
        *) exec {shutil.which("bwrap")} "$@";;
    esac"""
    pretend_bubblewrap(tmp_path, monkeypatch, old)
    assert run(work, "echo a > /tmp/a; cat /tmp/a", sandbox=True) == "a\n"


def test_the_error_gives_the_remedy_where_apparmor_stops_bubblewrap(work, tmp_path, monkeypatch):
    denied = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    pretend_bubblewrap(tmp_path, monkeypatch, denied)
    with pytest.raises(OSError, match=f"AppArmor.*profile bwrap {tmp_path}/bwrap flags"):
        Shell(work, sandbox=True)

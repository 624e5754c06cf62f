"""A tool that runs commands, in a sandbox or with all the rights of this process."""

from __future__ import annotations

import asyncio
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from statemachine_agent import OutcomeUnknown, ToolError, tool
from statemachine_agent.core.concurrency.processes import can_kill_groups, process_group
from statemachine_agent.core.concurrency.threads import in_thread
from statemachine_agent.core.settings import check_amount
from statemachine_agent.secrets import environment_without_secrets

from .files import existing_folder
from .sandbox import Sandbox


class Shell:
    """The tool `run_command`, which runs a shell command.

    Give an agent the method: `Agent(model, [shell.run_command])`. Without `sandbox`, a command can
    do whatever this process can. When the shell exits, its time is up or this process dies, the
    command's whole process group is killed.

    Args:
        workspace: The folder that each command starts in. It must exist.
        timeout: The most seconds that one command may take.
        max_bytes: The most output to keep. Of a longer output, the start and the end are kept.
        env: The command's whole environment. Its output goes to the model, so by default it is this
            process's without the `*_API_KEY` and `*_AUTH_TOKEN` variables and the store's URL and
            password. In a sandbox it is only a few harmless ones, such as `PATH` and `LANG`.
        sandbox: Whether to confine each command with bubblewrap. It can then write only the
            workspace and a private `/tmp`, and read only the system and this Python. It has no
            network, and sees no other process.
        network: Whether a command in the sandbox has this machine's network; by default not.
        read_only: More files and folders that a command in the sandbox may read, and not write.

    Raises:
        TypeError: `timeout` is not a number, or `max_bytes` is not a whole number.
        ValueError: `workspace` is not a folder, `timeout` is negative or not finite, or `max_bytes`
            is below 2; or `network=False` or `read_only` is given without `sandbox`.
        OSError: The system is Windows, where a command's children could not be ended; or a
            sandbox is asked for, and this system cannot make one.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        *,
        timeout: float = 60,
        max_bytes: int = 20_000,
        env: Mapping[str, str] | None = None,
        sandbox: bool = False,
        network: bool | None = None,
        read_only: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        if not sandbox and (network is False or read_only):
            raise ValueError(
                "Shell: only a sandbox can hold to network= and read_only=; add sandbox=True"
            )
        if not can_kill_groups():
            raise OSError(
                "Shell does not work on Windows, where it could not end all that a command "
                "starts; run the agent under WSL"
            )
        check_amount("Shell: timeout", timeout)
        check_amount("Shell: max_bytes", max_bytes, whole=True, least=2)
        self.workspace = existing_folder(workspace)
        """The folder that each command starts in, as an absolute path."""
        self.timeout = timeout
        """The most seconds that one command may take."""
        self.max_bytes = max_bytes
        """The most bytes of output to keep."""
        self.env = env
        """The command's environment, or `None` for the default."""
        paths = [read_only] if isinstance(read_only, str | os.PathLike) else read_only
        self.sandbox, self.network = bool(sandbox), bool(network) or not sandbox
        """Whether commands are confined, and whether they can reach the network."""
        self.read_only = [Path(each).expanduser().absolute() for each in paths]
        """The further paths that a command in the sandbox can read, and cannot write."""
        self._sandbox = Sandbox(self.workspace, bool(network), self.read_only) if sandbox else None

    @tool(alone=True)
    async def run_command(self, command: str) -> str:
        """Run a shell command in the workspace, and return its stdout and stderr."""
        env, sandbox = self.env, self._sandbox
        if env is None:
            env = sandbox.environment() if sandbox else environment_without_secrets()
        output = _Output(self.max_bytes)
        with process_group(
            sandbox.around(command) if sandbox else command,
            shell=sandbox is None,
            cwd=self.workspace,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        ) as process:
            reading = in_thread(lambda: output.read(process.stdout))  # type: ignore[arg-type]
            exited, _ = await asyncio.wait([in_thread(process.wait)], timeout=self.timeout)
        # The wait is limited because a process that left the group may never close the pipe.
        await asyncio.wait([reading], timeout=1)
        if not exited:
            raise OutcomeUnknown(f"{output}\n[killed after {self.timeout:g} s]".lstrip("\n"))
        if process.returncode:
            raise ToolError(f"{output}\n[exit code {process.returncode}]".lstrip("\n"))
        return str(output) or "[no output]"


class _Output:
    """The head and tail of a stream, in bounded memory."""

    def __init__(self, most: int) -> None:
        self._half = most // 2
        self._head = self._tail = b""
        self._size = 0

    def read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(65536):
                room = self._half - len(self._head)
                self._size += len(chunk)
                self._head += chunk[:room]
                self._tail = (self._tail + chunk[room:])[-self._half :]

    def __str__(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes were cut]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")

"""A script that starts an MCP server, and makes sure that it does not outlive the agent.

The script leads a process group of its own, and the server inherits its stdin and stdout. It kills
the whole group when the server exits, or when the agent closes those pipes or dies, even by
SIGKILL.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

assert sys.platform != "win32"  # There the MCP SDK ends the server, through a job object.

GRACE = 0.5
"""The seconds that the server gets to exit before SIGTERM, and again before SIGKILL."""


def keep(command: list[str]) -> None:
    parent = os.getppid()
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(str(error))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hung_up = select.poll()
    hung_up.register(0, select.POLLHUP)
    while server.poll() is None and os.getppid() == parent and not hung_up.poll(50):
        pass
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired):
            server.wait(GRACE)
        os.killpg(os.getpid(), number)


if __name__ == "__main__":
    keep(sys.argv[1:])

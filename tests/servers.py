"""The real Temporal development server and a real PostgreSQL server, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .cast import eventually
from .loopback import free_port

PROGRAMS = Path(__file__).parents[1] / ".e2e/servers/bin"
OFFLINE = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextmanager
def running(command, ending=signal.SIGKILL, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.send_signal(ending)


@contextmanager
def postgres():
    """Gives a function that makes a new database and returns its URL, and has `restart()`."""
    import psycopg

    folder, port, programs, options = tempfile.mkdtemp(), free_port(), PROGRAMS, dict(QUIET)
    if os.getuid() == 0:
        # It will not run as root, and another user may be unable to read this checkout.
        programs = max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=programs / "x"
        ).parent
        options |= {"user": "nobody", "cwd": folder}
        shutil.chown(folder, "nobody")
    set_up = [programs / "initdb", "-D", folder, "-U", "agent", "-A", "trust", "--no-sync"]
    subprocess.run([*set_up, "-E", "UTF8", "--no-locale"], check=True, **options)
    root, names = f"postgresql://agent:a-secret-word@127.0.0.1:{port}", iter(range(10**6))

    def new_database():
        with suppress(psycopg.OperationalError), psycopg.connect(f"{root}/postgres") as db:
            db.autocommit, name = True, f"db{next(names)}"
            db.execute(f"CREATE DATABASE {name}")
            return f"{root}/{name}"

    command = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", ""]

    def start():
        server.enter_context(running(command, signal.SIGQUIT, **options))
        eventually(new_database)

    def restart():
        """As after a crash: no connection is told."""
        server.close()
        start()

    new_database.restart = restart
    try:
        with ExitStack() as server:
            start()
            yield new_database
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def temporal():
    """Gives its address and its process."""
    address = f"127.0.0.1:{(port := free_port())}"
    command = [PROGRAMS / "temporal", "server", "start-dev", "--ip", "127.0.0.1", "--port", port]
    command += ["--headless", *OFFLINE]
    # By default it hands out tasks 20 times a second, so that each step would take 100 ms.
    command += ["--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"]
    with running(command, **QUIET) as process:
        eventually(lambda: is_up(address))
        yield address, process


def is_up(address):
    probe = [PROGRAMS / "temporal", "workflow", "count", "--address", address]
    return subprocess.run(probe, **QUIET).returncode == 0

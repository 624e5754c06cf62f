"""Real servers on loopback: Temporal's development server, PostgreSQL and PgBouncer."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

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
def postgres(*settings):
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
    command += settings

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
def pgbouncer(url, mode):
    """Gives the URL of the same database behind a PgBouncer in this mode."""
    port, database = free_port(), urlsplit(url)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={database.port} user=agent\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\n"
        )
        os.chmod(folder, 0o755)
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        options = QUIET | ({"user": "nobody"} if os.getuid() == 0 else {})
        with running([program, f"{folder}/pgbouncer.ini"], cwd=folder, **options):
            eventually(lambda: is_listening(port))
            yield url.replace(f":{database.port}/", f":{port}/")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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

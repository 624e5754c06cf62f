import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from statemachine_agent.testing import FakeClock

from . import servers
from .loopback import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would each process that a test interrupts.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


PACKAGES = {"bwrap": "bubblewrap", "dot": "graphviz"}


def pytest_collection_modifyitems(config, items):
    """Skip each test whose program is missing, unless those tests were asked for by name."""
    for item in items if config.option.markexpr != "needs" else ():
        for program in (each for mark in item.iter_markers("needs") for each in mark.args):
            if not shutil.which(program):
                package = PACKAGES.get(program, program)
                item.add_marker(pytest.mark.skip(f"needs {program}, from the package {package}"))


def pytest_collection_finish():
    """Spare the garbage collector from walking the SDKs and the tests again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_real_vendor(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "TEMPORAL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """An empty current folder, and this environment's programs on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def new_database():
    with servers.postgres() as make:
        yield make


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or pytest.fail("these tests need `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )

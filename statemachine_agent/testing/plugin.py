"""The pytest plugin, which pytest finds by itself: a fake clock, and transition coverage."""

from __future__ import annotations

from pathlib import Path

import pytest

from statemachine_agent import Run
from statemachine_agent.core.engine.scope import Scope

from .fake_clock import FakeClock


@pytest.fixture
def fake_clock() -> FakeClock:
    """A clock for `Agent(clock=...)`, on which a minute's sleep passes at once."""
    return FakeClock()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("statemachine-agent")
    group.addoption(
        "--transition-coverage",
        action="store_true",
        help="list the edges and halts that no test took",
    )
    group.addoption(
        "--transition-diagrams",
        metavar="DIR",
        type=Path,
        help="do that, and also draw each machine in DIR",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.transition_coverage or config.option.transition_diagrams:
        config.pluginmanager.register(_Reporter(config))


class _Reporter:
    def __init__(self, config: pytest.Config) -> None:
        from .coverage import Coverage

        self._coverage = coverage = Coverage()
        commit = Scope.commit

        def commit_and_record(scope: Scope, run: Run) -> Run:
            coverage.record(scope.agent, run)
            return commit(scope, run)

        # The engine is patched, so that it need not carry a hook that only tests would use.
        patch = pytest.MonkeyPatch()
        patch.setattr(Scope, "commit", commit_and_record)
        config.add_cleanup(patch.undo)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("transition coverage")
        for line in self._coverage.lines(terminalreporter.config.option.transition_diagrams):
            terminalreporter.line(line)

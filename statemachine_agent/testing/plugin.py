"""The pytest plugin, which pytest finds by itself: a fake clock, coverage and whole stories."""

from __future__ import annotations

import math
import traceback
from argparse import ArgumentTypeError
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import pytest

from statemachine_agent import Run
from statemachine_agent.core.engine.scope import Scope

from .fake_clock import FakeClock


@pytest.fixture
def fake_clock() -> FakeClock:
    """A clock for `Agent(clock=...)`, on which a minute's sleep passes at once."""
    return FakeClock()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None]:
    """Add the proof's full explanation to a failed `assert prove(...)`. pytest would shorten it."""
    try:
        return (yield)
    except AssertionError as error:
        from statemachine_agent.policy import Proof

        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        # The rewritten assert keeps the value of each of its parts in a local variable.
        stories = {each.story for each in frame.f_locals.values() if type(each) is Proof}
        for story in stories:
            if story[:60] in str(error) and story not in str(error):
                error.add_note(story.replace(" (1) ", "\n(1) ").replace(". (", ".\n("))
        raise


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("statemachine-agent")
    group.addoption(
        "--transition-coverage",
        action="store_true",
        help="list the edges, halts, rules and moves that no test took",
    )
    group.addoption(
        "--transition-diagrams",
        metavar="DIR",
        type=Path,
        help="do that, and also draw each machine in DIR",
    )
    group.addoption(
        "--transition-fail-under",
        metavar="PERCENT",
        type=_percent,
        help="do that, and exit 1 if the tests took less than this share of them",
    )


def _percent(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (percent := float(text)) <= 100:
            return percent
    raise ArgumentTypeError(f"{text!r} is not a number from 0 to 100")


def pytest_configure(config: pytest.Config) -> None:
    option = config.option
    is_gate = option.transition_fail_under is not None
    if option.transition_coverage or option.transition_diagrams or is_gate:
        config.pluginmanager.register(_Reporter(config))


class _Reporter:
    def __init__(self, config: pytest.Config) -> None:
        from .coverage import Coverage

        self._coverage = coverage = Coverage()
        self._least: float | None = config.option.transition_fail_under
        commit = Scope.commit

        def commit_and_record(scope: Scope, run: Run) -> Run:
            coverage.record(scope.agent, scope.committed, run)
            return commit(scope, run)

        # The engine is patched, so that it need not carry a hook that only tests would use.
        patch = pytest.MonkeyPatch()
        patch.setattr(Scope, "commit", commit_and_record)
        config.add_cleanup(patch.undo)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (to_main_process := getattr(session.config, "workeroutput", None)) is not None:
            to_main_process["transition coverage"] = self._coverage.dumped()
        elif self._falls_short(session.config) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        """A worker of pytest-xdist has ended. One that crashed has sent nothing."""
        if dumped := getattr(node, "workeroutput", {}).get("transition coverage"):
            self._coverage.merge(dumped)

    def _falls_short(self, config: pytest.Config) -> bool:
        return not config.option.collectonly and self._coverage.percent < (self._least or 0)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("transition coverage")
        for line in self._coverage.lines(terminalreporter.config.option.transition_diagrams):
            terminalreporter.line(line)
        total = f"total {math.floor(self._coverage.percent * 10) / 10:g}%"
        if self._least is None:
            terminalreporter.line(total)
        elif self._falls_short(terminalreporter.config):
            terminalreporter.line(f"{total}, FAILED: below the {self._least:g}% required", red=True)
        else:
            terminalreporter.line(f"{total}, at least the {self._least:g}% required", green=True)

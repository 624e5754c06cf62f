"""The `statemachine-agent` command."""

from __future__ import annotations

from collections.abc import Sequence

import click

from statemachine_agent.stores import StoreError

from .audit import audit
from .browse import runs, show
from .delete import delete
from .demo import demo
from .diagram import diagram
from .examine import check
from .exits import Exit, Failure
from .fork import fork
from .replay import replay
from .resume import resume
from .run import chat, run
from .stats import stats
from .terminal import say
from .worker import worker


class _InTheGivenOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InTheGivenOrder,
    epilog="Exit codes: 0 done, 1 could not start, 2 usage, 3 halted, 4 paused, 130 interrupted.",
    no_args_is_help=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(
    package_name="statemachine-agent", message="%(version)s", help="Print the version."
)
def app() -> None:
    """Run a tool-using language model as a state machine, with limits that hold."""


_RUNNING = demo, run, chat, resume, fork, worker
for command in (*_RUNNING, runs, show, stats, delete, diagram, check, audit, replay):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code. An expected error is printed as one line."""
    try:
        return app(arguments, prog_name="statemachine-agent", standalone_mode=False) or Exit.DONE
    except (Failure, StoreError, ImportError) as failure:
        say(f"error: {' '.join(str(failure).split())}", "red")
        return failure.code if isinstance(failure, Failure) else Exit.FAILED
    except click.ClickException as error:
        say(f"error: {' '.join(error.format_message().split())} (see --help)", "red")
        return error.exit_code
    except (KeyboardInterrupt, click.Abort):
        return Exit.INTERRUPTED

"""The `statemachine-agent` command."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer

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

app = typer.Typer(
    help="Run a tool-using language model as a state machine, with limits that hold.",
    epilog="Exit codes: 0 done, 1 could not start, 2 usage, 3 halted, 4 paused, 130 interrupted.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)
_RUNNING = demo, run, chat, resume, fork, worker
for command in (*_RUNNING, runs, show, stats, delete, diagram, check, audit, replay):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(version("statemachine-agent"), stderr=False)
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code. An expected error is printed as one line."""
    try:
        return app(arguments, prog_name="statemachine-agent", standalone_mode=False) or Exit.DONE
    except (Failure, StoreError, ImportError) as failure:
        say(f"error: {' '.join(str(failure).split())}", "red")
        return failure.code if isinstance(failure, Failure) else Exit.FAILED
    except typer.TyperException as error:
        say(f"error: {' '.join(error.format_message().split())} (see --help)", "red")
        return error.exit_code
    except (KeyboardInterrupt, typer.Abort):
        return Exit.INTERRUPTED

"""The commands that look at an agent without running it: `diagram` and `check`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import statemachine_agent
from statemachine_agent import Run
from statemachine_agent.core.printable import one_line
from statemachine_agent.diagrams import NoRenderer, export
from statemachine_agent.diagrams.files import SUFFIXES, suffix_of

from .exits import Exit, Failure, failing_with
from .flags import RequiredAgent
from .loading import load_agent
from .terminal import say


def diagram(
    agent: RequiredAgent,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help=f"The file to write, as one of: {' '.join(SUFFIXES)}",
        ),
    ],
    run: Annotated[
        Path | None, Option(metavar="FILE", help="A run from run.to_json(), to show its path.")
    ] = None,
) -> None:
    """Draw an agent's machine. It shows the middleware, and every way that a run can end."""
    with failing_with(Exit.USAGE):
        suffix_of(output)
    loaded = load_agent(agent)
    with failing_with(Exit.FAILED):
        try:
            export(loaded, output, _read(run) if run else None)
        except NoRenderer as missing:
            raise Failure(f"{missing} (.dot and .mmd need nothing)") from None
    say(f"wrote {output}")


def _read(file: Path) -> Run:
    try:
        return Run.from_json(file.read_bytes())
    except (OSError, ValueError) as error:
        advice = "for a run in a store, use: show RUN_ID --store FILE -o run.svg"
        raise Failure(f"--run {file}: {getattr(error, 'strerror', error)}; {advice}") from None


def check(
    agent: RequiredAgent,
    write: Annotated[
        Path | None, Option(metavar="FILE", help="Record what the agent may do in this lock file.")
    ] = None,
    against: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also exit 1 if it may do more than this one says."),
    ] = None,
) -> int:
    """Check that an agent must end, and list what governs its tools. It exits 1 on a finding."""
    from statemachine_agent.policy.lock import lock_of, widenings

    if write and against:
        raise Failure("give either --write or --against", Exit.USAGE)
    loaded, wider = load_agent(agent), []
    report = statemachine_agent.check(loaded)
    say(str(report), stderr=False)
    try:
        if write:
            text = lock_of(loaded)
            write.parent.mkdir(parents=True, exist_ok=True)
            write.write_text(text, "utf-8", newline="\n")
            say(f"wrote {write}")
        elif against:
            data = against.read_bytes()
            wider = widenings(loaded, data.decode(json.detect_encoding(data)))
            verdict = "The agent may now do more than" if wider else "The agent may do no more than"
            say(f"\n{verdict} {against} says{':' if wider else '.'}", stderr=False)
    except (OSError, ValueError) as error:
        raise Failure(f"{write or against}: {getattr(error, 'strerror', error)}") from None
    for each in wider:
        say(f"  {one_line(each, 2000)}", stderr=False)
    return Exit.DONE if report and not wider else Exit.FAILED

"""The `diagram` command."""

from __future__ import annotations

from pathlib import Path

from click import option

from statemachine_agent import Run
from statemachine_agent.diagrams import NoRenderer
from statemachine_agent.diagrams.chart import PARTS
from statemachine_agent.diagrams.files import SUFFIXES, chart_for, content_of, suffix_of
from statemachine_agent.diagrams.markdown import with_block
from statemachine_agent.diagrams.mermaid import flowchart

from . import flags as f
from .exits import Exit, Failure, failing_with
from .loading import load_agent
from .terminal import say

_OUTPUT = f"The file to write, as one of: {' '.join(SUFFIXES)}"
_INTO = "Keep a Mermaid block in this Markdown file, and leave the rest of it alone."


@f.required_agent
@option("--output", "-o", metavar="FILE", type=Path, help=_OUTPUT)
@option("--run", metavar="FILE", type=Path, help="A run from run.to_json(), to show its path.")
@option("--only", metavar="PART", help=f"Draw one part, of: {', '.join(PARTS)}.")
@option("--compact", is_flag=True, help="Draw one halted box, and rules without arrows.")
@option("--into", metavar="FILE", type=Path, help=_INTO)
@option("--check", is_flag=True, help="Write nothing, and exit 1 if a file is out of date.")
def diagram(
    agent: str,
    output: Path | None,
    run: Path | None,
    only: str | None,
    compact: bool,
    into: Path | None,
    check: bool,
) -> int:
    """Draw an agent's machine. It shows the middleware, and every way that a run can end."""
    if not (output or into):
        raise Failure("give --output FILE, or --into FILE for a Markdown file", Exit.USAGE)
    with failing_with(Exit.USAGE):
        if output and suffix_of(output) == ".pdf" and check:
            raise ValueError("--check cannot compare a PDF, which has the time that it was made")
        if only not in (None, *PARTS):
            raise ValueError(f"--only takes one of {', '.join(PARTS)}, and not {only!r}")
    loaded, saved, wanted = load_agent(agent), _read(run) if run else None, {}
    with failing_with(Exit.FAILED):
        chart = chart_for(loaded, saved, only, compact)
        if into:
            wanted[into] = _with_diagram(into, flowchart(chart))
        if output:
            try:
                wanted[output] = content_of(loaded, chart, saved, suffix_of(output))
            except NoRenderer as missing:
                raise Failure(f"{missing} (.dot and .mmd need nothing)") from None
        return _check(wanted) if check else _write(wanted)


def _read(file: Path) -> Run:
    try:
        return Run.from_json(file.read_bytes())
    except (OSError, ValueError) as error:
        advice = "for a run in a store, use: show RUN_ID --store FILE -o run.svg"
        raise Failure(f"--run {file}: {getattr(error, 'strerror', error)}; {advice}") from None


def _bytes_of(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _with_diagram(file: Path, mermaid: str) -> bytes:
    try:
        return with_block(_bytes_of(file), mermaid)
    except ValueError as error:
        raise Failure(f"--into {file}: {error}") from None


def _write(wanted: dict[Path, bytes]) -> Exit:
    for file, content in wanted.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        say(f"wrote {file}")
    return Exit.DONE


def _check(wanted: dict[Path, bytes]) -> Exit:
    """Say whether each file is up to date. Line ends are ignored, since Git may change them."""
    stale = [
        f for f, content in wanted.items() if _bytes_of(f).splitlines() != content.splitlines()
    ]
    for file in wanted:
        say(f"{file} is {'out of date' if file in stale else 'up to date'}")
    if stale:
        say("If these are the flags that it was drawn with, run this again without --check.")
    return Exit.FAILED if stale else Exit.DONE

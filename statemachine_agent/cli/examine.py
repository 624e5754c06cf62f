"""The `check` command, which looks at an agent without running it."""

from __future__ import annotations

import json
from pathlib import Path

from click import option

import statemachine_agent
from statemachine_agent import Agent
from statemachine_agent.core.printable import one_line

from . import flags as f
from .exits import Exit, Failure
from .loading import load_agent
from .terminal import say


@f.required_agent
@option(
    "--write", metavar="FILE", type=Path, help="Record what the agent may do in this lock file."
)
@option(
    "--against",
    metavar="FILE",
    type=Path,
    help="Also exit 1 unless it may do no more than this says.",
)
@option(
    "--prove", metavar="MODULE:NAME", help="A list of rules. Also exit 1 unless each is proved."
)
@option("--report", metavar="FILE", type=Path, help="Write a page of HTML for a reviewer.")
@option("--store", metavar="FILE", help="Show on that page how often each rule refused.")
def check(
    agent: str,
    write: Path | None,
    against: Path | None,
    prove: str | None,
    report: Path | None,
    store: str | None,
) -> int:
    """Check that an agent must end, and list what governs its tools. It exits 1 on a finding."""
    if write and against:
        raise Failure("give either --write or --against", Exit.USAGE)
    if store and not report:
        raise Failure(
            "--store goes with --report FILE; for a table of rules, use stats", Exit.USAGE
        )
    loaded, is_within_lock, is_sound = load_agent(agent), True, True
    result = statemachine_agent.check(loaded)
    say(str(result), stderr=False)
    if prove or report:
        from .reviewing import prove_each, write_page

        proofs = prove_each(loaded, prove) if prove else []
        is_whole = report is None or write_page(loaded, agent, proofs, report, store)
        is_sound = is_whole and all(proof for _, proof in proofs)
    try:
        if write:
            _write_lock(loaded, write)
        elif against:
            is_within_lock = _compare_with_lock(loaded, against)
    except (OSError, ValueError) as error:
        raise Failure(f"{write or against}: {getattr(error, 'strerror', error)}") from None
    return Exit.DONE if result and is_sound and is_within_lock else Exit.FAILED


def _write_lock(agent: Agent, file: Path) -> None:
    from statemachine_agent.policy.lock import lock_of

    lock = lock_of(agent, file.parent)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(lock.text, "utf-8", newline="\n")
    for each in lock.unseen:
        say(f"note: {one_line(each, 300)}, and the lock file cannot see into that", "yellow")
    say(f"wrote {file}")


def _compare_with_lock(agent: Agent, file: Path) -> bool:
    from statemachine_agent.policy.lock import changes_since

    data = file.read_bytes()
    wider, unclear, version = changes_since(
        agent, data.decode(json.detect_encoding(data)), file.parent
    )
    lines = [""]
    for heading, changes in [
        (f"The agent may now do more than {file} says:", wider),
        (f"Something has changed that cannot be compared with {file}:", unclear),
    ]:
        lines += [heading, *(f"  {one_line(each, 2000)}" for each in changes)] if changes else []
    if not (wider or unclear):
        lines.append(f"The agent may do no more than {file} says.")
    say("\n".join(lines), stderr=False)
    if wider or unclear:
        say("If that is what you meant, renew the file with --write.", "dim")
    if version == 1:
        say(f"{file} has version 1, which misses many changes; renew it with --write", "yellow")
    return not (wider or unclear)

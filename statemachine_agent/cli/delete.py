"""The `delete` command."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from click import FloatRange, argument, option

from statemachine_agent.phrases import counted
from statemachine_agent.stores import Conversation
from statemachine_agent.stores.address import open_store

from . import flags as f
from .exits import Exit, Failure
from .picking import whole_id
from .terminal import say


@f.old_store
@argument("run_id", required=False)
@option("--conversation", metavar="NAME", help="Delete this conversation, with all its runs.")
@option(
    "--older-than",
    metavar="DAYS",
    type=FloatRange(0, 100_000),
    help="Delete each conversation and lone run that has been unused for this long. "
    "Paused ones stay, and so do unfinished ones that were saved within the last day.",
)
@option("--dry-run", is_flag=True, help="With --older-than, list the runs and delete nothing.")
def delete(
    store: str,
    run_id: str | None,
    conversation: str | None,
    older_than: float | None,
    dry_run: bool,
) -> None:
    """Delete saved runs for good, by whole conversations. It prints their ids.

    RUN_ID names a run that is in no conversation.
    """
    if sum(each is not None for each in (run_id, conversation, older_than)) != 1:
        raise Failure("give one of RUN_ID, --conversation NAME and --older-than DAYS", Exit.USAGE)
    if dry_run and older_than is None:
        raise Failure("--dry-run goes with --older-than", Exit.USAGE)
    kept = open_store(store, create=False)
    if older_than is not None:
        ids = kept.delete_before(datetime.now(UTC) - timedelta(days=older_than), dry_run=dry_run)
    elif run_id is not None:
        ids = [whole_id(kept, run_id)]
        kept.delete(ids[0])
    elif not (ids := Conversation(kept, conversation or "").delete()):
        raise Failure(
            f"{kept} has no conversation {conversation!r}; `runs` lists those that it has"
        )
    if ids:
        say("\n".join(ids), stderr=False)
    say(f"{'would delete' if dry_run else 'deleted'} {counted(len(ids), 'run')}")

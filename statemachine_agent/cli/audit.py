"""The `audit` command."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import argument, option

from statemachine_agent import Agent
from statemachine_agent.core.printable import one_line
from statemachine_agent.phrases import call_in_full, counted

from . import flags as f
from .exits import Exit, Failure, failing_with
from .loading import load_named, load_object
from .logs import Transcript, in_file, in_store
from .terminal import progress, say

if TYPE_CHECKING:
    from statemachine_agent.policy.auditing.findings import Audited

_NOTHING_JUDGED = (
    "warning: no rule applied to any call, so this audit shows nothing. Check that the log has "
    "calls as the vendor's API gives them, and that its tools have the names that the rules use."
)


@option("--agent", metavar="MODULE:NAME", required=True, help="A Policy, or an Agent that has one.")
@argument("files", type=Path, nargs=-1, metavar="[FILE]...")
@option("--store", metavar="FILE", help="A store, whose runs are all audited.")
@option("--failed", metavar="REGEX", help="A result in which this is found has failed.")
@f.deps
@f.as_json
def audit(
    agent: str,
    files: tuple[Path, ...],
    store: str | None,
    failed: str | None,
    deps: str | None,
    as_json: bool,
) -> int:
    """Try a policy on transcripts. It exits 1 on a finding, or on one that it cannot read.

    Each FILE has a run's JSON, a list of messages, or many of those.
    """
    from statemachine_agent.policy import Policy
    from statemachine_agent.policy.auditing.findings import audit_from, check_auditable

    if not files and store is None:
        raise Failure("give the files to audit, or --store FILE", Exit.USAGE)
    try:
        has_failed = None if failed is None else re.compile(failed).search
    except re.error as error:
        raise Failure(f"--failed is no regular expression: {error}", Exit.USAGE) from None
    policy, given = load_named(agent, Agent, Policy), load_object(deps) if deps else None
    with failing_with(Exit.FAILED):
        check_auditable(policy)

    by_rule: dict[str, list[dict[str, Any]]] = {}
    unread, every, has_breach = [], [], False
    for each in progress(_transcripts(files, store), "transcripts"):
        try:
            audited = audit_from(each.start, policy, each.read(), has_failed, given)
        except (ValueError, TypeError, OSError) as error:
            unread.append({"where": each.where, "error": str(error)})
            say(f"{one_line(each.where)}: {one_line(str(error), 600)}", "red")
            continue
        every.append(audited)
        for found in audited.findings:
            entry = {
                "where": each.where,
                "call": found.call,
                "reason": found.reason,
                "asks": found.asks,
            }
            is_enforced = getattr(found.rule, "enforce", True)
            has_breach |= is_enforced
            title = str(found.rule) + ("" if is_enforced else ", which only watches")
            by_rule.setdefault(title, []).append(entry)
    read, calls, judged = len(every), sum(e.calls for e in every), sum(e.judged for e in every)
    if as_json:
        counts = {"transcripts": read, "calls": calls, "judged": judged}
        say(json.dumps({**counts, "findings": _as_json(by_rule), "unread": unread}), stderr=False)
    else:
        say("\n".join(_lines(by_rule, read, len(unread))), stderr=False)
        say(f"{counted(calls, 'call')} read; {judged:,} judged by a rule")
    for warning in _warnings(every):
        say(warning, "yellow")
    return Exit.FAILED if has_breach or unread else Exit.DONE


def _warnings(every: list[Audited]) -> Iterator[str]:
    """Yield a warning for each reason why an audit may prove less than it seems to."""
    if in_doubt := sum(each.in_doubt for each in every):
        calls = counted(in_doubt, "call")
        yield f"warning: the rules would have stopped {calls} of unknown outcome"
    if every and not any(each.judged for each in every):
        yield _NOTHING_JUDGED
    elif every and (uncalled := set.intersection(*(each.uncalled for each in every))):
        names = one_line(", ".join(sorted(uncalled)), 600)
        yield f"note: these tools have rules, and no transcript calls them: {names}"


def _transcripts(files: Iterable[Path], store: str | None) -> Iterator[Transcript]:
    for file in files:
        yield from in_file(file)
    yield from in_store(store) if store else ()


def _lines(by_rule: dict[str, list[dict[str, Any]]], read: int, unread: int) -> Iterator[str]:
    for rule, entries in by_rule.items():
        places = counted(len({each["where"] for each in entries}), "transcript")
        yield f"{one_line(rule, 400)}: {counted(len(entries), 'call')} in {places}"
        for each in entries:
            asks = " (approval would have done)" if each["asks"] else ""
            yield f"  {one_line(each['where'])}: {one_line(call_in_full(each['call']), 160)}"
            yield f"    {one_line(each['reason'], 400)}{asks}"
        yield ""
    every = [each for entries in by_rule.values() for each in entries]
    flagged = len({each["where"] for each in every})
    summary = f"{counted(len(every), 'finding')} in {flagged:,} of {counted(read, 'transcript')}"
    yield summary + (f"; {unread:,} more could not be read" if unread else "")


def _as_json(by_rule: dict[str, list[dict[str, Any]]]) -> list[dict[str, Any]]:
    return [
        {
            "rule": rule,
            **each,
            "call": {k: getattr(each["call"], k) for k in ("id", "name", "arguments")},
        }
        for rule, entries in by_rule.items()
        for each in entries
    ]

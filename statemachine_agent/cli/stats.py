"""The `stats` command."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import option

from statemachine_agent.core.printable import one_line
from statemachine_agent.diagrams import NoRenderer
from statemachine_agent.diagrams.chart import Chart, chart_from
from statemachine_agent.diagrams.files import require_renderer, write
from statemachine_agent.diagrams.traffic import with_traffic
from statemachine_agent.phrases import counted, duration
from statemachine_agent.stores.address import open_store

from . import flags as f
from .exits import Exit, Failure, failing_with
from .picking import filters, loaded, picking_flags
from .tally import Tally
from .terminal import aligned, say

_TITLES = {"turns": "turns", "tokens": "tokens", "dollars": "cost", "seconds": "time"}
_PARTS = {
    "prompt": "system prompt",
    "schemas": "tool schemas",
    "results": "tool results",
    "conversation": "other messages",
    "other": "retries, summaries and the like",
}


@f.old_store
@picking_flags
@option(
    "--output", "-o", metavar="FILE", type=Path, help="Draw the machine with these runs' traffic."
)
@f.as_json
def stats(
    store: str,
    state: str | None,
    reason: str | None,
    since: str | None,
    before: str | None,
    output: Path | None,
    as_json: bool,
) -> int:
    """Say how a store's runs ended, how near they came to their limits, and where tokens went."""
    try:
        with failing_with(Exit.USAGE):
            if output:
                require_renderer(output)
    except NoRenderer as missing:
        raise Failure(str(missing)) from None
    kept, tally, unread = open_store(store, create=False), Tally(), list[str]()
    ids = [each["id"] for each in kept.runs(**filters(state, reason, since, before))]
    for run in loaded(kept, ids, unread):
        tally.add(run)
    figures = tally.as_json() | {"unread": unread}
    say(json.dumps(figures) if as_json else "\n".join(_lines(figures)), stderr=False)
    if output:
        if not tally.traffic.edges:
            raise Failure("no run has taken a step, so there is nothing to draw")
        chart = chart_from(tally.outline) if tally.outline else Chart({}, [])
        caption = f"{counted(tally.runs, 'run')}. The limits are those of the newest."
        with failing_with(Exit.FAILED):
            write(None, with_traffic(chart, tally.traffic, (caption,)), None, output)
        say(f"wrote {output}")
    return Exit.FAILED if unread else Exit.DONE


def _lines(figures: dict[str, Any]) -> Iterator[str]:
    runs, given = figures["runs"], figures["input_tokens"]
    yield counted(runs, "run") + (
        f"; {n:,} more could not be read" if (n := len(figures["unread"])) else ""
    )
    if not runs:
        return
    outcomes = [
        [one_line(name, 60), f"{n:,}", f"{n / runs:.0%}"] for name, n in figures["outcomes"].items()
    ]
    spreads = [_spread(name, figures[name], runs) for name in _TITLES]
    parts = [(_PARTS[name], n) for name, n in figures["input_by_part"].items() if n]
    shares = [[name, f"{n:,}", f"{n / max(1, given):.0%}"] for name, n in parts]
    tools = [
        [one_line(name, 64), *(f"{n:,}" for n in counts.values())]
        for name, counts in figures["tools"].items()
    ]
    rules = [
        [one_line(name, 70), *(f"{n:,}" for n in counts.values())]
        for name, counts in figures["rules"].items()
    ]
    tables = [
        (["OUTCOME", "RUNS", ""], outcomes),
        (["A RUN'S", "MEDIAN", "95TH", "MOST", "LIMIT", "IN ALL"], spreads),
        (["INPUT, ESTIMATED BY PART", "TOKENS", ""], shares),
        (["TOOL", "CALLS", "FAILED", "REFUSED", "DENIED", "INPUT TOKENS OF RESULTS"], tools),
        (["RULE", "REFUSED", "ASKED", "WOULD REFUSE"], rules),
    ]
    for head, rows in tables:
        yield from ["", *aligned([head, *rows])] if rows else ()
    cached = f"{figures['cached_tokens'] / max(1, given):.0%} of them from the cache"
    yield f"\n{given:,} tokens in, {cached}; {figures['output_tokens']:,} out"


def _spread(name: str, spread: dict[str, Any], runs: int) -> list[str]:
    def shown(amount: float | None) -> str:
        if amount is None:
            return "unknown"
        if name == "dollars":
            return f"${amount:,.4f}" if amount < 1 else f"${amount:,.2f}"
        return duration(amount) if name == "seconds" else f"{amount:,.1f}".removesuffix(".0")

    limits = ["none" if each is None else shown(each) for each in spread["limits"]] or ["unknown"]
    limit = " or ".join(limits) if len(limits) < 3 else f"{limits[0]} to {limits[-1]}"
    some = f" (known for {spread['known']:,})" if 0 < spread["known"] < runs else ""
    typical = [shown(spread[each]) for each in ("median", "p95", "most")]
    return [_TITLES[name], *typical, limit, shown(spread["total"]) + some]

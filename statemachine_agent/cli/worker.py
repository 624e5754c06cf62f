"""The `worker` command."""

from __future__ import annotations

import asyncio
import logging
import signal
import sys
from contextlib import suppress

from click import IntRange, option

from .exits import Exit, Failure, failing_with
from .loading import load_agent
from .terminal import say


@option(
    "--agent",
    metavar="MODULE:NAME",
    multiple=True,
    required=True,
    help="An Agent to serve as NAME; or write ALIAS=MODULE:NAME.",
)
@option(
    "--store",
    metavar="URL",
    required=True,
    envvar="STATEMACHINE_AGENT_STORE",
    show_envvar=True,
    help="The store that all share: postgresql://HOST/DB.",
)
@option(
    "--server",
    metavar="HOST:PORT",
    help="The Temporal server; by default TEMPORAL_ADDRESS, or else 127.0.0.1:7233. "
    "The SDK's other variables set the namespace, TLS and the key.",
)
@option(
    "--steps-at-once",
    metavar="N",
    type=IntRange(1),
    default=200,
    show_default=True,
    help="How many runs of each agent it steps at once.",
)
def worker(agent: tuple[str, ...], store: str, server: str | None, steps_at_once: int) -> None:
    """Step runs for a Temporal server. Ctrl-C or SIGTERM ends it after its open steps."""
    with failing_with(Exit.FAILED):
        from statemachine_agent.temporal import RemoteError, serve
    agents = {}
    for each in agent:
        alias, _, target = each.rpartition("=")
        if (name := alias or target.rpartition(":")[2]) in agents:
            raise Failure(f"two agents are named {name!r}; use ALIAS=MODULE:NAME", Exit.USAGE)
        agents[name] = load_agent(target)

    async def until_a_signal() -> None:
        serving = asyncio.ensure_future(serve(agents, store, server, steps_at_once=steps_at_once))
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            if sys.platform == "win32":  # Its event loop handles no signals.
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(serving.cancel))
            else:
                loop.add_signal_handler(number, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    say(f"worker for {', '.join(agents)}" + (f" at {server}" if server else ""), "dim")
    try:
        asyncio.run(until_a_signal())
    except (RemoteError, ImportError) as error:
        raise Failure(str(error)) from None

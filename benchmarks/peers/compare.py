"""Measures this project beside its peers, in turn and on one core: make bench

It prints a table, and draws the cost of a turn against the length of the run in PLOT, if given.
"""

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).parent
OURS, AGNO, PYDANTIC, LANGCHAIN = "statemachine-agent", "agno", "pydantic-ai-slim", "langchain"
SCRIPTS = {OURS: "ours", AGNO: "agno", PYDANTIC: "pydantic_ai", LANGCHAIN: "langchain"}
MODULES = {OURS: "statemachine_agent", AGNO: "agno.agent", PYDANTIC: "pydantic_ai"}
MODULES[LANGCHAIN] = "langchain.agents"
LONGEST = {OURS: 10_000, AGNO: 1000, PYDANTIC: 300, LANGCHAIN: 300}
QUIET = {
    **dict.fromkeys(("AGNO_TELEMETRY", "LANGCHAIN_TRACING_V2", "LANGSMITH_TRACING"), "false"),
    **dict.fromkeys(("DO_NOT_TRACK", "PYDANTIC_AI_NO_BANNER", "PYDANTIC_AI_NO_VERSION_CHECK"), "1"),
    "OTEL_SDK_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
}
Worker = Callable[..., Any]


@contextmanager
def process(script: str, *arguments: str) -> Iterator[subprocess.Popen[str]]:
    """Run a script, named from this folder or by its whole path, and kill it afterwards."""
    pipe, command = subprocess.PIPE, [sys.executable, HERE / script, *arguments]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as started:
        try:
            yield started
        finally:
            started.kill()


@contextmanager
def worker(name: str) -> Iterator[Worker]:
    with process(f"with_{SCRIPTS[name]}.py") as started:

        def order(*words: object) -> Any:
            assert started.stdout is not None
            print(json.dumps(words), file=started.stdin, flush=True)
            return json.loads(started.stdout.readline())

        order("turn", 5)  # Once this is back, its imports compete with nobody.
        yield order


def in_turn(
    names: Sequence[Any],
    rounds: int,
    measure: Callable[[Any], float],
    summary: Callable[[Sequence[float]], float] = median,
) -> dict[Any, float]:
    """Each round measures every one, so that a slow spell of the machine falls on all alike."""
    samples = [[measure(name) for name in names] for _ in range(rounds)]
    return dict(zip(names, map(summary, zip(*samples, strict=True)), strict=True))


def import_ms(name: str) -> float:
    code = f"from time import perf_counter as now; began = now(); import {MODULES[name]}\n"
    code += "print(now() - began)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code]))


def at_once(name: str, runs: int) -> list[float]:
    with worker(name) as fresh:
        return list(fresh("at_once", runs))


def row(title: str, figures: dict[str, float], digits: int = 0) -> None:
    cells = [f"{figures[name]:,.{digits}f}" if name in figures else "" for name in SCRIPTS]
    for place, name in enumerate(SCRIPTS):
        if place and name in figures:
            cells[place] += f" ({figures[name] / figures[OURS]:.1f}\u00d7)"
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def plot(curves: dict[int, dict[str, float]], path: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "plot"}
    axes = Figure(figsize=(7, 4), layout="constrained").subplots()
    for name, marker in zip(SCRIPTS, "osD^", strict=True):
        points = [(turns, each[name]) for turns, each in curves.items() if name in each]
        axes.loglog(*zip(*points, strict=True), marker=marker, label=name)
    axes.set(xlabel="turns in the run", ylabel="CPU a turn (\u00b5s)", ylim=(50, None))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)
    axes.legend()
    axes.figure.savefig(path, metadata={"Date": None})


def main() -> None:
    os.environ.update(QUIET)
    for folder in ("statemachine_agent", "middleware"):  # As pip has done for the peers.
        compileall.compile_dir(HERE.parents[1] / folder, quiet=1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"| Measure | {' | '.join(f'{name} {version(name)}' for name in SCRIPTS)} |")
    print("|---" * (len(SCRIPTS) + 1) + "|")
    with ExitStack() as cleanup:
        ask = {name: cleanup.enter_context(worker(name)) for name in SCRIPTS}
        curves = {}
        for turns, rounds in [(10, 15), (100, 11), (300, 3), (1000, 5), (10_000, 3)]:
            names = [name for name in SCRIPTS if turns <= LONGEST[name]]
            curves[turns] = in_turn(names, rounds, lambda name, n=turns: ask[name]("turn", n))
            row(f"\u00b5s a turn, {turns:,} turns", curves[turns])
        sync = in_turn(list(SCRIPTS), 7, lambda name: ask[name]("turn", 100, True))
        row("\u00b5s a turn, 100 turns, sync tool", sync)
        url = cleanup.enter_context(process("chat_server.py")).stdout.readline().strip()
        http = in_turn([OURS, PYDANTIC], 3, lambda name: ask[name]("over_http", url))
        row("\u00b5s a turn over HTTP, after 100 turns", http)
        lengths = in_turn([100, 10_000], 5, lambda turns: ask[OURS]("turn", turns))
        memory = [ask[OURS]("memory", turns) for turns in (1000, 10_000)]
    # An import does the same work each time, so all that is above the least is the machine's noise.
    row("ms to import", in_turn(list(SCRIPTS), 21, import_ms, min))
    loads = [(OURS, 1000), (AGNO, 1000), (OURS, 10_000)]
    rounds = [[at_once(*load) for load in loads] for _ in range(3)]
    ours, agno, many = (
        [median(f) for f in zip(*each, strict=True)] for each in zip(*rounds, strict=True)
    )
    row("1,000 runs at once: CPU seconds", {OURS: ours[0], AGNO: agno[0]}, 2)
    row("1,000 runs at once: peak MB", {OURS: ours[1], AGNO: agno[1]})
    print(f"\nCPU a turn, 10,000 turns against 100: {lengths[10_000] / lengths[100]:.2f}")
    print(f"memory, 10,000 turns against 1,000: {memory[1] / memory[0]:.1f} ({memory[1]:.1f} MB)")
    print(f"CPU, 10,000 runs at once against 1,000: {many[0] / ours[0]:.1f} ({many[1]:.0f} MB)")
    for path in sys.argv[1:]:
        plot(curves, path)


if __name__ == "__main__":
    main()

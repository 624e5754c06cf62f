"""Writes a diagram in the format that its file name asks for."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

import graphviz

from statemachine_agent import Agent, Run

from .chart import Chart, chart_of
from .dot import to_graph
from .mermaid import flowchart
from .render import render, renderer
from .report import to_report
from .traffic import with_path

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".mmd", ".html")
Part = Literal["machine", "rules", "phases"]


def suffix_of(path: str | os.PathLike[str]) -> str:
    """Return the path's suffix in lower case, or raise `ValueError` if it is no known format."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(
            f"cannot tell a format from {os.fspath(path)!r}; use {', '.join(SUFFIXES)}"
        )
    return suffix


def require_renderer(path: str | os.PathLike[str]) -> None:
    """Fail early, as `export` would, if the format is unknown or needs a missing Graphviz."""
    if (suffix := suffix_of(path)) not in (".dot", ".mmd"):
        renderer(suffix[1:])


def chart_for(agent: Agent, run: Run | None, only: str | None, compact: bool) -> Chart:
    if not isinstance(agent, Agent):
        raise TypeError(f"the first argument is the Agent, not a {type(agent).__name__}")
    if run is not None and not isinstance(run, Run):
        raise TypeError(f"run= takes a Run, not {run!r}; the order is export(agent, path, run)")
    chart = chart_of(agent) if run is None else with_path(chart_of(agent), run)
    return chart.narrowed(only, compact)


def draw(
    agent: Agent, run: Run | None = None, *, only: Part | None = None, compact: bool = False
) -> graphviz.Digraph:
    """Draw an agent's machine: its states, their middleware, and the ways that a run can end.

    Args:
        agent: The agent to draw.
        run: A run of that agent. With it, the diagram also shows the path that the run took and why
            it ended.
        only: "machine", "rules" or "phases", to draw that part alone.
        compact: Whether all states share one `halted` box, and rules are drawn without arrows. A
            large policy has no arrows in any case.

    Returns:
        The graph. Its `source` is DOT, and needs no renderer.

    Raises:
        TypeError: `agent` is not an `Agent`, or `run` is not a `Run`.
        ValueError: The agent lacks the part in `only`, or a state that the run went through.
    """
    return to_graph(chart_for(agent, run, only, compact))


def to_mermaid(
    agent: Agent, run: Run | None = None, only: Part | None = None, compact: bool = False
) -> str:
    """Draw an agent as a Mermaid flowchart, which GitHub and GitLab show in Markdown.

    Args:
        agent: The agent to draw.
        run: A run of that agent, to show the path that it took.
        only: "machine", "rules" or "phases", to draw that part alone.
        compact: Whether all states share one `halted` box, and rules are drawn without arrows. A
            large policy has no arrows in any case.

    Returns:
        The flowchart's text, without a fence around it. It needs no renderer.

    Raises:
        TypeError: `agent` is not an `Agent`, or `run` is not a `Run`.
        ValueError: The agent lacks the part in `only`, or a state that the run went through.
    """
    return flowchart(chart_for(agent, run, only, compact))


def export(
    agent: Agent,
    path: str | os.PathLike[str],
    run: Run | None = None,
    *,
    only: Part | None = None,
    compact: bool = False,
) -> Path:
    """Write an agent's diagram, or a report of a run, to a file.

    Args:
        agent: The agent to draw.
        path: The file to write or replace. Missing folders are created. The suffix picks the
            format: `.svg`, `.png`, `.pdf`, `.dot`, `.mmd` (Mermaid) or `.html` (the report).
        run: A run of that agent. With it, the diagram also shows the path that the run took, and
            the report holds its whole transcript and system prompt.
        only: "machine", "rules" or "phases", to draw that part alone.
        compact: Whether all states share one `halted` box, and rules are drawn without arrows. A
            large policy has no arrows in any case.

    Returns:
        The path of the file.

    Raises:
        NoRenderer: Graphviz is not installed. Only `.dot` and `.mmd` can do without it.
        OSError: Graphviz failed, or the file could not be written.
        TypeError: `agent` is not an `Agent`, or `run` is not a `Run`.
        ValueError: The suffix is unknown, or the agent lacks the part in `only` or a state that the
            run went through. The report of a run needs the machine.
    """
    return write(agent, chart_for(agent, run, only, compact), run, path)


def write(agent: Agent | None, chart: Chart, run: Run | None, path: str | os.PathLike[str]) -> Path:
    """Write a given chart as `export` does. `agent` and `run` are used only for the report."""
    file, content = Path(path), content_of(agent, chart, run, suffix_of(path))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file


def content_of(agent: Agent | None, chart: Chart, run: Run | None, suffix: str) -> bytes:
    if suffix == ".mmd":
        return flowchart(chart).encode()
    if suffix == ".html":
        return to_report(agent, chart, run).encode()
    source = to_graph(chart).source
    return source.encode() if suffix == ".dot" else render(source, suffix[1:])

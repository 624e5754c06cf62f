"""Writes a diagram in the format that its file name asks for."""

from __future__ import annotations

import os
from pathlib import Path

import graphviz

from statemachine_agent import Agent, Run

from .chart import Chart, chart_of
from .dot import to_graph
from .mermaid import to_mermaid
from .render import render, renderer
from .report import to_report
from .traffic import with_path

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".mmd", ".html")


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


def _chart(agent: Agent, run: Run | None) -> Chart:
    if not isinstance(agent, Agent):
        raise TypeError(f"the first argument is the Agent, not a {type(agent).__name__}")
    if run is not None and not isinstance(run, Run):
        raise TypeError(f"run= takes a Run, not {run!r}; the order is export(agent, path, run)")
    return chart_of(agent) if run is None else with_path(chart_of(agent), run)


def draw(agent: Agent, run: Run | None = None) -> graphviz.Digraph:
    """Draw an agent's machine: its states, their middleware, and the ways that a run can end.

    Args:
        agent: The agent to draw.
        run: A run of that agent. With it, the diagram also shows the path that the run took and why
            it ended.

    Returns:
        The graph. Its `source` is DOT, and needs no renderer.

    Raises:
        TypeError: `agent` is not an `Agent`, or `run` is not a `Run`.
        ValueError: The run went through a state that the agent lacks.
    """
    return to_graph(_chart(agent, run))


def export(agent: Agent, path: str | os.PathLike[str], run: Run | None = None) -> Path:
    """Write an agent's diagram, or a report of a run, to a file.

    Args:
        agent: The agent to draw.
        path: The file to write or replace. Missing folders are created. The suffix picks the
            format: `.svg`, `.png`, `.pdf`, `.dot`, `.mmd` (Mermaid) or `.html` (the report).
        run: A run of that agent. With it, the diagram also shows the path that the run took, and
            the report holds its whole transcript and system prompt.

    Returns:
        The path of the file.

    Raises:
        NoRenderer: Graphviz is not installed. Only `.dot` and `.mmd` can do without it.
        OSError: Graphviz failed, or the file could not be written.
        TypeError: `agent` is not an `Agent`, or `run` is not a `Run`.
        ValueError: The suffix is unknown, or the run went through a state that the agent lacks.
    """
    return write(agent, _chart(agent, run), run, path)


def write(agent: Agent | None, chart: Chart, run: Run | None, path: str | os.PathLike[str]) -> Path:
    """Write a given chart as `export` does. `agent` and `run` are used only for the report."""
    file, suffix = Path(path), suffix_of(path)
    if suffix == ".mmd":
        content = to_mermaid(chart).encode()
    elif suffix == ".html":
        content = to_report(agent, chart, run).encode()
    else:
        source = to_graph(chart).source
        content = source.encode() if suffix == ".dot" else render(source, suffix[1:])
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file

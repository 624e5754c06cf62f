"""How an agent or a run shows itself in a notebook."""

from __future__ import annotations

from statemachine_agent import Agent, Run

from .chart import Chart, chart_of
from .dot import to_graph
from .mermaid import flowchart
from .render import NoRenderer, inline_svg
from .traffic import states_taken


def show_agent(agent: Agent) -> dict[str, str]:
    return _bundle(chart_of(agent))


def show_run(run: Run) -> dict[str, str]:
    return _bundle(states_taken(run))


def _bundle(chart: Chart) -> dict[str, str]:
    """Return the chart by MIME type: as SVG, or as Mermaid if Graphviz is missing."""
    try:
        return {"image/svg+xml": inline_svg(to_graph(chart).source)}
    except NoRenderer:
        # JupyterLab draws Mermaid itself.
        return {"text/markdown": f"```mermaid\n{flowchart(chart)}```"}

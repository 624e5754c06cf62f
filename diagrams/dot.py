"""A chart in Graphviz's DOT. Line styles and borders repeat what the colours say."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable

import graphviz

from statemachine_agent.core.printable import printable

from .chart import Arrow, Chart

_FONT = "Helvetica"
_INK, _BLUE, _FAINT, _FAINT_TEXT = "#334155", "#dbeafe", "#c3cad4", "#7b8594"
_GREEN, _RED, _AMBER, _GREY = "#15803d", "#b91c1c", "#b45309", "#eef1f5"
_ENDS = {"done": (_GREEN, "#dcfce7"), "halted": (_RED, "#fef2f2"), "paused": (_AMBER, "#fef3c7")}
_ARROWS = {
    "next": {"color": _INK, "penwidth": "2"},
    "back": {
        "color": _INK,
        "penwidth": "2",
        "constraint": "false",
        "tailport": "w",
        "headport": "w",
    },
    "done": {"color": _GREEN, "penwidth": "2"},
    "halt": {"color": _RED, "style": "dashed"},
    "pause": {"color": _AMBER, "style": "dotted", "constraint": "false"},
    "resume": {"color": _AMBER, "style": "dotted"},
}
_WIDTH = 64


def to_graph(chart: Chart) -> graphviz.Digraph:
    graph = graphviz.Digraph(
        "agent",
        graph_attr={
            "label": _table(_rows(chart.caption), padding=2),
            "fontname": _FONT,
            "fontsize": "11",
            "fontcolor": _INK,
            "ranksep": "0.3",
            "nodesep": "0.55",
            "pad": "0.2",
        },
        node_attr={"fontname": _FONT, "fontsize": "12", "shape": "plain"},
        edge_attr={"fontname": _FONT, "fontsize": "11"},
    )
    graph.node("__start__", "", shape="point", width="0.15", group="loop")
    # Declaring the states in reverse makes Graphviz draw the edges that loop back on the left,
    # clear of the halts.
    for name, layers in reversed(chart.boxes.items()):
        graph.node(name, _box(name, layers, chart.sub_agents.get(name, [])), group="loop")
    if into_done := [arrow for arrow in chart.arrows if arrow.dest == "done"]:
        _end(graph, "done", "done", [], all(arrow.faint for arrow in into_done), group="loop")
    column = ["__start__", *chart.boxes, "done"]
    graph.edge("__start__", column[1], weight="100", **_ARROWS["next"])

    for index, arrow in enumerate(chart.arrows):
        source, dest = chart.ends(arrow)
        style = _style(arrow) | {"id": f"edge-{index}"}
        if arrow.kind in ("halt", "pause"):
            _end(graph, dest, arrow.dest, arrow.texts(), arrow.faint)
            with graph.subgraph(graph_attr={"rank": "same"}) as row:
                row.edge(source, dest, _label([], arrow), **style)
            continue
        if arrow.kind != "resume" and column.index(dest) == column.index(source) + 1:
            style["weight"] = "100"  # Keeps the column straight.
        graph.edge(source, dest, _label(arrow.texts(), arrow), **style)
    return graph


def _style(arrow: Arrow) -> dict[str, str]:
    style = _ARROWS[arrow.kind] | {"fontcolor": _ARROWS[arrow.kind]["color"]}
    if arrow.source == arrow.dest:
        style |= {"tailport": "sw", "headport": "nw"}
    if arrow.faint:
        return style | {"color": _FAINT, "fontcolor": _FAINT_TEXT, "penwidth": "1"}
    return style | {"penwidth": "2.5"} if arrow.traffic else style


def _text(text: str) -> str:
    """Wrap and escape text for an HTML label."""
    lines = printable(text).expandtabs().splitlines()
    wrapped = [part for line in lines for part in textwrap.wrap(line, _WIDTH) or [" "]] or [" "]
    # Graphviz expands backslash escapes, such as \N, in HTML labels too.
    escaped = (html.escape(line).replace("\\", "\\\\").replace("]", "&#93;") for line in wrapped)
    return "<br/>".join(escaped)


def _rows(lines: Iterable[str], style: str = "") -> str:
    cell = f'<td align="left" balign="left"{style}>'
    return "".join(f"<tr>{cell}{_text(line)}</td></tr>" for line in lines)


def _table(rows: str, padding: int, frame: str = 'border="0"') -> str:
    return f'<<table {frame} cellspacing="0" cellpadding="{padding}">{rows}</table>>'


def _box(name: str, layers: list[str], sub_agents: list[str]) -> str:
    """Return a state's label: its name, a numbered list of its middleware, and its sub-agents."""
    head = f'<tr><td bgcolor="{_BLUE}" width="190" cellpadding="6"><b>{_text(name)}</b></td></tr>'
    body = _rows(f"{place}. {layer}" for place, layer in enumerate(layers, 1))
    body += _rows(sub_agents, f' bgcolor="{_GREY}"')
    return _table(head + body, 3, f'color="{_INK}" cellborder="0"')


def _end(
    graph: graphviz.Digraph, node: str, name: str, lines: list[str], faint: bool, **more: str
) -> None:
    """Add a `done`, `halted` or `paused` node. `node` is its id, and `name` says which it is."""
    ink, fill = (_FAINT, "white") if faint else _ENDS[name]
    graph.node(
        node,
        _table(f"<tr><td><b>{name}</b></td></tr>{_rows(lines)}", padding=1),
        shape="box",
        style="rounded,filled",
        peripheries="1" if name == "paused" else "2",
        color=ink,
        fillcolor=fill,
        fontcolor=_FAINT_TEXT if faint else "black",
        fontsize="11",
        **more,
    )


def _label(lines: list[str], arrow: Arrow) -> str | None:
    """Return an edge's label, with the run's traffic below `lines`, or `None` if it is empty."""
    rows = _rows(filter(None, [*lines, arrow.traffic]))
    return (
        _table(rows, padding=3, frame='border="3" color="transparent" cellborder="0"')
        if rows
        else None
    )

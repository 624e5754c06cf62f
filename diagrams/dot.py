"""A chart in Graphviz's DOT. Line styles and borders repeat what the colours say."""

from __future__ import annotations

from itertools import pairwise

import graphviz

from .chart import Arrow, Chart
from .dot_cards import add_panels
from .dot_text import (
    AMBER,
    BLUE,
    FAINT,
    FAINT_TEXT,
    FONT,
    GREEN,
    GREY,
    INK,
    RED,
    escaped,
    rows,
    table,
)

_ENDS = {"done": (GREEN, "#dcfce7"), "halted": (RED, "#fef2f2"), "paused": (AMBER, "#fef3c7")}
_ARROWS = {
    "next": {"color": INK, "penwidth": "2"},
    "back": {
        "color": INK,
        "penwidth": "2",
        "constraint": "false",
        "tailport": "w",
        "headport": "w",
    },
    "done": {"color": GREEN, "penwidth": "2"},
    "halt": {"color": RED, "style": "dashed"},
    "pause": {"color": AMBER, "style": "dotted", "constraint": "false"},
    "resume": {"color": AMBER, "style": "dotted"},
}


def to_graph(chart: Chart) -> graphviz.Digraph:
    graph = graphviz.Digraph(
        "agent",
        graph_attr={
            "label": table(rows(chart.caption), padding=2),
            "fontname": FONT,
            "fontsize": "11",
            "fontcolor": INK,
            "ranksep": "0.3",
            "nodesep": "0.55",
            "pad": "0.2",
        },
        node_attr={"fontname": FONT, "fontsize": "12", "shape": "plain"},
        edge_attr={"fontname": FONT, "fontsize": "11"},
    )
    if any(each.is_grid for each in chart.panels):
        # Lay each part out by itself, or the grid's height would stretch the machine's first row.
        # `ordering` then keeps the way back on the left.
        graph.attr(pack="12", packmode="array_ti9", ordering="in")
    if chart.boxes:
        _add_machine(graph, chart)
    add_panels(graph, chart.panels)
    return graph


def _add_machine(graph: graphviz.Digraph, chart: Chart) -> None:
    graph.node("__start__", "", shape="point", width="0.15", group="loop")
    # Declaring the states in reverse makes Graphviz draw the edges that loop back on the left,
    # clear of the halts.
    for name, layers in reversed(chart.boxes.items()):
        graph.node(name, _box(name, layers, chart.sub_agents.get(name, [])), group="loop")
    if into_done := [arrow for arrow in chart.arrows if arrow.dest == "done"]:
        _end(graph, "done", "done", [], all(arrow.faint for arrow in into_done), group="loop")
    column = ["__start__", *chart.boxes, "done"]
    graph.edge("__start__", column[1], weight="100", **_ARROWS["next"])

    undrawn = chart.end_boxes()
    is_forked = not {(each.source, each.dest) for each in chart.arrows} >= {*pairwise(column[1:])}
    for index, arrow in enumerate(chart.arrows):
        source, dest = chart.ends(arrow)
        style = _style(arrow) | {"id": f"edge-{index}"}
        if arrow.kind in ("halt", "pause"):
            if box := undrawn.pop(dest, None):
                _end(graph, dest, *box)
            if chart.is_compact:
                graph.edge(source, dest, _label([], arrow), **style)
                continue
            with graph.subgraph(graph_attr={"rank": "same"}) as row:
                row.edge(source, dest, _label([], arrow), **style)
            continue
        if arrow.kind != "resume" and column.index(dest) == column.index(source) + 1:
            style["weight"] = "100"  # Keeps the column straight.
        elif arrow.kind in ("next", "done") and is_forked:
            # Each state gets a row of its own. Of two in one row, the right one's way back would
            # cross the way to the left one.
            style["minlen"] = str(column.index(dest) - column.index(source))
        graph.edge(source, dest, _label(arrow.texts(), arrow), **style)


def _style(arrow: Arrow) -> dict[str, str]:
    style = _ARROWS[arrow.kind] | {"fontcolor": _ARROWS[arrow.kind]["color"]}
    if arrow.source == arrow.dest:
        style |= {"tailport": "sw", "headport": "nw"}
    if arrow.faint:
        return style | {"color": FAINT, "fontcolor": FAINT_TEXT, "penwidth": "1"}
    return style | {"penwidth": "2.5"} if arrow.traffic else style


def _box(name: str, layers: list[str], sub_agents: list[str]) -> str:
    """Return a state's label: its name, a numbered list of its middleware, and its sub-agents."""
    head = f'<tr><td bgcolor="{BLUE}" width="190" cellpadding="6"><b>{escaped(name)}</b></td></tr>'
    body = rows(f"{place}. {layer}" for place, layer in enumerate(layers, 1))
    body += rows(sub_agents, f' bgcolor="{GREY}"')
    return table(head + body, 3, f'color="{INK}" cellborder="0"')


def _end(
    graph: graphviz.Digraph, node: str, name: str, lines: list[str], faint: bool, **more: str
) -> None:
    """Add a `done`, `halted` or `paused` node. `node` is its id, and `name` says which it is."""
    ink, fill = (FAINT, "white") if faint else _ENDS[name]
    graph.node(
        node,
        table(f"<tr><td><b>{name}</b></td></tr>{rows(lines)}", padding=1),
        shape="box",
        style="rounded,filled",
        peripheries="1" if name == "paused" else "2",
        color=ink,
        fillcolor=fill,
        fontcolor=FAINT_TEXT if faint else "black",
        fontsize="11",
        **more,
    )


def _label(lines: list[str], arrow: Arrow) -> str | None:
    """Return an edge's label, with the run's traffic below `lines`, or `None` if it is empty."""
    body = rows(filter(None, [*lines, arrow.traffic]))
    return (
        table(body, padding=3, frame='border="3" color="transparent" cellborder="0"')
        if body
        else None
    )

"""The panels of rules and phases in DOT."""

from __future__ import annotations

import graphviz

from .cards import Card, Link, Panel
from .dot_text import BLUE, FAINT, FAINT_TEXT, GREY, INK, RED, escaped, rows, table

_VIOLET, _WIDTH = "#6d28d9", 40
_LINKS = {
    "sets": {"color": INK},
    "ends": {"color": RED, "style": "dashed"},
    "needs": {"color": _VIOLET},
    "forbids": {"color": _VIOLET, "arrowhead": "tee"},
    "move": {"color": INK},
}
_SHAPES = {
    "fact": {"shape": "box", "style": "rounded,filled", "color": _VIOLET, "fillcolor": "#ede9fe"},
    "phase": {"shape": "box", "style": "rounded,filled", "color": "#1d4ed8", "fillcolor": BLUE},
    "note": {"shape": "note", "color": FAINT_TEXT},
}


def add_panels(graph: graphviz.Digraph, panels: list[Panel]) -> None:
    for number, panel in enumerate(panels):
        title = table(rows([panel.title]), padding=2)
        frame = {
            "label": title,
            "labeljust": "l",
            "labelloc": "t",
            "fontsize": "14",
            "color": FAINT,
        }
        with graph.subgraph(name=f"cluster_{number}", graph_attr=frame) as inside:
            for card in panel.cards:
                _add_card(inside, card)
            for link in panel.links:
                _add_link(inside, link)


def _add_card(graph: graphviz.Digraph, card: Card) -> None:
    if card.kind == "start":
        return graph.node(f"p{card.id}", "", shape="point", width="0.15")  # type: ignore[no-any-return]
    shade = f' bgcolor="{GREY}"' if card.kind == "tool" and not card.faint else ""
    body = f"<tr><td{shade}><b>{escaped(card.title, _WIDTH)}</b></td></tr>" + rows(
        card.lines, width=_WIDTH
    )
    body += rows(
        filter(None, [card.traffic]), ' bgcolor="#fee2e2"' if card.alarm else ' bgcolor="#dcfce7"'
    )
    style = _SHAPES.get(card.kind, {}) | {"fontsize": "11"}
    if card.faint:
        style |= {"color": FAINT, "fillcolor": "white", "fontcolor": FAINT_TEXT}
    frame = (
        f'color="{FAINT if card.faint else INK}" cellborder="0"'
        if card.kind == "tool"
        else 'border="0"'
    )
    graph.node(f"p{card.id}", table(body, 3 if card.kind == "tool" else 1, frame), **style)


def _add_link(graph: graphviz.Digraph, link: Link) -> None:
    style = _LINKS[link.kind] | {"fontcolor": _LINKS[link.kind]["color"], "fontsize": "10"}
    if link.faint:
        style |= {"color": FAINT, "fontcolor": FAINT_TEXT}
    label = table(rows([link.label], width=_WIDTH), padding=2) if link.label else None
    graph.edge(f"p{link.source}", f"p{link.dest}", label, **style)

"""The panels of rules and phases in DOT."""

from __future__ import annotations

import graphviz

from .cards import CARD_WIDTH, Card, Link, Panel
from .dot_text import BLUE, FAINT, FAINT_TEXT, GREY, INK, RED, escaped, rows, table

_VIOLET = "#6d28d9"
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
            if panel.is_grid:
                _add_grid(inside, panel)
                continue
            for card in panel.cards:
                _add_card(inside, card)
            for link in panel.links:
                _add_link(inside, link)


def _add_grid(graph: graphviz.Digraph, panel: Panel) -> None:
    """Each column is one node, since Graphviz puts nodes that no edge joins in a single row."""

    def framed(card: Card) -> str:
        style = _SHAPES.get(card.kind, {})
        ink = FAINT if card.faint else style.get("color", INK)
        frame = f'color="{ink}" bgcolor="{style.get("fillcolor", "white")}" cellborder="0"'
        return f"<tr><td>{table(_body(card, is_listed=True), 2, frame)[1:-1]}</td></tr>"

    for column in panel.columns():
        graph.node(f"p{column[0].id}", table("".join(map(framed, column)), 4), fontsize="11")


def _body(card: Card, is_listed: bool = False) -> str:
    shade = f' bgcolor="{GREY}"' if card.kind == "tool" and not card.faint else ""
    title = f"<tr><td{shade}><b>{escaped(card.title, CARD_WIDTH)}</b></td></tr>"
    lines = (f"\u2022 {each}" if is_listed else each for each in card.lines)
    tint = ' bgcolor="#fee2e2"' if card.alarm else ' bgcolor="#dcfce7"'
    return title + rows(lines, width=CARD_WIDTH) + rows(filter(None, [card.traffic]), tint)


def _add_card(graph: graphviz.Digraph, card: Card) -> None:
    if card.kind == "start":
        return graph.node(f"p{card.id}", "", shape="point", width="0.15")  # type: ignore[no-any-return]
    style = _SHAPES.get(card.kind, {}) | {"fontsize": "11"}
    if card.faint:
        style |= {"color": FAINT, "fillcolor": "white", "fontcolor": FAINT_TEXT}
    frame = (
        f'color="{FAINT if card.faint else INK}" cellborder="0"'
        if card.kind == "tool"
        else 'border="0"'
    )
    graph.node(f"p{card.id}", table(_body(card), 3 if card.kind == "tool" else 1, frame), **style)


def _add_link(graph: graphviz.Digraph, link: Link) -> None:
    style = _LINKS[link.kind] | {"fontcolor": _LINKS[link.kind]["color"], "fontsize": "10"}
    if link.faint:
        style |= {"color": FAINT, "fontcolor": FAINT_TEXT}
    label = table(rows([link.label], width=CARD_WIDTH), padding=2) if link.label else None
    graph.edge(f"p{link.source}", f"p{link.dest}", label, **style)

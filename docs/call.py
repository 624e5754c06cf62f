"""Draws the table of a call's states. After a change, run: python docs/call.py docs/call.svg"""

import sys
import textwrap

import graphviz

from statemachine_agent.core.values.call import MOVES, OUTCOMES
from statemachine_agent.diagrams.render import render

FONT = {"fontname": "Helvetica", "fontsize": "11"}


def picture() -> bytes:
    graph = graphviz.Digraph(
        graph_attr={"nodesep": "0.25", "ranksep": "0.45", "pad": "0.2"},
        node_attr={**FONT, "shape": "box", "style": "filled,rounded", "height": "0.35"},
        edge_attr={**FONT, "fontsize": "10", "color": "#334155", "arrowsize": "0.7"},
    )
    for state in dict.fromkeys(state for move in MOVES for state in move):
        is_end = state in OUTCOMES or all(source != state for source, _ in MOVES)
        graph.node(state, fillcolor="#dcfce7" if is_end else "#dbeafe")
    for (source, dest), when in MOVES.items():
        label = "".join(f" {line} \\l" for line in textwrap.wrap(when, 14))
        # The long edge puts the states of a call that runs beneath those of one that does not.
        length = "3" if (source, dest) == ("asked", "running") else "1"
        style = "dashed" if source in OUTCOMES else "solid"
        graph.edge(source, dest, label, style=style, minlen=length)
    return render(graph.source, "svg")


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as file:
        file.write(picture())

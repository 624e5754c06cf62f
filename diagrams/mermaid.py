"""A chart as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from statemachine_agent.core.printable import printable

from .cards import Card, Panel
from .chart import Chart

_CLASSES = [
    "classDef state fill:#dbeafe,stroke:#334155,color:#000,text-align:left",
    "classDef done fill:#dcfce7,stroke:#15803d,stroke-width:3px,color:#000",
    "classDef halted fill:#fef2f2,stroke:#b91c1c,stroke-width:3px,color:#000",
    "classDef paused fill:#fef3c7,stroke:#b45309,color:#000",
    "classDef caption fill:none,stroke:none",
]
_CARD_CLASSES = [
    "classDef card_tool fill:#eef1f5,stroke:#334155,color:#000,text-align:left",
    "classDef card_alarm fill:#fee2e2,stroke:#b91c1c,color:#000,text-align:left",
    "classDef card_fact fill:#ede9fe,stroke:#6d28d9,color:#000",
    "classDef card_phase fill:#dbeafe,stroke:#1d4ed8,color:#000",
    "classDef card_note fill:#fff,stroke:#7b8594,color:#000",
    "classDef card_faint fill:#fff,stroke:#c3cad4,color:#7b8594",
]
# Mermaid reads a label as Markdown, HTML, maths and icons. So all punctuation is written as
# character codes, apart from a few marks in places where they can mean nothing.
_HARMLESS = r"(?<=[^\W_])[_.](?=[^\W_])|(?<=\w): |,| / "
_PUNCTUATION = re.compile(rf"({_HARMLESS})|[!-/:-@\[-`{{-~\u00b0\u00b6\ufb02]")


def flowchart(chart: Chart) -> str:
    lines = list(_machine(chart)) if chart.boxes else []
    if chart.caption:
        lines.append(f'caption["{"<br/>".join(map(_text, chart.caption))}"]:::caption')
    for number, panel in enumerate(chart.panels):
        lines += [f'subgraph panel{number}["{_text(panel.title)}"]', *_panel(panel), "end"]
    lines += _CARD_CLASSES if chart.panels else []
    # Mermaid numbers the links in order. The first is the one from the start.
    are_faint = [False, *(each.faint for each in chart.arrows)] if chart.boxes else []
    for panel in chart.panels:
        are_faint += [each.faint for each in panel.links] + [False] * len(_stacked(panel))
    if faint := [str(index) for index, is_faint in enumerate(are_faint) if is_faint]:
        lines.append(f"linkStyle {','.join(faint)} stroke:#c3cad4,stroke-width:1px")
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in [*lines, *_CLASSES])


def _machine(chart: Chart) -> Iterator[str]:
    yield f'start((" ")) --> s_{_id(next(iter(chart.boxes)))}'
    for name, layers in chart.boxes.items():
        numbered = (f"{place}: {layer}" for place, layer in enumerate(layers, 1))
        label = _titled(name, [*numbered, *chart.sub_agents.get(name, ())])
        yield f's_{_id(name)}["{label}"]:::state'
    if any(arrow.dest == "done" for arrow in chart.arrows):
        yield f's_done(["{_titled("done", [])}"]):::done'
    undrawn = chart.end_boxes()
    for arrow in chart.arrows:
        source, dest = (f"s_{_id(node)}" for node in chart.ends(arrow))
        if box := undrawn.pop(chart.ends(arrow)[1], None):
            yield f'{dest}("{_titled(box.name, box.lines)}"):::{box.name}'
        texts = [] if arrow.kind in ("halt", "pause") else arrow.texts()
        link = "==>" if arrow.kind in ("next", "back", "done") else "-.->"
        label = "<br/>".join(map(_text, filter(None, [*texts, arrow.traffic])))
        yield f'{source} {link}|"{label}"| {dest}' if label else f"{source} {link} {dest}"


def _stacked(panel: Panel) -> list[tuple[Card, Card]]:
    """In a grid, each card with the one below it. An invisible link keeps them so."""
    return [pair for each in panel.columns() for pair in pairwise(each)] if panel.is_grid else []


def _panel(panel: Panel) -> Iterator[str]:
    yield "direction TB"
    for card in panel.cards:
        text = _titled(card.title, filter(None, [*card.lines, card.traffic]))
        kind = "faint" if card.faint else "alarm" if card.alarm else card.kind
        node = {"start": '((" "))', "fact": f'(["{text}"])', "phase": f'("{text}")'}
        node |= {"fact": node["phase"]} if card.lines else {}  # Round ends suit only one line.
        shape = node.get(card.kind, f'["{text}"]')
        yield f"p{card.id}{shape}:::card_{kind}"
    for link in panel.links:
        arrow = {"ends": "-.->", "forbids": "--x"}.get(link.kind, "-->")
        label = f'|"{_text(link.label)}"|' if link.label else ""
        yield f"p{link.source} {arrow}{label} p{link.dest}"
    yield from (f"p{above.id} ~~~ p{below.id}" for above, below in _stacked(panel))


def _id(name: str) -> str:
    """Return a node's id in ASCII. A name with other characters is written in hex."""
    return name if name.isascii() else f"_{name.encode().hex()}"


def _text(text: str) -> str:
    """Escape text, so that Mermaid shows it as it is."""
    coded = _PUNCTUATION.sub(lambda found: found[1] or f"#{ord(found[0])};", printable(text))
    # Mermaid looks for "$$" (maths) and ":fa-" (icons) after it has decoded a label, so an
    # invisible word joiner is put inside them.
    coded = re.sub("#36;(?=#36;)|#58;(?=fa#45;)", r"\g<0>#8288;", coded)
    return coded.replace("\n", "<br/>").replace("\t", " ")


def _titled(title: str, lines: Iterable[str]) -> str:
    return "<br/>".join([f"<b>{_text(title)}</b>", *map(_text, lines)])

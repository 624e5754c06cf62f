"""A chart as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterable

from statemachine_agent.core.printable import printable

from .chart import Chart

_CLASSES = [
    "classDef state fill:#dbeafe,stroke:#334155,color:#000,text-align:left",
    "classDef done fill:#dcfce7,stroke:#15803d,stroke-width:3px,color:#000",
    "classDef halted fill:#fef2f2,stroke:#b91c1c,stroke-width:3px,color:#000",
    "classDef paused fill:#fef3c7,stroke:#b45309,color:#000",
    "classDef caption fill:none,stroke:none",
]
# Mermaid reads a label as Markdown, HTML, maths and icons. So all punctuation is written as
# character codes, apart from a few marks in places where they can mean nothing.
_HARMLESS = r"(?<=[^\W_])[_.](?=[^\W_])|(?<=\w): |,| / "
_PUNCTUATION = re.compile(rf"({_HARMLESS})|[!-/:-@\[-`{{-~\u00b0\u00b6\ufb02]")


def to_mermaid(chart: Chart) -> str:
    lines = [f'start((" ")) --> s_{_id(next(iter(chart.boxes)))}']
    for name, layers in chart.boxes.items():
        numbered = (f"{place}: {layer}" for place, layer in enumerate(layers, 1))
        label = _titled(name, [*numbered, *chart.sub_agents.get(name, ())])
        lines.append(f's_{_id(name)}["{label}"]:::state')
    if any(arrow.dest == "done" for arrow in chart.arrows):
        lines.append(f's_done(["{_titled("done", [])}"]):::done')
    for arrow in chart.arrows:
        source, dest = (f"s_{_id(node)}" for node in chart.ends(arrow))
        texts = arrow.texts()
        if arrow.kind in ("halt", "pause"):
            lines.append(f'{dest}("{_titled(arrow.dest, texts)}"):::{arrow.dest}')
            texts = []
        link = "==>" if arrow.kind in ("next", "back", "done") else "-.->"
        label = "<br/>".join(map(_text, filter(None, [*texts, arrow.traffic])))
        lines.append(f'{source} {link}|"{label}"| {dest}' if label else f"{source} {link} {dest}")
    lines.append(f'caption["{"<br/>".join(map(_text, chart.caption))}"]:::caption')
    if faint := [str(index) for index, arrow in enumerate(chart.arrows, 1) if arrow.faint]:
        lines.append(f"linkStyle {','.join(faint)} stroke:#c3cad4,stroke-width:1px")
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in [*lines, *_CLASSES])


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

"""The colours of a DOT diagram, and text for its HTML labels."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable

from statemachine_agent.core.printable import printable

FONT = "Helvetica"
INK, BLUE, FAINT, FAINT_TEXT = "#334155", "#dbeafe", "#c3cad4", "#7b8594"
GREEN, RED, AMBER, GREY = "#15803d", "#b91c1c", "#b45309", "#eef1f5"


def escaped(text: str, width: int = 64) -> str:
    """Wrap and escape text for an HTML label."""
    lines = printable(text).expandtabs().splitlines()
    wrapped = [part for line in lines for part in textwrap.wrap(line, width) or [" "]] or [" "]
    # Graphviz expands backslash escapes, such as \N, in HTML labels too.
    safe = (html.escape(line).replace("\\", "\\\\").replace("]", "&#93;") for line in wrapped)
    return "<br/>".join(safe)


def rows(lines: Iterable[str], style: str = "", width: int = 64) -> str:
    cell = f'<td align="left" balign="left"{style}>'
    return "".join(f"<tr>{cell}{escaped(line, width)}</td></tr>" for line in lines)


def table(body: str, padding: int, frame: str = 'border="0"') -> str:
    return f'<<table {frame} cellspacing="0" cellpadding="{padding}">{body}</table>>'

"""From DOT to a picture, with whichever Graphviz is at hand."""

from __future__ import annotations

import shutil
import subprocess
import sys
from importlib.util import find_spec

# This script runs in a process of its own, as `dot` does, because pygraphviz is not thread-safe and
# prints font warnings.
_PYGRAPHVIZ = """\
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""


class NoRenderer(RuntimeError):
    """Raised when a picture or a report is asked for, and Graphviz is not installed.

    Install the `dot` program or the extra `render`. The formats `.dot` and `.mmd` need neither.
    """


def renderer(form: str) -> list[str]:
    """The command that turns DOT into this format."""
    if find_spec("pygraphviz"):
        return [sys.executable, "-P", "-c", _PYGRAPHVIZ, form]
    if dot := shutil.which("dot"):
        return [dot, f"-T{form}"]
    raise NoRenderer(
        f"drawing {form.upper()} needs Graphviz; install its `dot` program, or run: "
        'pip install "statemachine-agent[render]"'
    )


def render(source: str, form: str) -> bytes:
    ended = subprocess.run(renderer(form), input=source.encode(), capture_output=True, check=False)
    if ended.returncode:
        problem = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"Graphviz could not draw the diagram: {problem}")
    return ended.stdout


def inline_svg(source: str) -> str:
    """Render DOT as an `<svg>` element with no XML prologue, to put in a page."""
    svg = render(source, "svg").decode()
    return svg[svg.index("<svg") :]

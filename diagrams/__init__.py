"""Draws an agent from the table that runs it, and from what its middleware declare."""

from .files import draw, export, to_mermaid
from .render import NoRenderer

__all__ = ["NoRenderer", "draw", "export", "to_mermaid"]

"""The page for the person who signs an agent off, and does not read Python."""

from .page import RuleCounts, controls_page, functions_under

__all__ = ["RuleCounts", "controls_page", "functions_under"]

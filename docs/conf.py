"""Settings for Sphinx, with which `make docs` builds the manual as one site."""

from typing import Any

project = html_title = "statemachine-agent"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 3
suppress_warnings = ["ref.python"]  # A type's name, such as `type`, is also that of some fields.

default_role = "code"
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_member_order = "bysource"


def escape_globs(*event: Any) -> None:
    """A tool's docstring is written for a model, so its "*.py" is not escaped as markup."""
    lines = event[-1]
    lines[:] = [line.replace('"*.', '"\\*.') for line in lines]


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", escape_globs)

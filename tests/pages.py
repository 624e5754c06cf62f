"""The manual's pages, and the code on them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def python_in(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


def commands_in(page):
    return "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text())).splitlines()


def run_page(page):
    """A page's blocks share their names. Any test function that they define is called."""
    names = {"__name__": __name__}
    for block in python_in(page):
        exec(compile(block, page.name, "exec"), names)
    for name, function in names.items():
        if name.startswith("test_"):
            function()
    return names

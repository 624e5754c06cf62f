"""The machine. Read `machine/table.py`, then `engine/loop.py`; docs/architecture.md has the map."""

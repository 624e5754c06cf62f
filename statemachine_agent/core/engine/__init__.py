"""Runs a program. Start with `loop.py`, then `work.py`."""

"""Searches all the runs that an agent could have, for `prove` and `check`."""

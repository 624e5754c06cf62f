"""Middleware that record a run, and change nothing in it."""

"""Middleware that try a failed call again."""

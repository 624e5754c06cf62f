"""Middleware that bound how much a run does."""

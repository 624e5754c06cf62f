"""Middleware that decide whether a call may run, or an answer may stand."""

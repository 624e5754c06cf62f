"""Middleware that shape what the model is shown."""

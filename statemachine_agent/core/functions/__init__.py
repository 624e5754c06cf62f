"""How a Python function becomes a tool: its schema, its arguments and its result."""

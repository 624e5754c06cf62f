"""What is known of an agent without running it. Start with `table.py`."""

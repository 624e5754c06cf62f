"""Facts, conditions and rules, and how they are checked against an agent's tools."""

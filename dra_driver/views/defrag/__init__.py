"""`kubectl gpu defrag`: the fewest moves that make room."""

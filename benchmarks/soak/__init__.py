"""Thousands of claims through a sandbox, under faults. `make soak` runs it."""

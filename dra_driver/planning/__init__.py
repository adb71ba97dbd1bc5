"""Decisions, as pure functions from values to plans. No I/O."""

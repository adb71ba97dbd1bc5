"""Threads, locks, waiting and retrying."""

"""Preparing and unpreparing claims. Start at preparer.py."""

"""Changing the limits of running shares, and sizing profiles by the time of day."""

"""Standby, shutdown and upgrades."""

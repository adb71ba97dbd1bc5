"""Telling which tenants are idle, and which to suspend."""

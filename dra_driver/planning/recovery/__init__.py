"""Unhealthy GPUs, lost records, deleted claims and other drivers."""

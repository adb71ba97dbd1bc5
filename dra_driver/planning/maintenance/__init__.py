"""Draining GPUs that are faulty or whose pool has changed, and moving pods off busy ones."""

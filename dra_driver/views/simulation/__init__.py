"""Replaying a trace of pods on a cluster that exists only in memory."""

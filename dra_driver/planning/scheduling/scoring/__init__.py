"""Choosing a node for a pod, by the only means that a driver has: a preference, and the order of its devices."""

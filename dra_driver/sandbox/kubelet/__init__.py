"""A stand-in for kubelet. It speaks the real protocol to the plugin, and runs no containers."""

"""A local cluster: a real control plane and the real plugin, on simulated GPUs."""

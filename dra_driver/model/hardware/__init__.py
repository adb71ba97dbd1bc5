"""GPUs and NVIDIA's driver."""

"""Reading and changing GPUs through NVML."""

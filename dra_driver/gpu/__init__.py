"""Access to the node's GPUs: NVML, nvidia-smi, MPS, the limiter and the files of NVIDIA's driver."""

"""The doors to the hardware: NVML, nvidia-smi, MPS and the driver's files."""

"""GPUDevices, claims' status and metrics."""

"""The status of GPUDevices, GPUPools and ResourceClaims."""

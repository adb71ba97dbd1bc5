"""The gRPC services that kubelet calls."""

"""HTTP and gRPC servers, and their TLS."""

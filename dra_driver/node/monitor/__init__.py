"""Health checks and garbage collection."""

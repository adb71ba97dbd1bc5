"""`kubectl gpu cost --from`."""

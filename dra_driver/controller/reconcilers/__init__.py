"""The loops that write to the cluster."""

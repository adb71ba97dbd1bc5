"""What runs once for the whole cluster: admission."""

"""Which pods to evict so that GPUs come free."""

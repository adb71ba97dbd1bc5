"""What the admission webhooks and `validate` decide."""

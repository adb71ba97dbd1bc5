"""What `validate` checks beyond the validating webhook: the API server's own rules, and translation."""

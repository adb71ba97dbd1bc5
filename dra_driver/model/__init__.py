"""Values and their validation. No I/O."""

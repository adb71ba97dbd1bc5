"""What `kubectl gpu` shows, from objects that have been fetched. No I/O."""

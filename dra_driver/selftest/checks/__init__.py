"""The checks. Each returns what it found, or raises FailedError or SkippedError."""

"""One GPU: its policy, what is prepared on it, and where partitions fit."""

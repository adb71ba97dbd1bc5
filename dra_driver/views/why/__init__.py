"""Why a pod waits. It does the scheduler's sums again, and then asks what would have to differ."""

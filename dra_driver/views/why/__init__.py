"""Why a pod waits: whether the allocator finds it devices, and if not, what would have to differ."""

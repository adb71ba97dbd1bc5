"""Which pods may have GPUs next: quota, borrowing, preemption and pod groups."""

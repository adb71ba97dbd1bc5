"""What kube-scheduler sees, and what it would allocate."""

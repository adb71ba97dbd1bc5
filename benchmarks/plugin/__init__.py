"""`make bench`: what the node plugin costs a pod, and a node."""

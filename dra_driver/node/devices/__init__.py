"""Reading and changing the node's GPUs."""

"""What the node plugin keeps about each GPU."""

"""Keeping the node's ResourceSlices and its Node current."""

"""From a node's GPUs to its ResourceSlices."""

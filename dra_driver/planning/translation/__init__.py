"""From what a pod asks of GPUs, in any system's words, to claims. The webhook and `convert` share it."""

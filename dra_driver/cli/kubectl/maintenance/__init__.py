"""The commands that change GPUs and running pods."""

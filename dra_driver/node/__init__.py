"""The kubelet plugin."""

import os

# Read when grpc is imported. Its fork handlers only get in the way of a process that forks to exec.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

"""The files of NVIDIA's installed driver: its root, libraries, device nodes and container toolkit."""

"""`dra-driver selftest`: the driver's main job on this machine's GPUs, with no cluster."""

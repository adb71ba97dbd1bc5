"""The plugin's settings, its Node and the GPUPools."""

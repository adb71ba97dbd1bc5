"""The limiter, which is a library that shares preload, and the files through which the plugin controls it."""

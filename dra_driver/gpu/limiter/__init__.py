"""The door to the limiter: the library that shares preload, and the files through which the driver speaks to it."""

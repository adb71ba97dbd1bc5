"""The client of the API server, and what reads and writes each kind of object."""

"""`kubectl gpu selftest`: what to ask a node for, the objects that ask, and what their outcome means."""

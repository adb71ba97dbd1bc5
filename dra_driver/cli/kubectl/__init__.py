"""`kubectl gpu`."""

"""Errors, names, quantities and decoding, which all other values use."""

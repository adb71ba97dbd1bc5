"""From an allocated claim to GPU records, hardware changes and a CDI spec."""

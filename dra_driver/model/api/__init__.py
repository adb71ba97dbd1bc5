"""The driver's API: its resources, claim parameters, annotations and served data."""

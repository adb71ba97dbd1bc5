"""Small services of the operating system that every door uses."""

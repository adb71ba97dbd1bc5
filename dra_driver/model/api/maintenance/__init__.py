"""Taking GPUs out of service, and moving pods between them."""

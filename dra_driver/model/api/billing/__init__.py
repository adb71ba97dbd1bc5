"""What nodes report for billing, and what the controller stores of it."""

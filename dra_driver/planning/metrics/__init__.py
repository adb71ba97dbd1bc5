"""Usage, cost and their history."""

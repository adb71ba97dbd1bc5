"""Counting what tenants have had, and adding that up into bills. See docs/tasks/billing.md."""

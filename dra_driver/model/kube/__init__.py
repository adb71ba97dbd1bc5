"""Kubernetes' objects, as far as the driver reads them."""

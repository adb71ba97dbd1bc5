"""Manifests for other systems and older APIs, rewritten as plain DRA manifests for this driver."""

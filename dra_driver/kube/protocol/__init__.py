"""The API server's messages, generated from api/kubernetes by `make generate`."""

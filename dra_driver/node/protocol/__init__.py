"""Messages generated from api/kubelet by `make generate`."""

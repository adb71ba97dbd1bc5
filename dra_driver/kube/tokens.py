"""Tokens by which to read live usage."""

from dra_driver.kube.api import Api, namespaced
from dra_driver.model.api.usage import TOKEN_AUDIENCE

TOKEN_SECONDS = 600  # the least that the API server allows


def request_token(api: Api, namespace: str, account: str) -> str:
    """Raises ApiError. Whoever is shown it can do nothing with it at the API server."""
    wanted = {"spec": {"audiences": [TOKEN_AUDIENCE], "expirationSeconds": TOKEN_SECONDS}}
    made = api.request("POST", namespaced("/api/v1", namespace, "serviceaccounts", account) + "/token", wanted)
    return str(made["status"]["token"])

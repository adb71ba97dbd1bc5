"""Any pod can call the webhook, and not only the API server."""

import gzip
import json
import socket
import ssl
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
import urllib3

from dra_driver.controller.webhooks.server import WebhookServer
from dra_driver.system.serving.certificates import issue
from tests.support.manifests import DRIVER, claim, mps, opaque, request

HOST = "127.0.0.1"


@pytest.fixture(scope="module")
def post():
    with socket.create_server((HOST, 0)) as free:
        address = free.getsockname()
    webhook, credentials = (
        WebhookServer(DRIVER, Mock(gates=frozenset), list, Mock(), bool, Mock()),
        issue([HOST], datetime.now(UTC)),
    )
    webhook.use(credentials)
    context = ssl.create_default_context(cadata=credentials.trusted.decode())

    def send(body, headers=None, path="/validate"):
        with urllib3.HTTPSConnectionPool(*address, ssl_context=context, retries=False, timeout=60) as client:
            answer = client.request("POST", path, body=body, headers=headers, preload_content=False)
            try:
                return answer.status, answer.read().decode()
            finally:
                answer.close()

    with webhook.serving(address):
        yield send


def review(*configs):
    return json.dumps({"request": {"uid": "u", "object": claim("c", [request()], configs)}}).encode()


def test_a_body_that_announces_too_much_is_refused_unread(post):
    assert post(b"", {"Content-Length": str((8 << 20) + 1)})[0] == 413


def test_a_small_body_cannot_become_a_large_one(post):
    status, text = post(b"[" + b"{}," * 250_000 + b"{}]")
    assert (status, "more than 500,000 commas and opening brackets" in text) == (400, True)
    assert post(review())[0] == 200
    assert post(gzip.compress(review()), {"Content-Encoding": "gzip"})[0] == 400


@pytest.mark.parametrize("stored", [b"[" * 4900 + b"]" * 4900, b'"\xff"', b'"\\ud800"'], ids=["deep", "byte", "half"])
@pytest.mark.parametrize(("driver", "allowed"), [(DRIVER, False), ("nic.example.com", True)])
def test_all_that_the_api_server_stores_gets_a_verdict(post, stored, driver, allowed):
    status, text = post(review(opaque(mps(limit="HERE"), driver=driver)).replace(b'"HERE"', stored))
    assert (status, json.loads(text)["response"]["allowed"]) == (200, allowed)


def test_the_author_of_a_pod_that_is_too_large_is_told_the_limit(post):
    body = json.dumps({"request": {"uid": "u", "object": {"args": [""] * 500_000}}}).encode()
    status, text = post(body, path="/translate")
    response = json.loads(text)["response"]
    assert (status, response["uid"], response["allowed"]) == (200, "u", False)
    assert "more than 500,000 commas" in response["status"]["message"]
    assert post(body, path="/steer")[0] == 400  # no verdict, so that the pod gets past

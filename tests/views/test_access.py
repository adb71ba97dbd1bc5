"""Who may read metrics and usage, by the real API server's verdicts."""

import pytest

from dra_driver.kube.api import DEVICE_CRD, NODES
from dra_driver.kube.authorizer import request_token
from dra_driver.model.api.usage import CONTROLLER_ANNOTATION
from tests.support import eventually
from tests.support.cluster import Sandbox, refusal
from tests.support.views import device, fetch

READER = "kube-system", "gpu-dra-driver-usage-reader"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("access"), ["l4:1"]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def urls(sandbox):
    plugin = f"https://{device(sandbox, 'node-0-gpu-0')['host']['usageAddress']}"
    controller = sandbox.api.get(DEVICE_CRD)["metadata"]["annotations"][CONTROLLER_ANNOTATION]
    return [
        f"{plugin}/metrics",
        f"{controller}/metrics",
        f"{plugin}/usage",
        f"{controller}/usage",
        f"{controller}/history",
    ]


def token_of(sandbox, account, *options):
    sandbox.kubectl("create", "serviceaccount", account)
    return sandbox.kubectl("create", "token", account, *options).stdout


def test_a_caller_that_kubernetes_does_not_know_gets_nothing(sandbox, urls):
    for token in (None, "made-up", token_of(sandbox, "elsewhere", "--audience=another.example")):
        assert [fetch(url, token).status for url in urls] == [401] * 5


def test_an_account_gets_just_the_paths_that_its_roles_allow(sandbox, urls):
    token = token_of(sandbox, "tenant")
    assert [fetch(url, token).status for url in urls] == [403] * 5
    assert b"-metrics-reader" in fetch(urls[0], token).data
    sandbox.kubectl("create", "clusterrole", "scrape", "--verb=get", "--non-resource-url=/metrics")
    sandbox.kubectl("create", "clusterrolebinding", "scrape", "--clusterrole=scrape", "--serviceaccount=default:tenant")
    eventually(lambda: [fetch(url, token).status for url in urls] == [200, 200, 403, 403, 403])


def test_the_token_that_nodes_are_shown_reads_usage_and_nothing_else(sandbox, urls):
    token = request_token(sandbox.api, *READER)
    assert [fetch(url, token).status for url in urls] == [403, 403, 200, 200, 200]
    assert "Unauthorized" in refusal(sandbox.api_as(token), "GET", NODES)


def test_no_token_is_taken_over_plain_http(sandbox, urls):
    token = request_token(sandbox.api, *READER)
    answers = [fetch(url.replace("https:", "http:"), token) for url in urls]
    assert {(each.status, each.data) for each in answers} == {(400, b"this port serves only HTTPS\n")}

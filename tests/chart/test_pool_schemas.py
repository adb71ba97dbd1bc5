"""The API server, helm and `validate` agree on what a pool is."""

import pytest

from dra_driver.kube.api import POOLS, QUOTAS
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support import eventually, helm
from tests.support.cluster import refusal
from tests.support.manifests import DRIVER, pool
from tests.support.teams import gpu_quota

OVERSOLD = {"oversubscription": {"memory": 150}}
GOOD = [
    {
        "nodeSelector": {"matchLabels": {"team": "ml"}, "matchExpressions": [{"key": "a", "operator": "Exists"}]},
        "gpus": {"models": ["*H100*"], "indices": [0, 1]},
        "modes": ["Whole", "Share"],
        "share": {"strategy": "MPS", "maxTenants": 16, "slots": 4, "oversubscription": {"compute": 500, "memory": 100}},
        "mig": {"placement": "FirstFit", "profiles": ["1g.24gb+me.all"], "layout": {"1g.10gb": 3, "4g.40gb": 1}},
    },
    {"modes": ["Share"], "share": OVERSOLD | {"consumableShares": "unlimited", "maxTenants": 3}},
    {"share": {"consumableShares": 4, "maxTenants": 4}},
    {"share": {"enforce": [], "contextMiB": 0}},
    {"share": {"enforce": ["compute", "memory"], "burst": {"memory": 150, "compute": 400, "maxQos": "high"}}},
    {"share": {"consumableShares": "4", "maxTenants": 4}},
    {"pricing": [{"requests": {"perFP16TFlopsPerHour": "$0.005", "perGBOfVRAMPerHour": 0}}, {"qos": "low"}]},
    {"pricing": [{"limitsOverRequests": "0.5"}], "budget": {"budgetPerDay": 100, "budgetPerQuarter": "9000.50"}},
    {"tflops": 835},
    {
        "idle": [{"qos": "low", "suspendAfter": "10m", "evictAfter": "8h", "allowOptOut": True}, {"dryRun": True}],
        "turnLength": "30s",
        "resizePolicy": "InPlace",
    },
    {"idle": [{"suspendAfter": "1h", "evictAfter": "10m"}]},
    {
        "updateStrategy": {"type": "Drain", "maxUnavailable": "25%", "force": True},
        "remediation": {"enabled": True, "reset": True, "maxUnavailable": 2, "maxRepairs": 20},
        "rebalancing": {"enabled": True, "interval": "10m", "coolDown": "1h", "threshold": {"busyPercent": 21}},
        "maintenanceWindows": [{"schedule": "0 2 * * sat,sun", "duration": "4h", "timeZone": "Europe/Berlin"}],
    },
    {"namespaceSelector": {"matchLabels": {"team": "ml"}}, "preemption": {"enabled": True, "minRuntime": "1h30m"}},
    {"gpus": {"models": ["*" * 256] * 256, "indices": list(range(256))}},
]
BAD = [
    {"modes": ["Half"]},
    {"modes": []},
    {"gpus": {"indices": [-1]}},
    {"gpu": {}},
    {"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
    {"share": OVERSOLD},
    {"modes": ["Whole", "Share"], "share": OVERSOLD},
    {"modes": ["Share"], "share": OVERSOLD | {"consumableShares": "memory"}},
    {"share": {"oversubscription": {"compute": 5}}},
    {"share": {"slots": 65}},
    {"share": {"slots": 4, "maxTenants": 2}},
    {"share": {"consumableShares": 4, "maxTenants": 2}},
    {"share": {"consumableShares": 0}},
    {"share": {"consumableShares": "some"}},
    {"share": {"strategy": "mps"}},
    {"share": {"enforce": ["Memory"]}},
    {"share": {"contextMiB": 5000}},
    {"share": {"burst": {"memory": 50}}},
    {"share": {"burst": {"maxQos": "top"}}},
    {"mig": {"profiles": ["1g"]}},
    {"mig": {"layout": {"1g": 1}}},
    {"mig": {"placement": "Best"}},
    {"pricing": [{"qos": "low"}, {"qos": "low"}]},
    {"pricing": [{}, {"limitsOverRequests": 1}]},
    {"pricing": [{"requests": {"perGBOfVRAMPerHour": 0.01}}]},
    {"budget": {"budgetPerDay": "1,000"}},
    {"budget": {"budgetPerDay": -1}},
    {"tflops": 0},
    {"idle": [{"qos": "low"}, {"qos": "low"}]},
    {"idle": [{"suspendAfter": "0s"}]},
    {"idle": [{"evictAfter": 600}]},
    {"turnLength": "0m"},
    {"resizePolicy": "inPlace"},
    {"updateStrategy": {"type": "drain"}},
    {"updateStrategy": {"maxUnavailable": 0}},
    {"remediation": {"maxUnavailable": "2"}},
    {"remediation": {"maxUnavailable": "101%"}},
    {"remediation": {"maxRepairs": 21}},
    {"rebalancing": {"interval": 300}},
    {"maintenanceWindows": [{"schedule": "0 2 * * *"}]},
    {"preemption": {"enabled": "true"}},
    {"preemption": {"minRuntime": 60}},
    {"preemption": {"minRuntime": "1 minute"}},
    {"gpus": {"models": ["*a*"] * 257}},
    {"gpus": {"models": ["*" * 257]}},
    {"gpus": {"indices": [0] * 257}},
    {"modes": ["Whole"] * 257},
    {"share": {"enforce": ["memory"] * 257}},
    {"share": {"slots": "2"}},
    {"mig": {"profiles": ["1g.10gb"] * 257}},
    {"nodeSelector": {"matchLabels": {f"k{number}": "v" for number in range(257)}}},
    {"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["v"] * 5001}]}},
]
CASES = [*(("p", spec, True) for spec in GOOD), *(("p", spec, False) for spec in BAD), ("p" * 64, {}, False)]


@pytest.fixture(scope="module")
def api(control_plane):
    eventually(lambda: not refusal(control_plane.api, "GET", POOLS))
    return control_plane.api


@pytest.mark.parametrize(("name", "spec", "valid"), CASES)
def test_all_three_agree(api, name, spec, valid):
    manifest = pool(name=name, **spec)
    assert all(problem.warning for problem in check_manifest(manifest, DRIVER)) == valid
    assert (refusal(api, "POST", POOLS, manifest, {"dryRun": "All", "fieldValidation": "Strict"}) is None) == valid
    result = helm.helm("template", helm.CHART, values={"pools": {name: spec}}, check=False)
    assert (result.returncode == 0) == valid
    assert valid or "pools" in result.stderr or name in result.stderr


@pytest.mark.parametrize(
    ("spec", "is_valid"),
    [
        ({"limit": {"memory": "320Gi", "compute": 400}, "guaranteed": {"memory": "0.1Ti", "compute": 0}}, True),
        ({"limit": {"memory": 0}, "namespaceSelector": {}, "pools": ["fast"], "dryRun": True}, True),
        ({"limit": {"memory": 320}}, False),
        ({"limit": {"memory": "320GB"}}, False),
        ({"limit": {"memory": "-1Gi"}}, False),
        ({"limit": {"memory": "1e999"}}, False),
        ({"limit": {"compute": "400"}}, False),
        ({"limit": {"gpus": 4}}, False),
        ({"limit": {"memory": "1Gi"}, "guaranteed": {"memory": "1025Mi"}}, False),
        ({"limit": {"compute": 1}, "guaranteed": {"compute": 2}}, False),
        ({"namespaces": []}, False),
        ({"namespaces": ["vision-*"]}, False),
    ],
    ids=str,
)
def test_the_api_server_and_validate_agree_on_a_quota(api, spec, is_valid):
    quota = gpu_quota("team", **spec)
    said = refusal(api, "POST", QUOTAS, quota, {"dryRun": "All", "fieldValidation": "Strict"})
    assert (not said, all(each.warning for each in check_manifest(quota, DRIVER))) == (is_valid, is_valid), said

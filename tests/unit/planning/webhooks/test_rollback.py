import gzip
import json
from base64 import b64encode

import pytest
import yaml

from dra_driver.model.common.errors import DriverError, InvalidError
from dra_driver.model.state.record import FORMAT
from dra_driver.planning.status.pool_objects import KEPT_LABEL
from dra_driver.planning.webhooks.review import AdmissionRequest, answer_rollback_review
from dra_driver.planning.webhooks.rollback_review import STORAGE_VERSION, StoredState, storage_version_in, why_unsafe
from tests.support.helm import CHART, render
from tests.support.manifests import pool

NOTHING = StoredState(0, 0, 0, 0, 0, [pool(budget={"budgetPerDay": 1})], [{"spec": {}}])


def secret(manifest):
    release = json.dumps({"manifest": manifest})
    return {"data": {"release": b64encode(b64encode(gzip.compress(release.encode()))).decode()}}


def spec_fields(chart, kind):
    def paths(schema, path):
        for name, part in schema.get("items", schema).get("properties", {}).items():
            yield from ((*path, name), *paths(part, (*path, name)))

    crd = yaml.safe_load((chart / f"files/{kind}-crd.yaml").read_text())
    return set(paths(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"], ()))


def test_the_chart_has_the_codes_storage_version_which_must_rise_with_the_records_format():
    assert storage_version_in(secret(render())) == STORAGE_VERSION
    assert (STORAGE_VERSION, FORMAT) == (2, 6)


@pytest.mark.parametrize(("kind", "where"), [("gpupool", "pools"), ("workloadprofile", "profiles")])
def test_each_field_that_the_first_release_would_drop_is_an_obstacle(released, kind, where):
    newer = spec_fields(CHART, kind) - spec_fields(released / "charts/gpu-dra-driver", kind)
    assert newer
    for path in newer:
        spec = {}
        for name in reversed(path):
            spec = {name: spec}
        assert why_unsafe(NOTHING._replace(**{where: [{"metadata": {}, "spec": spec}]})), path


@pytest.mark.parametrize("count", ["holders", "pending_claims", "gated_pods", "cordoned_gpus", "quotas"])
def test_each_count_is_an_obstacle(count):
    assert why_unsafe(NOTHING._replace(**{count: 7})).count(": 7. ") == 1


def test_nothing_newer_and_the_charts_own_pools_are_none():
    own = {"metadata": {"labels": {KEPT_LABEL: "gpu.nvidia.com"}}, "spec": {"idle": []}}
    assert why_unsafe(NOTHING._replace(pools=[*NOTHING.pools, own])) is None


def test_only_an_earlier_release_needs_the_clusters_state():
    def unknown():
        raise DriverError("not read yet")

    def is_allowed(version):
        metadata = f"annotations:\n  gpu.dra-driver.dev/storage-version: {version}\n" if version else ""
        return answer_rollback_review(AdmissionRequest(uid="u", object=secret(metadata)), unknown)["response"][
            "allowed"
        ]

    assert [is_allowed(each) for each in (None, "v1", "v2", '"v10"')] == [False, False, True, True]


@pytest.mark.parametrize("found", [{}, {"data": None}, {"data": {"release": "é"}}, {"data": {"release": "ZUhsNg=="}}])
def test_another_secret_is_no_release(found):
    with pytest.raises(InvalidError, match="is not a release of helm"):
        storage_version_in(found)

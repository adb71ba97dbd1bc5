"""`validate`, the webhook, the plugin and the schemas say the same of a manifest, however it was saved."""

import json
from functools import cache

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.cli.manifests.files import read_manifests
from dra_driver.model.api.parameters import parse_parameters
from dra_driver.model.api.share_config import is_share_config, parse_share_config
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.kube.cluster import OPTIONAL_GATES
from dra_driver.planning.webhooks.review import AdmissionRequest, answer_review
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support import REPOSITORY, dra_driver
from tests.support.manifests import DRIVER, claim, gpu_config, mps, opaque, pool, request, share, share_config
from tests.support.saving import quoted, saved

PERCENTS = st.none() | st.integers(-1, 101) | st.sampled_from([0, 100, 101])
AMOUNTS = st.none() | st.sampled_from(["10Gi", "1.5G", "1.0e+10", 1 << 30, "10GB", "10gi"])
LIMITS = st.none() | st.dictionaries(st.just("0"), AMOUNTS.filter(bool))
SHARING = st.fixed_dictionaries(
    {"strategy": st.sampled_from([None, "TimeSlicing", "mps"])},
    optional={"timeSlicingConfig": st.sampled_from([None, {"interval": "Long"}, {"interval": "long"}])},
)
PARAMETERS = st.one_of(
    st.builds(mps, threads=PERCENTS, limit=AMOUNTS, limits=LIMITS, multi_user=st.sampled_from([None, True, "true"])),
    st.builds(share_config, st.sampled_from([None, "high", "High"]), memory=AMOUNTS, compute=PERCENTS),
    st.builds(gpu_config, SHARING),
)


def claim_with(parameters):
    return claim("c", [share("1Gi")], [opaque(parameters)])


def said_by_validate(manifest):
    return [str(problem) for problem in check_manifest(manifest, DRIVER) if not problem.warning]


def said_by_the_webhook(manifest):
    response = answer_review(AdmissionRequest(uid="u", object=manifest), DRIVER, set(OPTIONAL_GATES))["response"]
    return [] if response["allowed"] else response["status"]["message"].removeprefix("\n* ").split("\n* ")


def read_by_the_plugin(parameters):
    """None if it is refused."""
    try:
        return parse_share_config(parameters) if is_share_config(parameters) else parse_parameters(parameters)
    except InvalidError:
        return None


@cache
def schema(kind):
    return jsonschema.Draft202012Validator(json.loads((REPOSITORY / f"api/schemas/{kind}.json").read_text()))


@given(st.lists(PARAMETERS.map(claim_with), min_size=1, max_size=2), st.data())
def test_a_file_reads_as_the_clean_one(tmp_path_factory, manifests, data):
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(data.draw(saved(manifests)))
    assert read_manifests(path) == manifests


@given(PARAMETERS)
def test_all_four_agree_with_numbers_in_quotes_or_not(clean):
    meaning = read_by_the_plugin(clean)
    for parameters in (clean, quoted(clean)):
        errors = said_by_validate(claim_with(parameters))
        assert read_by_the_plugin(parameters) == meaning
        assert said_by_the_webhook(claim_with(parameters)) == errors
        assert schema(clean["kind"]).is_valid(parameters) == (not errors) == (meaning is not None)


@pytest.mark.parametrize(
    ("manifest", "remedy"),
    [
        (claim_with(mps(limit="10GB")), 'did you mean "10Gi"?'),
        (claim_with(mps(limits={"0": "10gi"})), 'did you mean "10Gi"?'),
        (claim_with(share_config(memory="10 GiB")), 'did you mean "10Gi"?'),
        (claim_with(mps(limit="512m")), 'did you mean "512Mi"?'),
        (claim("c", [share("10gi")]), 'did you mean "10Gi"?'),
        (claim_with(gpu_config({"strategy": "mps"})), 'did you mean "MPS"?'),
        (claim_with(gpu_config({"strategy": "time-slicing"})), 'did you mean "TimeSlicing"?'),
        (claim_with(mps(multi_user="True")), "write true without quotes"),
        (pool(nodeSelector={"matchLabels": {"gpu": True}}), "put it in quotes"),
    ],
)
def test_a_near_miss_gets_the_right_spelling(manifest, remedy):
    (error,) = said_by_validate(manifest)
    assert error.endswith(remedy)


@pytest.mark.parametrize("manifest", [claim("c", [request(count="2")]), pool(share={"slots": "2"})])
def test_a_quoted_number_that_the_api_server_would_refuse_is_an_error(manifest):
    (problem,) = check_manifest(manifest, DRIVER)
    assert (problem.warning, problem.message.endswith("write 2 without quotes")) == (False, True)


def test_no_name_starts_a_line_of_the_report(tmp_path):
    forgery = "a\nforged: ok\x1b[2J"
    manifest = claim(forgery, [request(name=forgery)], [opaque(mps("MigDeviceConfig"), forgery)])
    (tmp_path / f"{forgery}.json").write_text(json.dumps(manifest))
    lines = dra_driver("validate", tmp_path, check=False).stdout.splitlines()
    assert [(line.isprintable(), line.count("forged")) for line in lines] == [(True, 3)] * 3

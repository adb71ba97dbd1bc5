import json

import pytest
import yaml

from dra_driver.cli.manifests.files import read_manifests
from dra_driver.model.common.errors import DriverError
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support import REPOSITORY, dra_driver, outside_data
from tests.support.manifests import (
    DRIVER,
    ask,
    claim,
    gpu_config,
    mps,
    opaque,
    pool,
    request,
    share,
    template,
    time_slicing,
)

SURPRISE = "a template gives each pod a GPU of its own"
BAD = mps(threads=150)
BAD_FIELD = "config[0].opaque.parameters.sharing.mpsConfig.defaultActiveThreadPercentage: must be at most 100"


def with_config(parameters, *names, requests=None, **options):
    return claim("c", requests or [request()], [opaque(parameters, *names, **options)])


def device_class(parameters):
    return {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "spec": {"config": [opaque(parameters)]}}


SUBREQUESTS = [{"name": "gpu", "firstAvailable": [{"name": "whole", **ask()}, {"name": "part", **ask("1g.10gb")}]}]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (with_config(BAD), f"spec.devices.{BAD_FIELD}"),
        (template("t", [request()], [opaque(BAD)]), f"spec.spec.devices.{BAD_FIELD}"),
        (device_class(BAD), f"spec.{BAD_FIELD}"),
        (with_config(mps(), "gpus"), 'requests[0]: there is no request "gpus"; did you mean "gpu"?'),
        (with_config(mps("MigDeviceConfig"), "gpu"), "which is for a whole GPU; use GpuConfig"),
        (with_config(mps(), "gpu", requests=SUBREQUESTS), "does not apply to request gpu/part"),
        (with_config(mps(limits={"1": "1Gi"})), "positions count from 0 among the 1 requested"),
        (with_config(mps(limits={"first": "1Gi"})), "invalid device"),
        (with_config(None), "must be a mapping with apiVersion and kind"),
        (claim("c", [request(deviceClassName="vfio.gpu.nvidia.com")]), "VFIO passthrough is not supported"),
        (gpu_config(), "is not an object of its own"),
        (pool(["mig"]), 'spec.modes[0]: unknown value "mig"; did you mean "MIG"?'),
        (claim("c", [share("10GB")]), 'capacity.requests.memory: "10GB" is not a quantity; did you mean "10Gi"?'),
        (claim("c", [share("1Gi", "25%")]), 'capacity.requests.compute: "25%" is not a number'),
        (claim("c", [share("1Gi", 250)]), "must be at most 100"),
        (claim("c", [share("-1Gi")]), "must be at least 0"),
        (claim("c", [request(capacity={"requests": {"gpu.nvidia.com/memory": "1Gi"}})]), 'did you mean "memory"?'),
        (pool(["Whole", "Share"], share={"oversubscription": {"memory": 150}}), "oversells memory cannot offer Whole"),
        (pool(mig={"layout": {"1g": 2}}), 'spec.mig.layout["1g"]: "1g" is not the name of a MIG profile'),
        (pool([]), "spec.modes: lists no mode"),
        (pool(["MIG"], gpus={"indexes": [0]}), 'spec.gpus.indexes: unknown field; did you mean "indices"?'),
        (with_config(BAD) | {"kind": "resourceClaim"}, 'did you mean "ResourceClaim"?'),
        (claim("c", []) | {"spec": {"devices": {"configs": []}}}, "spec.devices.configs: unknown field"),
        (claim("c", []) | {"spec": {"devices": {}, "config": []}}, "parameters go under spec.devices.config"),
        ({"apiVersion": "v1"}, "kind: is required"),
        ("text", 'must be a mapping, not "text"'),
    ],
)
def test_errors(manifest, message):
    (problem,) = check_manifest(manifest, DRIVER)
    assert message in str(problem)
    assert not problem.warning


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pool(gpus={"models": ["H100"]}), 'did you mean "*H100*"?'),
        (claim("c", []) | {"kind": "ResourceClaimTemplate"}, "spec.spec: is missing"),
        (with_config(mps(threads=0)), "0 sets no limit"),
        (with_config(mps("MigDeviceConfig")), "has no effect"),
        (with_config(mps(), driver="gpu.nvidia.co"), "will ignore these parameters"),
    ],
)
def test_warnings(manifest, message):
    (problem,) = check_manifest(manifest, DRIVER)
    assert message in str(problem)
    assert problem.warning


@pytest.mark.parametrize(
    "manifest",
    [
        with_config(mps(limits={"1": "1Gi"}), requests=[request(count=2)]),
        with_config(mps(limits={"7": "1Gi"}), requests=[request(allocationMode="All")]),
        with_config(time_slicing("Long"), "gpu/whole", requests=SUBREQUESTS),
        with_config({"kind": "Other"}, driver="nic.example"),
        device_class(mps(limits={"3": "1Gi"})),
        pool(),
        {"apiVersion": "v1", "kind": "Pod"},
    ],
)
def test_valid(manifest):
    assert check_manifest(manifest, DRIVER) == []


MANIFEST = with_config(mps(limits={"0": "1Gi"}))
TEXT = yaml.safe_dump(MANIFEST)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n# nothing\n---\n{TEXT}...\n---\n".encode(),
        TEXT.replace("'0'", "0").encode(),
        json.dumps(MANIFEST, indent="\t").encode(),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [MANIFEST]}).encode(),
        TEXT.replace("name: c", "<<: &names {name: other}\n  name: c").encode(),
    ],
)
def test_files_read_alike_however_they_were_saved(tmp_path, saved):
    (tmp_path / "f").write_bytes(saved)
    assert read_manifests(tmp_path / "f") == [MANIFEST]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"a: 1\n b: 2\n", "line 2, column 3: not valid YAML"),
        ("a: 1\n".encode("utf-16-le"), "save the file as UTF-8"),
        (b"a: 1\n---\nb: [c?d]\n", "line 3, column 5: .* needs quotes for its question mark"),
        (b"a: 1\n--- b: 2\n", "line 2: only a comment may follow ---"),
        ("a: 1\n\ufeff---\nb: 2\n".encode(), "remove the byte-order mark"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2\n".encode(), "replace the no-break space"),
        (b"a:\n\tb: 2\n", "indent with spaces"),
        (b"```yaml\na: 1\n```\n", "remove the Markdown fence"),
        (b"# nothing\n", "holds no objects"),
        (b"[" * 5000, "nested too deeply|nesting depth"),
    ],
)
def test_unreadable_files(tmp_path, saved, message):
    (tmp_path / "f").write_bytes(saved)
    with pytest.raises(DriverError, match=message):
        read_manifests(tmp_path / "f")


def test_the_command_names_file_field_and_cause_and_checks_every_file(tmp_path):
    (tmp_path / "bad.yaml").write_text(yaml.safe_dump(with_config(BAD)))
    result = dra_driver("validate", "missing.yaml", "bad.yaml", "-", cwd=tmp_path, input=TEXT, check=False)
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "missing.yaml: error: cannot be read: No such file or directory",
        f"bad.yaml: error: ResourceClaim/c: spec.devices.{BAD_FIELD}, not 150",
        "-: ok (1 object)",
    ]


def test_the_examples_are_valid():
    assert "warning" not in dra_driver("validate", "--gates=all", REPOSITORY / "examples").stdout
    assert "without DRAConsumableCapacity" in dra_driver("validate", REPOSITORY / "examples").stdout


def test_nvidias_manifests_are_valid_except_for_vfio():
    paths = [path for path in outside_data("manifests/nvidia").glob("*/*.yaml") if "mig-parted" not in path.name]
    found = [(path, p) for path in paths for each in read_manifests(path) for p in check_manifest(each, DRIVER)]
    assert all(SURPRISE in problem.message for _, problem in found if problem.warning)
    refused = {path.name for path, problem in found if not problem.warning}
    assert refused == {"gpu-test-vfio-config.yaml", "gpu-test-vfiopci.yaml"}


@pytest.mark.parametrize(
    ("manifest", "warns"),
    [
        (template("t", [request()], [opaque(mps())]), True),
        (template("t", [request()], [opaque(time_slicing("Default"), "gpu")]), True),
        (template("t", SUBREQUESTS, [opaque(mps())]), True),
        (template("t", [request(deviceClassName="my-gpus")], [opaque(mps())]), True),
        (template("t", [request()], [opaque(gpu_config())]), False),
        (template("t", [request("1g.10gb")], [opaque(mps("MigDeviceConfig"))]), False),
        (with_config(mps()), False),
        (device_class(mps()), False),
    ],
)
def test_warns_that_a_template_shares_no_gpu_between_pods(manifest, warns):
    problems = check_manifest(manifest, DRIVER)
    assert [(problem.warning, SURPRISE in problem.message) for problem in problems] == [(True, True)] * warns


def test_under_another_name_the_driver_leaves_vfio_to_nvidias():
    assert not check_manifest(claim("c", [request(deviceClassName="vfio.gpu.nvidia.com")]), "gpu.example.com")


@pytest.mark.parametrize(
    ("manifest", "gates", "message"),
    [
        (claim("c", [share(compute=25)]), {CONSUMABLE_CAPACITY}, "names no memory"),
        (claim("c", [share(10)]), {CONSUMABLE_CAPACITY}, "is in bytes"),
        (claim("c", [share("1Gi", "0.25")]), {CONSUMABLE_CAPACITY}, "books 1%"),
        (claim("c", [request(capacity={"requests": {"memory": "4Gi"}})]), set(), "roundUpShares gives it a whole GPU"),
        (claim("c", [request("1g.10gb", capacity={"requests": {"memory": "4Gi"}})]), set(), "all of a partition"),
        (pool(["Whole", "Share"]), set(), "spec.share.slots: is needed"),
        (pool(["MIG"]), set(), "spec.mig.layout: is needed"),
        (pool(["Whole"], share={"slots": 2}), set(), "spec.share: has no effect"),
    ],
)
def test_warns_of_shares_that_would_not_be_as_meant(manifest, gates, message):
    (problem,) = check_manifest(manifest, DRIVER, gates)
    assert (problem.warning, message in str(problem)) == (True, True)


def test_a_share_from_a_template_and_another_drivers_capacity_pass():
    assert not check_manifest(template("t", [share("10Gi", 25)], [opaque(mps())]), DRIVER)
    foreign = request(deviceClassName="nic.example.com", capacity={"requests": {"bandwidth": "1G"}})
    assert not check_manifest(claim("c", [foreign]), DRIVER, set())


def test_without_gates_a_capacity_request_gets_the_slot_form_which_is_valid():
    result = dra_driver("validate", "--gates", "none", "-", input=json.dumps(claim("c", [share("10Gi", 25)])))
    assert "warning" in result.stdout
    assert "capacity: a cluster without DRAConsumableCapacity cannot book this" in result.stdout
    form = result.stdout.splitlines()[0].partition('add up to "10Gi": ')[2]
    devices = yaml.safe_load("{" + form.replace("count: N", "count: 2") + "}")
    assert devices == {"requests": [share(count=2)], "constraints": [{"matchAttribute": f"{DRIVER}/parentUUID"}]}

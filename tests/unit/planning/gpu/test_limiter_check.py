"""What follows from the limiter's check: a context's cost, a GPU's offers, and the warning about a small share."""

import json
import os
import stat
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from dra_driver.gpu.driver.device_nodes import DeviceNodes, make_missing_nodes
from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.model.api.device import LimiterCheck
from dra_driver.model.common.names import GPU_CLASS, MIG_CLASS
from dra_driver.model.hardware.gpu import ComputeMode
from dra_driver.node.store.limiter_checks import LimiterCheckStore
from dra_driver.planning.gpu.limiter_check import as_run_on, places_to_check, with_limiter_check
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.planning.slices.notes import limitations
from dra_driver.planning.slices.offers import offer_for
from dra_driver.planning.slices.withholding import modes_of
from dra_driver.planning.translation.fleet import fleet_of
from dra_driver.planning.webhooks.capacity_mutation import CapacityRules, too_small
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus
from tests.support import manifests
from tests.support.admission import admitted, idle_view, result, share
from tests.support.dialects import H100
from tests.support.gpus import layout, states, with_instances

FAILED = LimiterCheck(result="Failed", message="it crashed")
SMALL, LARGE = "gpu-0-mig-1g10gb-19-6", "gpu-0-mig-7g80gb-0-0"


def passed(context_mib, profile=None):
    return LimiterCheck(result="Passed", context_mib=context_mib, profile=profile)


@pytest.mark.parametrize(
    ("gpu", "check", "device", "compute", "settings", "expected"),
    [
        ("l4", None, "gpu-0", 0, {}, 320),
        ("h100", None, "gpu-0", 0, {}, 530),
        ("h100", passed(624), "gpu-0", 25, {}, 624),
        ("h100", passed(624), "gpu-0", 0, {"contextMiB": 0}, 0),
        ("h100", passed(624), SMALL, 0, {"contextMiB": 900}, 900),
        ("h100", passed(624), "gpu-0", 50, {"strategy": "MPS"}, 374),
        ("h100", passed(624), "gpu-0", 75, {"strategy": "MPS"}, 624),
        ("h100", passed(624), "gpu-0", 0, {"strategy": "MPS"}, 624),
        ("h100", passed(528), SMALL, 0, {}, 320),
        ("h100", passed(528), LARGE, 0, {}, 528),
        ("h100", passed(256), SMALL, 0, {}, 256),
        ("h100", passed(96, "1g.10gb"), SMALL, 0, {}, 96),
        ("h100", passed(96, "1g.10gb"), LARGE, 0, {}, 530),
        ("h100", passed(96, "1g.10gb"), "gpu-0", 0, {}, 530),
    ],
)
def test_what_a_context_costs(gpu, check, device, compute, settings, expected):
    modes = ["Share", "MIG"] if gpu == "h100" else None
    view = replace(idle_view(gpu, modes, share=settings), limiter_check=check)
    (use,) = admitted(view, "uid", [share(device, memory="4Gi", compute=compute)]).record.claims["uid"].uses
    assert use.bounds.context_mib == expected


@pytest.mark.parametrize(
    ("modes", "settings", "gates", "expected"),
    [
        (None, {}, "all", ("Whole",)),
        (None, {"enforce": []}, "all", ("Whole", "Share")),
        (None, {"slots": 4}, "none", ("Whole",)),
        (["Share"], {}, "all", ()),
        (["Whole", "Share", "MIG"], {}, "all", ("Whole", "MIG")),
    ],
)
def test_a_failure_takes_only_enforced_shares(modes, settings, gates, expected):
    view, cluster = idle_view("h100", modes, share=settings), layout(gates=gates)
    view = replace(view, policy=with_limiter_check(view.policy, FAILED), limiter_check=FAILED)
    assert modes_of(offer_for(view, cluster.abilities)) == expected
    if modes:
        assert "fails under the limiter (it crashed)" in " ".join(limitations(view, cluster))


def test_the_check_runs_only_where_it_changes_and_disturbs_nothing():
    held, exclusive, empty, cut, free = (idle_view(state) for state in states("h100:5"))
    views = [
        admitted(held, "uid", [result()]),
        replace(exclusive, state=replace(exclusive.state, compute_mode=ComputeMode.EXCLUSIVE_PROCESS)),
        replace(empty, state=with_instances(empty.state)),
        replace(cut, state=with_instances(cut.state, ("1g.10gb", 0))),
        free,
    ]
    assert [place.name for place in places_to_check(views)] == ["gpu-4", "gpu-3-mig-1g10gb-19-0"]


def test_the_hosts_memory_in_use_is_not_taken_for_a_context():
    gpu = states("l4")[0].gpu
    assert as_run_on(gpu, passed(528)) == passed(528)
    assert as_run_on(replace(gpu, memory_bytes=None), passed(528)) == as_run_on(gpu, passed(9000)) == passed(None)


def test_a_stored_result_holds_for_one_driver_and_its_context_for_any(tmp_path):
    checks = LimiterCheckStore(SimpleNamespace(state_directory=tmp_path, check_limiter=True))
    gpu, path = states("l4")[0].gpu, tmp_path / "limiter-checks.json"
    path.write_text("{")
    assert checks.of(gpu).result == "NotRun"
    checks.save(gpu, failed := FAILED.model_copy(update={"context_mib": 208}))
    assert checks.of(gpu) == failed
    assert LimiterCheckStore(SimpleNamespace(state_directory=tmp_path, check_limiter=False)).of(gpu).result == "NotRun"
    upgraded = checks.of(replace(gpu, driver_version="590.1"))
    assert (upgraded.result, upgraded.context_mib) == ("NotRun", 208)
    stored = json.loads(path.read_text())
    entry = {"driver_version": gpu.driver_version, "limiter": stored["models"]["NVIDIA L4"]["limiter"]}
    entry["check"] = {"result": "Failed", "message": "it crashed", "context_mib": 208}
    assert stored == {"format": 1, "models": {"NVIDIA L4": entry}}


@pytest.mark.parametrize(
    ("asked", "config", "contexts", "is_told"),
    [
        (manifests.share("528Mi"), [], [528], True),
        (manifests.share("500Mi", deviceClassName=GPU_CLASS), [], [528], True),
        (manifests.share("530Mi"), [], [528], False),
        (manifests.share("500Mi"), [], [528, 208], False),
        (manifests.share("500Mi"), [], [528, None], False),
        (manifests.share("500Mi"), [], [], False),
        (manifests.share(), [], [528], False),
        (manifests.share("lots"), [], [528], False),
        (manifests.share("500Mi", deviceClassName=MIG_CLASS), [], [528], False),
        (manifests.share("500Mi"), [manifests.opaque(manifests.share_config(memory="2Gi"))], [528], False),
    ],
)
def test_a_claim_is_warned_if_no_gpu_has_a_context_small_enough(asked, config, contexts, is_told):
    fleet = fleet_of([replace(H100, context_mib=each) for each in contexts], (), (), has_capacity=True)
    rules = CapacityRules(DeviceClasses(manifests.DRIVER, {GPU_CLASS: None}, frozenset()), fleet)
    problems = too_small(manifests.claim("small", [asked], config)["spec"], rules)
    assert [each.warning for each in problems] == [True] * is_told


@pytest.mark.parametrize("where", ["container", "host", "sandbox"])
def test_device_nodes_are_made_only_in_a_container(tmp_path, monkeypatch, where):
    made = []
    monkeypatch.setattr(DeviceNodes, "make_missing", lambda _, partitions: made.append(partitions))
    if where == "container":
        (tmp_path / "dev").symlink_to("/proc")  # a file system that is neither the root's nor this process's /dev
    else:
        (tmp_path / "dev").mkdir()
    host = Path("/") if where == "host" else tmp_path
    make_missing_nodes(DriverRoot(tmp_path, tmp_path, host), partitions=False)
    assert made == ([False] if where == "container" else [])


def test_device_nodes_that_a_container_started_without_are_made(tmp_path):
    install_driver(tmp_path, parse_gpus("l4:1"), seed="nodes")
    (tmp_path / "dev/nvidia-uvm").unlink()
    try:
        DeviceNodes(DriverRoot(tmp_path, tmp_path)).make_missing(partitions=False)
    except PermissionError:
        pytest.skip("needs the right to make device nodes")
    made = (tmp_path / "dev/nvidia-uvm").stat()
    assert (stat.S_ISCHR(made.st_mode), made.st_rdev) == (True, os.makedev(509, 0))
    assert (tmp_path / "dev/nvidia0").is_file()

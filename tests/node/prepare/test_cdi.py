"""Specs match the references in cdi/. UPDATE_REFERENCES=1 rewrites those."""

import json
import os
import platform
import re

import jsonschema
import pytest
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT7

from dra_driver.planning.prepare.cdi import preload_hook
from dra_driver.sandbox.kubelet.runtime import resolve_cdi
from tests.support import REPOSITORY, eventually, outside_data
from tests.support.driver_roots import install_hook
from tests.support.manifests import mps, time_slicing
from tests.support.node import booked

PARTITION = "gpu-0-mig-1g10gb-19-6"
MODES = {
    "whole-gpu": ("gpu-0", [], False),
    "time-slicing": ("gpu-0", [time_slicing("Long")], False),
    "mps": ("gpu-0", [mps(threads=50)], False),
    "mig": (PARTITION, [], False),
    "mps-on-mig": (PARTITION, [mps("MigDeviceConfig", threads=50)], False),
    "admin-access": (PARTITION, [], True),
    "share-under-pool-mps": (booked("gpu-0", memory="10Gi", compute="25"), [], False),
}


def test_each_mode_gives_its_reference_spec(make_node):
    node = make_node("h100:1", modes=["Whole", "Share", "MIG"], share={"strategy": "MPS"}, start=False)
    node.start("--host-driver-root=/run/nvidia/driver")
    node.start_supervisor()
    for mode, (device, config, admin) in MODES.items():
        claim = node.allocate(device, config=config, admin=admin)
        assert not node.try_prepare(claim).error
        text = (node.paths.cdi / f"k8s.gpu.nvidia.com-claim_{claim.uid}.json").read_text()
        text = text.replace(str(node.paths.root), "").replace(claim.uid, "CLAIM-UID")
        spec = json.loads(re.sub(r"/mps/[0-9a-f]{16}/", "/mps/DAEMON/", text).replace(platform.machine(), "x86_64"))
        reference = REPOSITORY / f"cdi/{mode}.json"
        if os.environ.get("UPDATE_REFERENCES"):
            reference.write_text(one_entry_a_line(spec))
        assert spec == json.loads(reference.read_text())
        node.unprepare(claim)


def one_entry_a_line(spec):
    return (
        re.sub(r'\{\s+"(path|hostPath)"[^}]*\}', lambda m: json.dumps(json.loads(m[0])), json.dumps(spec, indent=2))
        + "\n"
    )


@pytest.mark.parametrize("mode", MODES)
def test_the_references_fit_cdis_schema(mode):
    schema, definitions = (
        json.loads(outside_data(f"cdi-schema/{name}.json").read_text()) for name in ("schema", "defs")
    )
    registry = Registry().with_resource("defs.json", Resource(definitions, DRAFT7))
    validator = jsonschema.Draft7Validator(schema, registry=registry)
    spec = json.loads((REPOSITORY / f"cdi/{mode}.json").read_text())
    validator.validate(spec)
    assert not validator.is_valid(spec | {"devices": [{"name": 1}]})


def test_claims_in_one_container_add_up(make_node):
    node = make_node("l4:2,h100+mig:1")
    claims = [node.allocate("gpu-1"), node.allocate("gpu-2-mig-1g10gb-19-6")]
    alone = [node.prepare(claim) for claim in claims]
    together = resolve_cdi(node.paths.cdi, [node.try_prepare(claim).devices[0].cdi_device_ids[0] for claim in claims])
    assert together["deviceNodes"] == alone[0]["deviceNodes"] | alone[1]["deviceNodes"]
    assert together["env"] == alone[0]["env"] == alone[1]["env"]
    assert {path for path in together["deviceNodes"] if re.search(r"/nvidia\d", path)} == {
        "/dev/nvidia1",
        "/dev/nvidia2",
    }


@pytest.mark.parametrize(("shell", "hooked"), [("dash", True), ("restricted", False)])
def test_a_share_has_the_hook_for_an_images_own_preloads_if_the_host_has_a_usual_shell(make_node, shell, hooked):
    node = make_node("l4:2", start=False)
    (node.paths.root / "bin").mkdir(exist_ok=True)
    (node.paths.root / "bin" / shell).touch()
    (node.paths.root / "bin/sh").symlink_to(shell)
    node.start()
    hooks = node.prepare(node.allocate(booked("gpu-0", memory="2Gi")))["hooks"]
    assert hooks == [preload_hook(str(node.paths.state / "limiter"), "/bin/sh")] * hooked
    assert node.prepare(node.allocate("gpu-1"))["hooks"] == []


def test_a_spec_that_cannot_be_completed_leaves_nothing_behind(make_node):
    node = make_node("h100:1", modes=["MIG"])
    for library in node.paths.driver_root.glob("usr/lib64/libcuda*"):
        library.unlink()
    assert "no libcuda" in node.refuse(node.allocate(PARTITION))


def test_a_stored_spec_whose_hook_would_inherit_the_containers_variables_is_migrated(make_node):
    node = make_node("l4:1", start=False)
    install_hook(node.paths.driver_root / "usr/bin/nvidia-cdi-hook", "1.20.0")
    node.start()
    node.prepare(node.allocate("gpu-0"))
    (path,) = node.paths.cdi.iterdir()
    written, released = (json.loads(path.read_text()) for _ in range(2))
    assert released["containerEdits"]["hooks"][0].pop("env")
    path.write_text(json.dumps(released))
    node.restart()
    eventually(lambda: json.loads(path.read_text()) == written)


def test_a_stored_spec_loses_a_hook_through_which_an_image_could_reach_the_host(make_node):
    node = make_node("l4:1")
    node.prepare(node.allocate("gpu-0"))
    (path,) = node.paths.cdi.iterdir()
    written, released = (json.loads(path.read_text()) for _ in range(2))
    install_hook(node.paths.root / "usr/bin/nvidia-ctk", "1.17.7")
    arguments = ["nvidia-ctk", "hook", "update-ldcache", "--folder", "/usr/lib64"]
    released["containerEdits"]["hooks"] = [
        {"hookName": "createContainer", "path": "/usr/bin/nvidia-ctk", "args": arguments}
    ]
    assert released["containerEdits"]["env"].pop().startswith("TRITON")
    path.write_text(json.dumps(released))
    node.restart()
    eventually(lambda: json.loads(path.read_text())["containerEdits"] == written["containerEdits"] | {"hooks": []})

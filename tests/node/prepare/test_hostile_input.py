"""What a tenant can write into a claim, put to the real plugin with no webhook in front of it."""

import json
import uuid

import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.node.protocol import dra_pb2
from tests.support.manifests import DRIVER, gpu_config, mps, opaque, share_config, time_slicing
from tests.support.node import booked
from tests.support.saving import quoted
from tests.support.spelling import HERE, spelt

MARK = "forged"
TEXTS = [
    f"../../{MARK}",
    f"1Gi\nset_default_active_thread_percentage 1\n{MARK}",
    f"--{MARK}=$({MARK}); `{MARK}`",
    f'\r\n{{"event": "{MARK}", "level": "info"}}\n\x1b[2J\x00\u2028',
    f"%s {{0}} {MARK} " * 500,
]
OLD = {"apiVersion": "gpu.resource.nvidia.com/v1alpha1", "kind": "GpuClaimParameters"}


def places_for(text):
    """Parameters with `text` as each value, and as each sort of key."""
    return [
        gpu_config(kind=text),
        gpu_config() | {"apiVersion": text},
        gpu_config() | {text: 1},
        gpu_config({"strategy": text}),
        time_slicing(text),
        *(mps(**{name: text}) for name in ("threads", "limit", "multi_user")),
        mps(limits={"0": text}),
        mps(limits={text: "1Gi"}),
        share_config(text),
        share_config(memory=text),
        share_config(compute=text),
    ]


def assert_refused_in_a_line(answer):
    assert answer.error
    assert not answer.devices
    assert answer.error.isprintable()
    assert len(answer.error.encode()) <= 1024


def assert_log_is_clean(node):
    entries = [json.loads(line) for line in node.log.splitlines()]
    assert not [entry for entry in entries if MARK in entry["event"] or "exception" in entry]


def assert_mark_is_in_no_file(node):
    state = [path for directory in (node.paths.state, node.paths.cdi) for path in directory.rglob("*")]
    assert not [path for path in state if path.is_file() and MARK.encode() in path.read_bytes()]
    assert not list(node.paths.root.parent.rglob(f"*{MARK}*"))


def test_no_parameter_reaches_the_node_or_fails_a_claim_beside_it(make_node):
    node = make_node("h100:2")
    node.start_supervisor()
    before = node.hardware()
    numbers = [mps(limit="1e999999999"), mps(limit=10**300), mps(threads=10**300), share_config(memory=1e300)]
    hostile = [*(each for text in ("".join(TEXTS[:4]), TEXTS[4]) for each in places_for(text)), *numbers]
    bad = [node.allocate(booked("gpu-0", memory="1Gi"), config=[each]) for each in hostile]
    good = node.allocate("gpu-1", config=[mps(threads=50)])

    answers = node.kubelet.prepare(node.driver, [*bad[:15], good, *bad[15:]])
    for claim in bad:
        assert_refused_in_a_line(answers[claim.uid])
        assert answers[claim.uid].error.startswith("spec.devices.config[0].opaque.parameters")
    assert node.hardware() == [before[0], before[1] | {"computeMode": "EXCLUSIVE_PROCESS", "mpsDaemons": 1}]
    assert [device.device_name for device in answers[good.uid].devices] == ["gpu-1"]
    assert_mark_is_in_no_file(node)

    assert not any(each.error for each in node.kubelet.unprepare(node.driver, [*bad, good]).values())
    assert (node.hardware(), node.leftovers()) == (before, {})
    assert_log_is_clean(node)


def test_what_is_accepted_reaches_the_node_only_as_numbers(make_node):
    node = make_node("h100:1")
    node.start_supervisor()
    sharing = quoted(mps(threads=50, limits={"+0": " 1073741824\n"}))["sharing"]
    config = [
        OLD | {"metadata": dict.fromkeys(TEXTS[:4], MARK), "spec": {"sharing": sharing}},
        quoted(share_config(compute=75)),
        opaque({"path": TEXTS[0]}, driver="nic.example.com"),
    ]
    claim = node.allocate((f"{MARK}/{MARK}", booked("gpu-0", memory="4Gi", compute="60", **{MARK: "1"})), config=config)
    container = node.prepare(claim)
    settings = ("get_default_active_thread_percentage", "get_default_device_pinned_mem_limit 0")
    assert node.ask_mps(container, *settings) == ["50.0", "1G"]
    assert_mark_is_in_no_file(node)


def test_no_name_becomes_a_path(make_node):
    """Kubernetes refuses most of these, and the plugin does not rely on that."""
    node = make_node("l4:2")
    good, other = node.allocate("gpu-0"), node.allocate("gpu-1")
    bystander = node.paths.root / "bystander.json"
    bystander.write_text("{}")
    names = [*TEXTS, "", "..", "*", f"{other.name}/status", f"{other.name}?watch=true", f"../{other.name}"]
    bad = [
        *(dra_pb2.Claim(namespace="default", name=name, uid=str(uuid.uuid4())) for name in names),
        *(dra_pb2.Claim(namespace=name, name=other.name, uid=str(uuid.uuid4())) for name in names),
        *(dra_pb2.Claim(namespace="default", name=other.name, uid=uid) for uid in [*names, "/../../../../bystander"]),
        node.allocate(booked("gpu-1", memory="-1Gi")),
        node.allocate(f"gpu-1-slot-{MARK}"),
        node.allocate(f"gpu-1-mig-{MARK}", admin=True),
    ]
    answers = node.kubelet.prepare(node.driver, [*bad, good])
    for claim in bad:
        assert_refused_in_a_line(answers[claim.uid])
    assert not answers[good.uid].error

    prepared = node.leftovers()
    assert not any(each.error for each in node.kubelet.unprepare(node.driver, bad).values())
    assert (node.leftovers(), bystander.read_text()) == (prepared, "{}")
    assert_mark_is_in_no_file(node)
    assert_log_is_clean(node)


STORED = {"deep": b"[" * 4900 + b"]" * 4900, "byte": b'"\xff"', "half a character": b'{"\\ud800": "1Gi"}'}


@pytest.fixture
def allocate_raw(control_plane):
    """A claim whose parameters have bytes that no JSON encoder would write."""
    made = []

    def allocate(node, device, raw, driver):
        with spelt(raw):
            made.append(node.allocate(device, config=[opaque(mps(limits=HERE), driver=driver)]))
        return made[-1]

    yield allocate
    for claim in made:
        control_plane.api.request("DELETE", namespaced(RESOURCE_API, "default", "resourceclaims", claim.name))


def test_json_that_python_cannot_read_harms_only_its_own_claim(make_node, allocate_raw):
    node = make_node("l4:3")
    bad = [allocate_raw(node, "gpu-0", raw, DRIVER) for raw in STORED.values()]
    good = [node.allocate("gpu-1"), allocate_raw(node, "gpu-2", STORED["deep"], "nic.example.com")]
    answers = node.kubelet.prepare(node.driver, [*bad, *good])
    for claim in bad:
        assert_refused_in_a_line(answers[claim.uid])
    assert [answers[claim.uid].error for claim in good] == ["", ""]
    listed = {each["metadata"]["uid"] for each in node.api.get(f"{RESOURCE_API}/resourceclaims")["items"]}
    assert listed >= set(answers)
    assert_log_is_clean(node)

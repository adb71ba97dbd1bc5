"""A container's cgroup by its id, with each runtime's and cgroup driver's names."""

from pathlib import Path

import pytest

from dra_driver.node.limits.host_memory import ContainerMemory
from dra_driver.planning.idle.pods import RunningContainer
from dra_driver.system.cgroup import node_memory

V2 = {"memory.max": "{}", "memory.current": "300", "memory.stat": "inactive_file 20\nactive_file 30\nanon 250"}
V1 = {"memory.limit_in_bytes": "{}", "memory.usage_in_bytes": "300", "memory.stat": "total_inactive_file 50"}
SYSTEMD = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice"


def write(directory, files, limit):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text.format(limit))


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("kubepods/burstable/pod1/abc123", V2),
        (f"{SYSTEMD}/cri-containerd-abc123.scope", V2),
        (f"kubelet.slice/{SYSTEMD}/crio-abc123.scope", V2),
        ("memory/kubepods/pod1/abc123", V1),
    ],
)
def test_the_tighter_of_the_containers_limit_and_its_pods_counts(tmp_path, path, files):
    own = tmp_path / "sys/fs/cgroup" / path
    write(own, files, 1000)
    write(own.with_name("crio-conmon-abc123.scope"), files, 1)
    memory = ContainerMemory(tmp_path)
    assert memory.spare([RunningContainer("claim", "abc123", True)]) == 750
    write(own.parent, files, 500)
    assert memory.spare([RunningContainer("claim", "abc123", False)]) == 250


@pytest.mark.parametrize("container_id", ["", "gone"])
def test_a_limit_that_cannot_be_read_is_not_taken_for_none(tmp_path, container_id):
    assert ContainerMemory(tmp_path).spare([RunningContainer("claim", container_id, False)]) is None
    with pytest.raises(LookupError):
        ContainerMemory(tmp_path).spare([RunningContainer("claim", container_id, True)])


def test_this_kernels_meminfo_can_be_read():
    available, total = node_memory(Path("/proc/meminfo"))
    assert 0 < available < total

import os
import uuid
from contextlib import closing

import pytest

from dra_driver.gpu.kernel_log import KernelLog
from dra_driver.model.hardware.xids import APPLICATION_XIDS, MEMORY_XIDS, is_fatal
from dra_driver.model.state.health import GpuEvent
from tests.support.driver_roots import root_with
from tests.support.gpus import states

# As NVIDIA's catalogue has them: ignore, restart the application, or follow another XID.
HARMLESS = """
    8 11 13-14 25 31-32 37-41 43-45 60 63 66-72 75-77 80 82-86 88-89 92-94 96-108 121 126-135 137 139 141 152-154 157
    160-161
"""


def test_only_an_xid_that_needs_a_reset_or_a_look_is_fatal():
    ranges = [each.split("-") for each in HARMLESS.split()]
    harmless = {xid for ends in ranges for xid in range(int(ends[0]), int(ends[-1]) + 1)}
    assert {xid for xid in range(1000) if not is_fatal(xid, "565.57.01")} == harmless
    assert {xid for xid in range(1000) if not is_fatal(xid, "570.86.15")} == harmless | {109}
    assert APPLICATION_XIDS.union(MEMORY_XIDS) <= harmless | {109}


def record(xid, pid="'<unknown>'", *, place="10:00", seconds=9, priority=4):
    return (
        f"{priority},1,{seconds}000000,-;NVRM: Xid (PCI:0000:{place}): {xid}, pid={pid}, name=\udcff, pid={{b}}, Ch 8"
    )


ON_7 = "10:00 GPU-I:07 GPU-CI:00"
ON_8 = "10:00 GPU-I:08"


@pytest.mark.parametrize(
    ("records", "event", "named"),
    [
        ([record(31, "{a}")], GpuEvent(31), "a"),
        ([record(31, "{a}"), record(31, "{b}")], GpuEvent(31), "ab"),
        ([record(13), record(43, "{a}")], GpuEvent(13), "a"),
        ([record(31, "{a}"), record(13, "{b}")], GpuEvent(13), "b"),
        ([record(31, "{a}"), record(13)], GpuEvent(13), ""),
        ([record(31, "{a}", place=ON_7), record(31, "{b}", place=ON_8)], GpuEvent(31, 7), "a"),
        ([record(31, "{a}", place=ON_7), record(31, place=ON_8)], GpuEvent(31, 8), ""),
        ([record(31, "{a}", seconds=1), record(31)], GpuEvent(31), ""),
        ([record(31, "{a}", place="1f:00")], GpuEvent(31), ""),
        ([record(31, "{a}", priority=12)], GpuEvent(31), ""),  # written by a process
        ([], GpuEvent(31), ""),
    ],
)
def test_the_kernels_log_names_the_pods_of_the_faulting_processes(tmp_path, monkeypatch, records, event, named):
    monkeypatch.setattr("dra_driver.gpu.kernel_log._WAIT_SECONDS", 0)
    pids = {name: (1 << 22) + number for number, name in enumerate("abc")}
    uids = {name: str(uuid.uuid4()) for name in pids}
    root = root_with(tmp_path, "dev/kmsg", "proc/devices", *(f"proc/{pid}/cgroup" for pid in pids.values()))
    for name, pid in pids.items():
        root.local(f"proc/{pid}/cgroup").write_text(f"0::/kubepods/pod{uids[name]}/main\n")

    def write(lines):
        with root.local("dev/kmsg").open("ab") as file:
            file.writelines(os.fsencode(f"{line}\n".format(**pids)) for line in lines)

    write([record(31, "{c}")])  # before the plugin started
    with closing(KernelLog(root, states("l4")[0].gpu)) as log:
        write(records)
        assert log.faulting_pods(event) == {uids[name] for name in named}

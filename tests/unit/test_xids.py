import os
import uuid

import pytest

from dra_driver.gpu.kernel_log import KernelLog
from dra_driver.model.xids import APPLICATION_XIDS, MEMORY_XIDS, is_fatal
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


@pytest.mark.parametrize(
    ("record", "is_named"),
    [
        ("4,1,2,-;NVRM: Xid (PCI:0000:10:00): 31, pid={}, name=python3, Ch 00000008, intr 00000000", True),
        ("4,1,2,-,caller=T9;NVRM: Xid (PCI:0000:10:00 GPU-I:07 GPU-CI:00): 43, pid={}, name=\udcff, Ch 8", True),
        ("4,1,2,-;NVRM: Xid (PCI:0000:1f:00): 31, pid={}, name=on-another-gpu", False),
        ("4,1,2,-;NVRM: Xid (PCI:0000:10:00): 45, pid={}, name=killed-and-not-faulty", False),
        ("12,1,2,-;NVRM: Xid (PCI:0000:10:00): 31, pid={}, name=written-by-a-process", False),
        ("4,1,2,-;NVRM: Xid (PCI:0000:10:00): 13, pid='<unknown>', name=<unknown>, pid={},", False),
    ],
)
def test_the_kernels_log_names_the_pod_of_a_faulting_process(tmp_path, monkeypatch, record, is_named):
    monkeypatch.setattr("dra_driver.gpu.kernel_log._WAIT_SECONDS", 0)
    pids = {name: (1 << 22) + number for number, name in enumerate(("earlier", "now"))}
    uids = {name: str(uuid.uuid4()) for name in pids}
    root = root_with(tmp_path, "dev/kmsg", "proc/devices", *(f"proc/{pid}/cgroup" for pid in pids.values()))
    for name, pid in pids.items():
        root.local(f"proc/{pid}/cgroup").write_text(f"0::/kubepods/pod{uids[name]}/main\n")

    def write(name):
        with root.local("dev/kmsg").open("ab") as file:
            file.write(os.fsencode(record.format(pids[name])) + b"\n")

    write("earlier")
    log = KernelLog(root, states("l4")[0].gpu)
    write("now")
    assert log.faulting_pods() == ({uids["now"]} if is_named else set())
    log.close()

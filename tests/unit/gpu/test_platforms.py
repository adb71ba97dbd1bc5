"""The driver is found on a mock of each platform's host, laid out as that platform's packages say."""

import subprocess
from pathlib import Path

import pytest

from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoots
from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.paths import asset
from tests.support.driver_roots import MULTIARCH, driver_in, names, root_with

OPERATOR = "run/nvidia/driver"
GKE = "home/kubernetes/bin/nvidia"
SYS_ROOT = "x86_64-bottlerocket-linux-gnu/sys-root"
ICD = "vulkan/icd.d/nvidia_icd.json"
FIRMWARE = "firmware/nvidia/570.1.02/gsp_ga10x.bin"
# The driver root, and on the host: the libraries' directory, the programs', Vulkan's file, the firmware, and links.
PLATFORMS = {
    "GPU Operator": (
        f"/{OPERATOR}",
        *(f"{OPERATOR}/{path}" for path in (MULTIARCH, "usr/bin", f"etc/{ICD}", f"usr/lib/{FIRMWARE}")),
        [f"{OPERATOR}/lib -> usr/lib"],
    ),
    "GKE": (f"/{GKE}", f"{GKE}/lib64", f"{GKE}/bin", f"{GKE}/{ICD}", f"{GKE}/{FIRMWARE}", []),
    "Bottlerocket": (
        "/",
        f"{SYS_ROOT}/usr/lib/nvidia/tesla",
        f"{SYS_ROOT}/usr/libexec/nvidia/tesla/bin",
        *(f"{SYS_ROOT}/usr/{path}" for path in (f"share/{ICD}", f"lib/{FIRMWARE}")),
        [f"usr -> ./{SYS_ROOT}/usr", "lib -> usr/lib", "lib64 -> usr/lib"],
    ),
    "Talos": ("/", "usr/local/lib", "usr/local/bin", f"etc/{ICD}", f"usr/lib/{FIRMWARE}", ["lib -> usr/lib"]),
    "Talos 1.12": ("/", "usr/local/glibc/lib", "usr/local/bin", f"etc/{ICD}", f"lib/{FIRMWARE}", []),
    "Ubuntu": ("/", MULTIARCH, "usr/bin", f"usr/share/{ICD}", f"lib/{FIRMWARE}", []),
    "Red Hat": ("/", "usr/lib64", "usr/bin", f"usr/share/{ICD}", f"lib/{FIRMWARE}", ["lib64 -> usr/lib64"]),
    "Debian": ("/", f"{MULTIARCH}/nvidia/current", "usr/lib/nvidia/current", f"usr/share/{ICD}", f"lib/{FIRMWARE}", []),
}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_driver_is_found_with_no_setting(tmp_path, platform):
    expected, libraries, programs, icd, firmware, links = PLATFORMS[platform]
    roots = DriverRoots.on_host(tmp_path, None)
    with pytest.raises(DriverError, match="nvidiaDriverRoot"):
        roots.find()
    root_with(tmp_path, *driver_in(libraries), f"{programs}/nvidia-smi", icd, firmware, *links)
    root = roots.find()
    assert root.host_path == Path(expected)
    assert names(root)["libcuda.so.1"] == f"/{libraries}/libcuda.so.570.1.02"
    assert root.program("nvidia-smi") == tmp_path / programs / "nvidia-smi"
    assert {file.container_path: file.host_path for file in Installation(root).files().files} == {
        "/usr/bin/nvidia-smi": f"/{programs}/nvidia-smi",
        f"/etc/{ICD}": f"/{icd}",
        f"/lib/{FIRMWARE}": f"/{firmware}",
    }


def test_a_driver_in_no_usual_place_is_found_by_the_loader_cache(tmp_path):
    root_with(tmp_path, *driver_in("opt/gpu/lib"), "etc/ld.so.conf")
    library = tmp_path / "opt/gpu/lib/libnvidia-ml.so.570.1.02"
    library.write_bytes((asset("lib") / "libnvidia-ml.so.1").read_bytes())
    (tmp_path / "etc/ld.so.conf").write_text("/opt/gpu/lib\n")
    roots = DriverRoots.on_host(tmp_path, None)
    with pytest.raises(DriverError, match="nvidiaDriverRoot"):
        roots.find()
    subprocess.run(["/sbin/ldconfig", "-X", "-r", tmp_path], check=True, capture_output=True)
    assert names(roots.find())["libcuda.so.1"] == "/opt/gpu/lib/libcuda.so.570.1.02"

    library.write_bytes(b"\x7fELF\x01")  # as the cache also lists a 32-bit copy
    with pytest.raises(DriverError, match="nvidiaDriverRoot"):
        roots.find()

"""The control plane's programs, fetched once from conda-forge."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from dra_driver.model.common.errors import DriverError
from dra_driver.model.kube.cluster import Version, parse_version
from dra_driver.system.concurrency.locks import Locks

KUBERNETES_VERSION = "1.34.3"
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpu-dra-driver"


def control_plane_binaries(chosen: Path | None = None) -> Path:
    """A directory with all of PROGRAMS: `chosen`, or else the cache's."""
    if chosen:
        if missing := [name for name in PROGRAMS if not os.access(chosen / name, os.X_OK)]:
            raise DriverError(f"{chosen} lacks {', '.join(missing)}; it must hold {', '.join(PROGRAMS)}")
        return chosen.absolute()
    wanted = [f"kubernetes-server=={KUBERNETES_VERSION}", f"kubernetes-client=={KUBERNETES_VERSION}", "etcd>=3.4.16"]
    try:
        # The server package pulls in kubelet, which a sandbox never runs.
        return conda_packages(f"kubernetes-{KUBERNETES_VERSION}", wanted, without=["kubernetes-node"]) / "bin"
    except DriverError as error:
        raise DriverError(f"{error}, or give a directory of binaries with --binaries") from None


def kubernetes_version(binaries: Path) -> Version:
    program = binaries / "kube-apiserver"
    try:
        result = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise DriverError(f"cannot run {program}: {error.strerror}") from None
    if result.returncode:
        raise DriverError(f"{program} --version failed: {(result.stderr or result.stdout).strip()}")
    return parse_version(result.stdout.strip().removeprefix("Kubernetes "))


def conda_packages(name: str, wanted: Sequence[str], without: Sequence[str] = ()) -> Path:
    """The cache's directory `name`, with these packages in it."""
    prefix = cache_directory().absolute() / name
    prefix.mkdir(parents=True, exist_ok=True)
    with Locks(prefix / ".lock").hold(["fetch"]):
        if not (prefix / ".complete").exists():
            print(f"Fetching {', '.join(wanted)} into {prefix}, once", file=sys.stderr)
            try:
                asyncio.run(_fetch(prefix, wanted, without))
            except Exception as error:
                raise DriverError(f"cannot fetch {name} from conda-forge: {error}; check the network") from None
            (prefix / ".complete").touch()
    return prefix


async def _fetch(prefix: Path, wanted: Sequence[str], without: Sequence[str]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
    needed = [record for record in records if record.name.normalized not in without]
    await rattler.install(needed, prefix, show_progress=True, execute_link_scripts=False)

"""Claims' CDI specs on disk."""

import json
from collections.abc import Mapping
from pathlib import Path

from dra_driver.gpu.device_nodes import DeviceNodes
from dra_driver.gpu.installation import Installation
from dra_driver.model.claim import Claim, Result
from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import gpu_name_of
from dra_driver.node.hardware import Hardware
from dra_driver.node.settings import Settings
from dra_driver.planning.admission import partition_named, ref_to
from dra_driver.planning.cdi import Grant, MpsMounts, cdi_kind, cdi_spec
from dra_driver.planning.view import GpuView
from dra_driver.system.files import replace_file


class Specs:
    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self._driver = settings.driver
        self._directory = settings.cdi_directory
        self._installation = Installation(settings.driver_root, settings.cdi_hook)
        self._nodes = DeviceNodes(settings.driver_root)
        self._hardware = hardware

    def write(self, claim: Claim, views: Mapping[str, GpuView]) -> None:
        """Call once the hardware is ready. `views` are by GPU name, and their records hold the claim."""
        grants = [self._grant(claim, result, views[gpu_name_of(result.device)]) for result in claim.results]
        spec = cdi_spec(self._driver, claim.uid, grants, self._nodes.control(), self._installation.files())
        self._directory.mkdir(parents=True, exist_ok=True)
        replace_file(self._path(claim.uid), json.dumps(spec))

    def remove(self, uid: str) -> None:
        self._path(uid).unlink(missing_ok=True)

    def _path(self, uid: str) -> Path:
        return self._directory / f"{cdi_kind(self._driver).replace('/', '-')}_{uid}.json"

    def _grant(self, claim: Claim, result: Result, view: GpuView) -> Grant:
        nodes, mps = self._nodes.of_gpu(view.gpu), None
        if result.admin_access:
            # It may name a partition that does not exist, which is not made for an onlooker.
            ref = ref_to(view, partition_named(view, result.device))
            if view.state.mig_enabled or ref.slot:
                nodes.append(self._nodes.mig_monitor())
        else:
            use = next(use for use in view.record.claims[claim.uid].uses if use.device == result.device)
            ref, paths = use.ref, self._hardware.mps.paths
            if use.daemon:
                mps = MpsMounts(str(paths.client_directory(use.daemon.id)), str(paths.shm_directory(use.daemon.id)))
        if found := self._hardware.find_partition(ref):
            nodes += self._nodes.of_partition(view.gpu, found[0].id, found[1].id)
        elif ref.slot and not result.admin_access:
            raise DriverError(f"{result.device} no longer exists on {view.gpu}; delete the pod and its claim")
        return Grant(result, tuple(nodes), mps)

"""Claims' CDI specs on disk, and the limiter's files that they mount."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.toolkit import find_toolkit
from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.model.hardware.driver_files import DeviceNode, Toolkit
from dra_driver.model.hardware.gpu import Gpu, gpu_name_of
from dra_driver.model.kube.claim import Claim, Result
from dra_driver.model.state.record import DeviceRef, GpuRecord, PreparedClaim, PreparedDevice
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.hardware import Hardware
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare import cdi
from dra_driver.planning.prepare.allocated import AllocatedDevice
from dra_driver.planning.prepare.steps import share_names, tenant_of
from dra_driver.system.clock import SYSTEM_CLOCK
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.files import discard_draft, read_file, remove_file, replace_file


def _prefix(driver: str) -> str:
    return cdi.cdi_kind(driver).replace("/", "-") + "_"


def _path(settings: Settings, uid: str, form: str = "json") -> str:
    return f"{settings.cdi_directory}/{_prefix(settings.driver)}{uid}.{form}"


def nvidia_claims(directory: Path) -> frozenset[str]:
    """The UIDs that NVIDIA's driver has specs for. It names them as this driver does, but writes YAML."""
    prefix = _prefix(DEFAULT_DRIVER)
    return frozenset(path.stem.removeprefix(prefix) for path in directory.glob(f"{prefix}*.yaml"))


def remove_spec(settings: Settings, uid: str) -> None:
    """Whoever wrote it: once NVIDIA's plugin is gone, kubelet brings the claims that it prepared to this one."""
    for form in ("json", "yaml"):
        remove_file(_path(settings, uid, form))


def migrate_specs(settings: Settings) -> None:
    """Those of an earlier release, which the runtime reads for each new container. It needs no GPU."""

    @cache
    def toolkit_of(hook: str) -> Toolkit | None:
        with suppress(DriverError):  # the next start asks again
            return find_toolkit(settings.driver_roots.candidates[-1].of_host(), hook)
        return None

    prefix = _prefix(settings.driver)
    locks = Locks(settings.state_directory / "locks")
    for path in settings.cdi_directory.glob(f"{prefix}*.json"):
        # No runtime uses a spec that is gone or damaged.
        with locks.hold([f"spec/{path.stem.removeprefix(prefix)}"]), suppress(FileNotFoundError, ValueError, KeyError):
            stored = json.loads(path.read_bytes())
            migrated = cdi.with_hook_env(stored)
            hooks = migrated["containerEdits"].get("hooks")
            if toolkit := toolkit_of(hooks[0]["path"]) if hooks else None:
                migrated = cdi.without_flawed_hooks(migrated, toolkit)
            if migrated != stored:
                replace_file(path, json.dumps(migrated))


class CdiSpecs:
    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self._settings = settings
        self._installation = Installation(hardware.gpus.nvml.root, settings.cdi_hook)
        self._nodes = DeviceNodes(hardware.gpus.nvml.root)
        self._hardware = hardware
        self._limiter = LimiterFiles(settings.state_directory, cap_ledgers=settings.cap_ledgers)
        self._locks = Locks(settings.state_directory / "locks")
        self._labels: dict[tuple[str, int], list[str]] = {}

    def write(self, claim: Claim, views: Mapping[str, GpuView]) -> None:
        """Call once the hardware is ready. `views` are by GPU name, and their records hold the claim."""
        devices = [self._container_device(claim, result, views[gpu_name_of(result.device)]) for result in claim.results]
        spec = cdi.cdi_spec(
            self._settings.driver, claim.uid, devices, self._nodes.control(), self._installation.files()
        )
        if not os.path.isdir(self._settings.cdi_directory):
            self._settings.cdi_directory.mkdir(parents=True, exist_ok=True)
        with self._locks.hold([f"spec/{claim.uid}"]):
            self._labels = {each: labels for each, labels in self._labels.items() if each[0] != claim.uid}
            replace_file(_path(self._settings, claim.uid), json.dumps(spec))
            # One that NVIDIA's driver left for this claim would make its devices ambiguous.
            with suppress(FileNotFoundError):
                os.unlink(_path(self._settings, claim.uid, "yaml"))

    def refresh(self, uid: str, views: Iterable[GpuView]) -> None:
        """Corrects the device nodes and UUIDs of the claim, if it has a spec, on these GPUs."""
        with self._locks.hold([f"spec/{uid}"]):
            if not os.path.exists(_path(self._settings, uid)):
                return
            spec = json.loads(read_file(_path(self._settings, uid)))
            for view in views:
                for use in (use for holder, use in view.record.uses() if holder == uid):
                    nodes, capabilities = self._nodes_of(view.gpu, use.ref)
                    spec = cdi.with_device_nodes(spec, uid, use.label, nodes + capabilities)
                    if capabilities:
                        self._provide_limiter(view.record, uid, use)
            replace_file(_path(self._settings, uid), json.dumps(spec))

    def uids(self) -> frozenset[str]:
        """Of the claims that have been prepared in this boot, and not unprepared."""
        return frozenset(uid for uid, _ in self._files())

    def all_labels(self) -> set[str]:
        """A spec is only ever replaced, so one with the same inode is not read again. `labels` always reads it."""
        known = self._labels
        self._labels = labels = {each: known.get(each) or self.labels(each[0]) for each in self._files()}
        return {label for each in labels.values() for label in each}

    def _files(self) -> list[tuple[str, int]]:
        prefix = _prefix(self._settings.driver)
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._settings.cdi_directory) as entries:
            ours = (it for it in entries if it.name.startswith(prefix) and it.name.endswith(".json"))
            return [(each.name[len(prefix) : -len(".json")], each.inode()) for each in ours]
        return []

    def labels(self, uid: str) -> list[str]:
        """Of the devices in the claim's spec, if it has one."""
        return list(self._edits(uid))

    def daemons(self, uid: str) -> dict[str, str]:
        """The ids of the MPS daemons in the claim's spec, by label."""
        return {
            label: Path(mount["hostPath"]).parent.name
            for label, edits in self._edits(uid).items()
            for mount in edits.get("mounts", ())
            if mount["containerPath"] == cdi.MPS_PIPE_DIRECTORY
        }

    def mounts(self, directory: Path) -> bool:
        """Whether any spec does."""
        for uid in self.uids():
            with suppress(FileNotFoundError):
                if json.dumps(str(directory)).encode() in read_file(_path(self._settings, uid)):
                    return True
        return False

    def limited_claims(self) -> frozenset[str]:
        """The UIDs that the limiter has files for."""
        return frozenset(name.partition("-gpu-")[0] for name in self._limiter.names())

    def idle_ledgers(self, uid: str, prepared: PreparedClaim) -> set[str]:
        """The labels of those that count memory, and have no live process."""
        counted = (use.label for use in prepared.uses if use.bounds and use.bounds.memory_mib)
        return {label for label in counted if not ledger.memory_used(self._limiter.ledger(cdi.cdi_name(uid, label)))}

    def has_suspended(self, uid: str, prepared: PreparedClaim) -> bool:
        """Whether it has a process that NVML does not show."""
        ledgers = (self._limiter.ledger(cdi.cdi_name(uid, use.label)) for use in prepared.uses if use.bounds)
        return any(ledger.report(each, SYSTEM_CLOCK.monotonic_ns()).suspended for each in ledgers)

    def forget(self, uid: str, prepared: PreparedClaim) -> None:
        """A spec stays only if the claim has since been prepared on other devices."""
        with self._locks.hold([f"spec/{uid}"]):
            discard_draft(_path(self._settings, uid))
            if {use.label for use in prepared.uses}.intersection(self.labels(uid)):
                remove_spec(self._settings, uid)
        for use in prepared.uses:
            if use.bounds:
                self._limiter.remove(cdi.cdi_name(uid, use.label))

    def forget_unrecorded(self, uid: str) -> None:
        """For a claim whose record has been deleted."""
        for name in self._limiter.names():
            if name.startswith(cdi.cdi_name(uid, "gpu-")):
                self._limiter.remove(name)

    def _edits(self, uid: str) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError):
            devices = json.loads(read_file(_path(self._settings, uid)))["devices"]
            return {device["name"].removeprefix(cdi.cdi_name(uid, "")): device["containerEdits"] for device in devices}
        return {}

    def _provide_limiter(self, record: GpuRecord, uid: str, use: PreparedDevice) -> cdi.LimiterMounts | None:
        tenant = use.bounds and tenant_of(record, uid, use, self._hardware.uuid_of(use.ref))
        if not tenant:
            return None
        self._limiter.provide(tenant, share_names(record))
        return cdi.LimiterMounts(str(self._limiter.directory), tenant.name, str(self._limiter.ledger(tenant.name)))

    def _nodes_of(self, gpu: Gpu, ref: DeviceRef) -> tuple[list[DeviceNode], list[DeviceNode]]:
        """The GPU's nodes, and those of the partition if there is one."""
        gpu = replace(gpu, minor=self._hardware.current_minor(gpu))
        found = self._hardware.find_partition(ref)
        return self._nodes.of_gpu(gpu), self._nodes.of_partition(gpu, found[0].id, found[1].id) if found else []

    def _container_device(self, claim: Claim, result: Result, view: GpuView) -> cdi.ContainerDevice:
        if result.admin_access:
            # It may name a partition that does not exist, and none is made for admin access.
            ref = AllocatedDevice(result, view).ref
            nodes, capabilities = self._nodes_of(view.gpu, ref)
            monitor = [self._nodes.mig_monitor()] if view.state.mig_enabled or ref.slot else []
            return cdi.ContainerDevice(result, view.gpu, (*nodes, *monitor, *capabilities))
        prepared = view.record.claims[claim.uid]
        use = next(use for use in prepared.uses if use.label == result.label)
        nodes, capabilities = self._nodes_of(view.gpu, use.ref)
        if use.ref.slot and not capabilities:
            raise DriverError(f"{result.device} no longer exists on {view.gpu}; delete the pod and its claim")
        mps = None
        paths = self._hardware.mps.paths
        if use.daemon:
            client = paths.client_directory(use.daemon.id)
            shm = paths.shm_directory(use.daemon.id)
            mps = cdi.MpsMounts(str(client), str(shm), use.client_limits)
        limiter = self._provide_limiter(view.record, claim.uid, use)
        return cdi.ContainerDevice(result, view.gpu, (*nodes, *capabilities), mps, limiter)

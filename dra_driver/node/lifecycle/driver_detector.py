"""Detecting other drivers of the node's GPUs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.node.config.settings import Settings
from dra_driver.node.prepare.specs import nvidia_claims
from dra_driver.node.protocol import pod_resources_pb2
from dra_driver.planning.recovery.other_drivers import OtherDriverSigns, PodDevices, is_gpu_plugin_socket
from dra_driver.system.serving import rpc
from dra_driver.system.serving.sockets import is_listening

_POD_RESOURCES = pod_resources_pb2.DESCRIPTOR.services_by_name["PodResourcesLister"]
_KUBELET_SECONDS = 10


class DriverDetector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._plugins = settings.state_directory.parent
        self._kubelet = self._plugins.parent
        self._pods: tuple[PodDevices, ...] | None = None
        self.kubelet_error: str | None = None
        """Set for as long as there is a kubelet to ask and it has never answered."""

    def signs(self, allocatable: Mapping[str, str], *, registered: bool) -> OtherDriverSigns:
        """`registered`: the file at this plugin's registration path is its own."""
        # In this order, or a successor that registers just now would be taken for another driver.
        others = set(self._settings.registry_directory.glob("*.sock"))
        others -= {*self._settings.instance_sockets(), *([self._settings.registration_socket] if registered else [])}
        nvidia_mps = self._plugins.glob(f"{DEFAULT_DRIVER}/mps/*-*/pipe/control")
        device_plugins = (s for s in self._kubelet.glob("device-plugins/*.sock") if is_gpu_plugin_socket(s.name))
        self._ask_kubelet()
        return OtherDriverSigns(
            dra_plugins=frozenset(name for name in self._gpu_drivers() if _serves(name, others)),
            device_plugin_sockets=frozenset(socket.name for socket in device_plugins if is_listening(socket)),
            allocatable=allocatable,
            nvidia_claims=nvidia_claims(self._settings.cdi_directory),
            nvidia_mps_daemons=frozenset(socket.parts[-3] for socket in nvidia_mps if is_listening(socket)),
            pods=self._pods,
        )

    def cdi_ids_in_pods(self) -> frozenset[str]:
        return frozenset(name for pod in self._pods or () for name in pod.cdi_ids)

    def _gpu_drivers(self) -> set[str]:
        """NVIDIA's name, and each under which this driver has been installed here."""
        states = (records.parent for records in self._plugins.glob("*/gpus"))
        installed = (state.name for state in states if (state / "locks").exists())
        return {DEFAULT_DRIVER, self._settings.driver, *installed}

    def _ask_kubelet(self) -> None:
        """While kubelet is away, its last answer holds."""
        socket = self._kubelet / "pod-resources/kubelet.sock"
        try:
            if socket.exists():
                request = pod_resources_pb2.ListPodResourcesRequest()
                answer = rpc.call(socket, _POD_RESOURCES, "List", request, _KUBELET_SECONDS)
                self._pods = tuple(map(_devices_of, answer.pod_resources))
                self.kubelet_error = None
        except DriverError as error:
            if self._pods is None:
                self.kubelet_error = f"kubelet does not say which pods hold GPUs: {error}"


def _serves(driver: str, sockets: set[Path]) -> bool:
    """By name, and not by asking: a plugin that is slow to answer is there all the same."""
    return any(re.fullmatch(rf"{re.escape(driver)}(-.*)?\.sock", each.name) and is_listening(each) for each in sockets)


def _devices_of(pod: Any) -> PodDevices:
    claims = (claim for container in pod.containers for claim in container.dynamic_resources)
    devices = (device for claim in claims for device in claim.claim_resources)
    return PodDevices(
        pod=f"{pod.namespace}/{pod.name}",
        resources=frozenset(device.resource_name for container in pod.containers for device in container.devices),
        cdi_ids=frozenset(each.name for device in devices for each in device.cdi_devices),
    )

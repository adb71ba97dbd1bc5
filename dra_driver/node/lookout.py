"""Looking around the node for other drivers of its GPUs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dra_driver.model.errors import DriverError
from dra_driver.model.names import DEFAULT_DRIVER
from dra_driver.node import rpc
from dra_driver.node.protocol import pod_resources_pb2
from dra_driver.node.settings import Settings
from dra_driver.node.specs import nvidia_claims
from dra_driver.planning.rivals import PodDevices, Signs, is_gpu_plugin_socket
from dra_driver.system.sockets import is_listening

_POD_RESOURCES = pod_resources_pb2.DESCRIPTOR.services_by_name["PodResourcesLister"]
_KUBELET_SECONDS = 10


class Lookout:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kubelet = settings.state_directory.parent.parent
        self._pods: tuple[PodDevices, ...] | None = None

    def signs(self, allocatable: Mapping[str, str], *, registered: bool) -> Signs:
        """`registered`: the file at this plugin's registration path is its own."""
        own = {*self._settings.instance_sockets(), *([self._settings.registration_socket] if registered else [])}
        others = [socket for socket in self._settings.registry_directory.glob("*.sock") if socket not in own]
        device_plugins = (s for s in self._kubelet.glob("device-plugins/*.sock") if is_gpu_plugin_socket(s.name))
        kubelet_error = self._ask_kubelet()
        return Signs(
            dra_plugins=frozenset(name for name in self._gpu_drivers() if _serves(name, others)),
            device_plugin_sockets=frozenset(socket.name for socket in device_plugins if is_listening(socket)),
            allocatable=allocatable,
            nvidia_claims=nvidia_claims(self._settings.cdi_directory),
            pods=self._pods,
            kubelet_error=kubelet_error,
        )

    def _gpu_drivers(self) -> set[str]:
        """NVIDIA's name, and each under which this driver has been installed here."""
        states = (records.parent for records in self._settings.state_directory.parent.glob("*/gpus"))
        installed = (state.name for state in states if (state / "locks").exists())
        return {DEFAULT_DRIVER, self._settings.driver, *installed}

    def _ask_kubelet(self) -> str | None:
        """The error, if any. While kubelet is away, its last answer holds."""
        socket = self._kubelet / "pod-resources/kubelet.sock"
        try:
            if socket.exists():
                request = pod_resources_pb2.ListPodResourcesRequest()
                answer = rpc.call(socket, _POD_RESOURCES, "List", request, _KUBELET_SECONDS)
                self._pods = tuple(map(_devices_of, answer.pod_resources))
        except DriverError as error:
            return str(error)
        return None


def _serves(driver: str, sockets: list[Path]) -> bool:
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

"""Telling kubelet how each device is, for the status of the pods that have it."""

import threading
from collections.abc import Callable, Iterator, Sequence

from dra_driver.model.state.health import DeviceHealth
from dra_driver.node.protocol import health_pb2
from dra_driver.system.clock import Clock

_REPEAT_SECONDS = 10  # kubelet forgets a device after 30


class HealthStream:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._devices: Sequence[DeviceHealth] = ()

    def post(self, devices: Sequence[DeviceHealth]) -> None:
        if devices != self._devices:
            self._devices = devices
            self.wake()

    def wake(self) -> None:
        """Has each stream ask whether it is still wanted."""
        with self._changed:
            self._changed.notify_all()

    def stream(self, is_wanted: Callable[[], bool]) -> Iterator[health_pb2.NodeWatchResourcesResponse]:
        while is_wanted():
            sent = self._devices
            yield _response(sent, int(self._clock.time()))
            with self._changed:
                if self._devices is sent and is_wanted():
                    self._changed.wait(_REPEAT_SECONDS)


def _response(devices: Sequence[DeviceHealth], now: int) -> health_pb2.NodeWatchResourcesResponse:
    response = health_pb2.NodeWatchResourcesResponse()
    for each in devices:
        response.devices.add(
            device=health_pb2.DeviceIdentifier(pool_name=each.pool, device_name=each.device),
            health=health_pb2.UNHEALTHY if each.trouble else health_pb2.HEALTHY,
            last_updated_time=now,
            message=each.trouble,
        )
    return response

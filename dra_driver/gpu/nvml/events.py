"""One GPU's XID and ECC events. Each GPU has a set of its own, since a lost one fails every wait on its set."""

from contextlib import suppress

import pynvml

from dra_driver.gpu.nvml.reader import Nvml, instance_id, reading
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.health import GpuEvent

_WANTED = pynvml.nvmlEventTypeXidCriticalError | pynvml.nvmlEventTypeDoubleBitEccError
_WAIT_MILLISECONDS = 60_000


class Subscription:
    """Receives the events that occur after it is created. Raises DriverError, also for a GPU without events."""

    def __init__(self, nvml: Nvml, gpu: Gpu) -> None:
        self._gpu = gpu
        handle = nvml.handle(gpu.uuid)
        with reading(f"the events of {gpu}"):
            types = _WANTED & pynvml.nvmlDeviceGetSupportedEventTypes(handle)
            self._set = pynvml.nvmlEventSetCreate()
            try:
                pynvml.nvmlDeviceRegisterEvents(handle, types or _WANTED, self._set)
            except pynvml.NVMLError:
                self.close()
                raise

    def next(self) -> GpuEvent:
        with reading(f"the events of {self._gpu}"):
            while True:
                with suppress(pynvml.NVMLError_Timeout):
                    event = pynvml.nvmlEventSetWait_v2(self._set, _WAIT_MILLISECONDS)
                    if event.eventType == pynvml.nvmlEventTypeXidCriticalError:
                        return GpuEvent(event.eventData, instance_id(event.gpuInstanceId))
                    if event.eventType == pynvml.nvmlEventTypeDoubleBitEccError:
                        return GpuEvent(None)

    def close(self) -> None:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlEventSetFree(self._set)

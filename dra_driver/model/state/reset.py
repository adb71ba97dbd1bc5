"""The GPUs that the plugin has let go of, and their last resets.

Users' nodes store these, so every change of shape needs a new `format` and a migration.
"""

from datetime import datetime
from typing import Literal

from dra_driver.model.api.device import FAILED, PASSED, RUNNING, ResetStatus
from dra_driver.model.hardware.gpu import ComputeMode
from dra_driver.model.state.record import Stored


class DetachedGpu(Stored):
    """No plugin may get its handle, so its index is all that it is known by."""

    format: Literal[1] = 1
    boot_id: str
    uuid: str
    index: int
    count: int
    """Of the GPUs, when it had that index."""
    name: str
    is_drained: bool = False
    """An administrator has asked for it."""


class Reset(Stored):
    """It is stored before the GPU is touched, so that a plugin which was killed can finish it."""

    format: Literal[1] = 1
    boot_id: str
    requested: datetime
    result: str = RUNNING
    message: str = ""
    is_after_reboot: bool = False
    """The reboot has reset the GPU, so only the self-test is left."""
    mig_enabled: bool = False
    """As it was before, like the next two."""
    compute_mode: ComputeMode = ComputeMode.DEFAULT
    persistence_mode: bool | None = None
    """None until it has been read."""
    checks: tuple[dict[str, str], ...] = ()
    """The self-test's report."""

    def is_running_in(self, boot_id: str) -> bool:
        return self.result == RUNNING and self.boot_id == boot_id

    def status_in(self, boot_id: str) -> ResetStatus | None:
        """After a reboot, one that did not get through its self-test is to be done again."""
        if boot_id != self.boot_id and self.result not in (PASSED, FAILED):
            return None
        return ResetStatus(requested=self.requested, result=self.result, message=self.message)

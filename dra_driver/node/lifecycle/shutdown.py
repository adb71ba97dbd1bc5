"""What a requested shutdown waits for, before the plugin can close NVML."""

from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.kube.api import Api, ApiError
from dra_driver.kube.claims import allocations_near
from dra_driver.model.common.errors import DriverError
from dra_driver.node.config.settings import Settings
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.shutdown_request import ShutdownRequest, shutdown_blockers
from dra_driver.planning.slices.resource_slices import pool_name


class Shutdown:
    def __init__(self, settings: Settings, api: Api) -> None:
        self._settings = settings
        self._api = api
        self._since: float | None = None
        self.withdrawn_at: float | None = None
        """When the node's offers were first seen to be empty."""

    def cancel(self) -> None:
        self._since = self.withdrawn_at = None

    def left_before(self, request: ShutdownRequest, *, was_in_use: bool) -> list[str]:
        """What a plugin that does not have the GPUs open must open them for."""
        return self._recorded(request) or (self._allocated() if was_in_use and request.kind == "Retire" else [])

    def remaining(self, request: ShutdownRequest) -> list[str]:
        """For a plugin that has the GPUs open."""
        now = self._api.clock.monotonic()
        poll = self._settings.poll_seconds
        if blockers := self._recorded(request):
            self._since = now
            return blockers
        if request.kind == "Pause":
            # Not for long: a new driver may be the best cure for a GPU that cannot be restored.
            is_patient = self._since is not None and now < self._since + poll
            return self._recorded(ShutdownRequest("Retire", "")) if is_patient else []
        # The scheduler may have allocated a claim that kubelet has yet to bring.
        if self.withdrawn_at is None or now < self.withdrawn_at + poll:
            return ["claims that may be on their way"]
        return self._allocated()

    def _recorded(self, request: ShutdownRequest) -> list[str]:
        records = RecordStore(self._settings)
        try:
            uuids = records.uuids()
            with records.lock_gpus(uuids):
                loaded = {uuid: records.load(uuid) for uuid in uuids}
                has_daemons = bool(MpsPaths(self._settings.state_directory).daemon_ids())
                return shutdown_blockers(request, loaded, has_daemons=has_daemons)
        except (DriverError, OSError):
            return ["a record that cannot be read"]

    def _allocated(self) -> list[str]:
        pool = pool_name(self._settings.node, self._settings.driver)
        try:
            allocated = allocations_near(self._api, self._settings.node)
        except ApiError:
            return ["the API server, to see that no claim is left"]
        return sorted({f"a claim that has {it.device}" for it in allocated if it.pool == pool})

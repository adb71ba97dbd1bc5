"""The results of the limiter's checks, on disk so that a restart repeats no check."""

import hashlib
from functools import cache

from dra_driver.gpu.limiter.layout import built
from dra_driver.model.api.device import NOT_RUN, LimiterCheck
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.limiter_check import StoredCheck, StoredChecks
from dra_driver.node.config.settings import Settings
from dra_driver.planning.prepare.cdi import LIMITER_LIBRARY
from dra_driver.system.files import read_model, replace_file

_TURNED_OFF = LimiterCheck(result=NOT_RUN, message="it is turned off; remove CHECK_LIMITER from the plugin's variables")
_NOT_YET = LimiterCheck(result=NOT_RUN, message="it is about to run")


@cache
def _limiter_digest() -> str:
    return hashlib.sha256(built(LIMITER_LIBRARY).read_bytes()).hexdigest()


class LimiterCheckStore:
    """Of two plugins that overlap, the one that writes the slices saves, and both read."""

    def __init__(self, settings: Settings) -> None:
        self._path = f"{settings.state_directory}/limiter-checks.json"
        self._is_on = settings.check_limiter

    def of(self, gpu: Gpu) -> LimiterCheck:
        """Under another NVIDIA driver or limiter a result lapses, but its context is still better than a guess."""
        if not self._is_on:
            return _TURNED_OFF
        stored = self._load().get(gpu.product_name)
        if not stored:
            return _NOT_YET
        if (stored.driver_version, stored.limiter) == (gpu.driver_version, _limiter_digest()):
            return stored.check
        return stored.check.model_copy(update={"result": NOT_RUN, "message": _NOT_YET.message})

    def save(self, gpu: Gpu, check: LimiterCheck) -> None:
        """Raises OSError."""
        stored = StoredCheck(driver_version=gpu.driver_version, limiter=_limiter_digest(), check=check)
        checks = StoredChecks(models=self._load() | {gpu.product_name: stored})
        replace_file(self._path, checks.model_dump_json(exclude_none=True), durable=True, mode=0o600)

    def _load(self) -> dict[str, StoredCheck]:
        """What cannot be read is checked again."""
        stored = read_model(StoredChecks, self._path)
        return stored.models if stored else {}


class SuspendCheckStore(LimiterCheckStore):
    """The same for the check of suspending, which a pool asks for."""

    def __init__(self, settings: Settings) -> None:
        self._path = f"{settings.state_directory}/suspend-checks.json"
        self._is_on = True

    def in_force(self, gpu: Gpu) -> LimiterCheck:
        """A pass outlasts an upgrade of the limiter, or tenants that take turns would wait for the next check."""
        stored = self._load().get(gpu.product_name)
        return stored.check if stored and stored.driver_version == gpu.driver_version else _NOT_YET

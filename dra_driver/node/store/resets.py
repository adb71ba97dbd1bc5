"""Which GPUs the plugin has let go of, and each GPU's last reset. On disk, since letting go takes a restart."""

from pathlib import Path

from dra_driver.model.api.device import ResetStatus
from dra_driver.model.state.record import Stored
from dra_driver.model.state.reset import DetachedGpu, Reset
from dra_driver.node.config.settings import Settings
from dra_driver.system.files import read_model, remove_file, replace_file

_DETACHED = "detached"


def is_noted_as_detached(state_directory: Path, uuid: str) -> bool:
    """For a process that is no plugin."""
    return (state_directory / _DETACHED / f"{uuid}.json").exists()


class ResetStore:
    """Of two plugins that overlap, the one that writes the slices saves, and both read. Saving raises OSError."""

    def __init__(self, settings: Settings) -> None:
        self._detached = settings.state_directory / _DETACHED
        self._resets = settings.state_directory / "resets"
        self.boot_id = settings.driver_roots.boot_id()

    def detached(self) -> dict[str, DetachedGpu]:
        """By UUID."""
        found = (self._find_detached(path.stem) for path in self._detached.glob("*.json"))
        return {each.uuid: each for each in found if each}

    def detached_indices(self, count: int) -> set[int]:
        """Once NVML counts another number of GPUs, an index may be another's."""
        return {each.index for each in self.detached().values() if each.count == count}

    def is_detached(self, uuid: str) -> bool:
        return self._find_detached(uuid) is not None

    def detach(self, gpu: DetachedGpu) -> None:
        """Needs the GPU's lock, under which a prepare asks `is_detached`."""
        _save(self._detached / f"{gpu.uuid}.json", gpu)

    def attach(self, uuid: str) -> None:
        remove_file(self._detached / f"{uuid}.json")

    def forget_other_boots(self) -> None:
        for path in self._detached.glob("*.json"):
            if not self.is_detached(path.stem):
                remove_file(path)

    def last_reset(self, uuid: str) -> Reset | None:
        return read_model(Reset, f"{self._resets}/{uuid}.json")

    def status_of(self, uuid: str) -> ResetStatus | None:
        last = self.last_reset(uuid)
        return last.status_in(self.boot_id) if last else None

    def save_reset(self, uuid: str, reset: Reset) -> None:
        _save(self._resets / f"{uuid}.json", reset)

    def _find_detached(self, uuid: str) -> DetachedGpu | None:
        """After a reboot, its index may be another GPU's."""
        found = read_model(DetachedGpu, f"{self._detached}/{uuid}.json")
        return found if found and found.boot_id == self.boot_id else None


def _save(path: Path, stored: Stored) -> None:
    path.parent.mkdir(exist_ok=True)
    replace_file(path, stored.model_dump_json(), durable=True, mode=0o600)

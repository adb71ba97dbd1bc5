"""How much of the host's memory a suspended share may take."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from dra_driver.planning.idle.pods import RunningContainer
from dra_driver.system.cgroup import cgroups_of_container, spare_memory_in

_MOST_KNOWN = 1024


class ContainerMemory:
    def __init__(self, host: Path) -> None:
        """`host` is where this process sees the host's root."""
        self._host = host
        self._cgroups: dict[str, list[tuple[str, PurePosixPath]]] = {}

    def spare(self, containers: Iterable[RunningContainer]) -> int | None:
        """The bytes that fit in each of them. None if none has a limit. Raises LookupError if that cannot be told."""
        spares = []
        for container in containers:
            spare = spare_memory_in(self._host, self._cgroups_of(container.id))
            if spare is not None:
                spares.append(spare)
            elif container.has_memory_limit:
                raise LookupError(container.id)
        return min(spares, default=None)

    def _cgroups_of(self, container_id: str) -> list[tuple[str, PurePosixPath]]:
        if container_id and not self._cgroups.get(container_id):
            if len(self._cgroups) > _MOST_KNOWN:
                self._cgroups.clear()
            self._cgroups[container_id] = cgroups_of_container(self._host, container_id)
        return self._cgroups.get(container_id, [])

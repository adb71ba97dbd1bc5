"""Whether a long-lived process stays the size that it had after warming up."""

from typing import NamedTuple

import psutil

EARLY, LATE = (0.2, 0.4), (0.8, 1.0)
"""Parts of the run, by claims prepared."""


class Size(NamedTuple):
    mib: float
    descriptors: float
    threads: float


TOLERANCE = Size(mib=4, descriptors=8, threads=4)
"""By how much a floor may rise."""


class Gauge:
    def __init__(self, name: str, process: psutil.Process) -> None:
        self.name = name
        self._process = process
        self._samples: list[tuple[float, Size]] = []

    def sample(self, progress: float) -> None:
        """Raises psutil.NoSuchProcess if it has ended."""
        process = self._process
        memory = process.memory_info()
        # Without the pages of files, which the kernel can take back at any time and so hide a leak.
        size = Size((memory.rss - memory.shared) / 2**20, process.num_fds(), process.num_threads())
        self._samples.append((progress, size))

    @property
    def mib(self) -> float:
        """At the last sample."""
        return self._samples[-1][1].mib if self._samples else 0

    def floor(self, window: tuple[float, float]) -> Size | None:
        """The least of each measure. A leak raises it, and calls in progress do not."""
        sizes = [size for progress, size in self._samples if window[0] <= progress <= window[1]]
        return Size(*map(min, zip(*sizes, strict=True))) if sizes else None

    def growth(self) -> list[str]:
        early, late = self.floor(EARLY), self.floor(LATE)
        if not (early and late):
            return [f"the run was too short to judge the size of the {self.name}"]
        return [
            f"the {self.name} grew from {before:.1f} to {after:.1f} {unit}"
            for unit, before, after, allowed in zip(("MiB", *Size._fields[1:]), early, late, TOLERANCE, strict=True)
            if after > before + allowed
        ]

"""NVLink between a node's GPUs."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.hardware.gpu import GpuState
from dra_driver.planning.gpu.topology import nvlink_groups


class Links:
    """NVML reports no link in MIG mode or before the fabric is ready. So each pair is asked once, outside both."""

    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml
        self._linked: dict[frozenset[str], bool] = {}

    def unknown(self, states: Iterable[GpuState]) -> list[frozenset[str]]:
        able = [state.gpu.uuid for state in states if not (state.mig_enabled or state.fabric_trouble)]
        return [pair for pair in map(frozenset, combinations(able, 2)) if pair not in self._linked]

    def learn(self, pairs: Iterable[frozenset[str]]) -> None:
        """Raises DriverError."""
        for pair in pairs:
            self._linked[pair] = self._nvml.are_linked(*pair)

    def grouped(self, states: list[GpuState]) -> list[GpuState]:
        links = {pair for pair, is_linked in self._linked.copy().items() if is_linked}
        groups = nvlink_groups((state.gpu for state in states), links)
        return [replace(state, gpu=replace(state.gpu, nvlink_group=groups[state.gpu.uuid])) for state in states]

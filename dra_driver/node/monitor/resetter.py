"""Resetting a GPU that the plugin has let go of, and running the self-test on it."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from dra_driver.gpu.reset import GpuResetter
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.device import FAILED, PASSED, REFUSED
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.hardware.gpu import ComputeMode
from dra_driver.model.state.reset import DetachedGpu, Reset
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.faults import forget_faults
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.store.resets import ResetStore
from dra_driver.system.clock import Clock
from dra_driver.system.logs import log

_PACKAGE = Path(__file__).parents[2]
_TRIES = 4  # another process may have the GPU open for a moment, and after a reset it must join its fabric again
_SELFTEST_SECONDS = 300
_LONGEST_MESSAGE = 400

_Checks = tuple[dict[str, str], ...]


@dataclass
class Resetter:
    settings: Settings
    gpus: Gpus
    store: ResetStore
    events: NodeEvents
    clock: Clock

    def finish(self, gpu: DetachedGpu, reset: Reset) -> None:
        """Every step can be repeated, so one that a kill has cut short starts over. Raises OSError."""
        smi = GpuResetter(self.gpus.nvml.root, gpu)
        result = REFUSED
        checks: _Checks = ()
        # The limiter's check would open the GPU.
        with self.gpus.check_lock.changing():
            try:
                if reset.persistence_mode is None:
                    reset = reset.model_copy(update={"persistence_mode": smi.has_persistence_mode()})
                    self.store.save_reset(gpu.uuid, reset)
                self._reset(smi, reset)
                result = FAILED  # it has been reset, so from here on nothing is a refusal
                self._restore_modes(smi, reset)
                checks = self._self_test(gpu, reset)
                failures = [f"{it['name']} {it['status']}: {it['detail']}" for it in checks if it["status"] != "passed"]
                message = "; ".join(failures)
                result = FAILED if failures else PASSED
            except DriverError as error:
                message = str(error)
            _restore(smi, reset)
        if result == PASSED:
            forget_faults(self.settings, gpu.uuid)
        outcome = {"result": result, "message": one_line(message)[:_LONGEST_MESSAGE], "checks": checks}
        self.conclude(gpu.uuid, gpu.name, reset.model_copy(update=outcome))

    def conclude(self, uuid: str, name: str, reset: Reset) -> None:
        """Raises OSError."""
        self.store.save_reset(uuid, reset)
        if reset.result == PASSED:
            self.events.report("GPUReset", f"{name} has been reset, and has passed the self-test", warning=False)
        else:
            what = "cannot be reset" if reset.result == REFUSED else "has been reset, and is not fit for use"
            self.events.report("GPUResetFailed", f"{name} {what}: {reset.message}")

    def _reset(self, smi: GpuResetter, reset: Reset) -> None:
        if reset.is_after_reboot:
            return
        if reset.persistence_mode:
            smi.set_persistence_mode(False)
        self._patiently(smi.reset)

    def _restore_modes(self, smi: GpuResetter, reset: Reset) -> None:
        if reset.is_after_reboot:
            return
        if reset.persistence_mode:
            self._patiently(partial(smi.set_persistence_mode, True))
        if reset.mig_enabled:
            self._patiently(smi.enable_mig_mode)

    def _patiently(self, attempt: Callable[[], object]) -> None:
        for _ in range(_TRIES - 1):
            with suppress(DriverError):
                attempt()
                return
            self.clock.sleep(self.settings.poll_seconds)
        attempt()

    def _self_test(self, gpu: DetachedGpu, reset: Reset) -> _Checks:
        """Each check must pass, and the last runs CUDA."""

        def require_health() -> None:
            (health,) = self._run_checks(gpu, "health")
            if health["status"] != "passed":
                raise DriverError(f"its health check fails: {health['detail']}")

        self._patiently(require_health)
        if not reset.mig_enabled:
            return self._run_checks(gpu, "health", "whole-gpu")
        # After a reboot, someone may have partitioned it already.
        existing = self._run_checks(gpu, "health", "existing-partitions") if reset.is_after_reboot else ()
        return existing if existing and existing[-1]["status"] != "skipped" else self._run_checks(gpu, "health", "mig")

    def _run_checks(self, gpu: DetachedGpu, *names: str) -> _Checks:
        """In a process of its own, so that this one stays detached. It may change only this GPU."""
        settings = self.settings
        root = self.gpus.nvml.root
        command = [sys.executable, "-P", str(_PACKAGE / "system/expendable.py"), str(os.getpid())]
        command += [str(_PACKAGE / "__main__.py"), "selftest", "--disruptive", "--output=json", f"--gpu={gpu.index}"]
        command += [f"--driver-root={root.path}", f"--plugins-dir={settings.state_directory.parent}"]
        command += [f"--driver-name={settings.driver}", *(f"--only={name}" for name in names)]
        run = partial(subprocess.run, capture_output=True, text=True, timeout=_SELFTEST_SECONDS, check=False)
        try:
            with TemporaryDirectory(prefix="selftest-") as directory:
                result = run(command, env=os.environ | {"TMPDIR": directory}, stdin=subprocess.DEVNULL)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DriverError(f"cannot run the self-test: {error}") from None
        with suppress(ValueError, KeyError):
            by_name = {each["name"]: each for each in json.loads(result.stdout)["checks"]}
            return tuple(by_name[f"{gpu.name}/{name}"] for name in names)
        raise DriverError(f"cannot run the self-test: {(result.stderr or result.stdout)[-_LONGEST_MESSAGE:]}")


def _restore(smi: GpuResetter, reset: Reset) -> None:
    """Whatever came of the reset. The compute mode comes only now, since the self-test needs the default."""
    try:
        if reset.persistence_mode:
            smi.set_persistence_mode(True)
        if reset.compute_mode is not ComputeMode.DEFAULT:
            smi.set_compute_mode(reset.compute_mode)
    except DriverError as error:
        log.warning("cannot restore a GPU's settings after its reset", reason=str(error))

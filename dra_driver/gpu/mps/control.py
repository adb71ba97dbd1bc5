"""Talking to one control daemon, through NVIDIA's own program."""

import stat
import subprocess
from pathlib import Path

from dra_driver.gpu.mps.protocol import DaemonSpec
from dra_driver.model.common.errors import DriverError, quote

_LONGEST_PIPE_DIRECTORY = 87
_TIMEOUT_SECONDS = 5


def reachable(pipe: Path) -> str:
    """A path to `pipe` that works for any user's process, provided that `pipe` is its working directory.

    The daemon takes only short paths, and runs each server as its clients' user, whom kubelet's directories keep out.
    """
    open_to_all = all(parent.stat().st_mode & stat.S_IXOTH for parent in pipe.parents)
    return str(pipe) if open_to_all and len(bytes(pipe)) <= _LONGEST_PIPE_DIRECTORY else "/proc/self/cwd"


class Control:
    def __init__(self, program: Path, pipe: Path) -> None:
        self._program = program
        self._pipe = pipe

    def answers(self) -> bool:
        """Its files outlive a daemon, so only a command can tell."""
        return self._send("get_server_list") is not None

    def quit(self) -> None:
        self._send("quit")

    def configure(self, spec: DaemonSpec) -> None:
        """The daemon rejects a setting in silence, so each is read back."""
        if spec.thread_percentage is not None:
            percentage = spec.thread_percentage
            self._set("default_active_thread_percentage", str(percentage), {f"{percentage:.1f}"})
        # By ordinal: given a UUID, older daemons clear the limit of device 0 instead.
        for ordinal, mib in enumerate(spec.memory_limits_mib):
            if mib is not None:
                # From 1G on, the daemon reports a limit in whole G, rounded down.
                self._set(f"default_device_pinned_mem_limit {ordinal}", f"{mib}M", {f"{mib}M", f"{mib // 1024}G"})

    def _set(self, setting: str, value: str, confirmations: set[str]) -> None:
        self._send(f"set_{setting} {value}")
        reply = self._send(f"get_{setting}")
        if reply not in confirmations:
            found = "does not answer" if reply is None else f"reports {quote(reply)}"
            raise DriverError(
                f"the MPS daemon did not accept set_{setting} {value}: it {found}; "
                "change the value in mpsConfig, or update the NVIDIA driver"
            )

    def _send(self, command: str) -> str | None:
        try:
            result = subprocess.run(
                [self._program],
                input=command + "\n",
                cwd=self._pipe,
                env={"CUDA_MPS_PIPE_DIRECTORY": reachable(self._pipe)},
                capture_output=True,
                text=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return None
        return result.stdout.strip() if result.returncode == 0 else None

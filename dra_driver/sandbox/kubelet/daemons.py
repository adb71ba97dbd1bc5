"""The driver's two processes on a node, restarted as their DaemonSets would restart them."""

import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Literal

from dra_driver.sandbox.paths import NodePaths, SandboxPaths

_RESTART_SECONDS = 1


def plugin_command(node: NodePaths, kubeconfig: str) -> list[str]:
    """Without root, it can mount nothing."""
    return [
        *_command("node", node),
        f"--node-name={node.name}",
        f"--kubeconfig={kubeconfig}",
        f"--registry-dir={node.registry}",
        f"--cdi-dir={node.cdi}",
        "--poll-seconds=1",
        "--metrics-port=0",
        "--memory-quota",
        "--no-cap-ledgers",
    ]


def supervisor_command(node: NodePaths) -> list[str]:
    """Without root, it can give no daemon a /dev/shm of its own."""
    return [*_command("mps-supervisor", node), "--no-private-shm"]


def runs(command_line: Sequence[str], name: Literal["node", "mps-supervisor"]) -> bool:
    """Whether it is the plugin's, or the supervisor's, with whichever Python."""
    return list(command_line[1:4]) == ["-m", "dra_driver", name]


def _command(name: str, node: NodePaths) -> list[str]:
    roots = [f"--driver-root={node.driver_root}", f"--host-root={node.root}", f"--plugins-dir={node.plugins}"]
    return [sys.executable, "-m", "dra_driver", name, *roots]


class NodeDaemons:
    def __init__(self, paths: SandboxPaths, node: NodePaths) -> None:
        self._commands = {
            paths.logs / f"{node.name}-plugin.log": plugin_command(node, str(paths.plugin_kubeconfig)),
            paths.logs / f"{node.name}-mps-supervisor.log": supervisor_command(node),
        }
        self._running: dict[object, tuple[subprocess.Popen[bytes], float]] = {}

    def keep_running(self) -> None:
        for log, command in self._commands.items():
            child, started = self._running.get(log, (None, 0))
            if child is None or (child.poll() is not None and time.monotonic() > started + _RESTART_SECONDS):
                with log.open("ab") as output:
                    self._running[log] = subprocess.Popen(command, stdout=output, stderr=output), time.monotonic()

    def stop(self) -> None:
        for child, _ in self._running.values():
            child.terminate()
        for child, _ in self._running.values():
            child.wait()

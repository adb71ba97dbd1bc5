"""The driver's two processes on a node, restarted as their DaemonSets would restart them."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from dra_driver.sandbox.paths import NodePaths

_RESTART_SECONDS = 1


def plugin_command(node: NodePaths, kubeconfig: str) -> list[str]:
    """The plugin runs without root, and so cannot mount a tmpfs for a ledger."""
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
    def __init__(self, commands: Mapping[Path, Sequence[str]]) -> None:
        """`commands` has each one's command line by the path of its log."""
        self._commands = commands
        self._children: dict[Path, subprocess.Popen[bytes]] = {}
        self._restart_at = dict.fromkeys(commands, 0.0)

    def keep_running(self) -> None:
        for log, command in self._commands.items():
            is_running = log in self._children and self._children[log].poll() is None
            if not is_running and time.monotonic() > self._restart_at[log]:
                self._restart_at[log] = time.monotonic() + _RESTART_SECONDS
                with log.open("ab") as output:
                    self._children[log] = subprocess.Popen(command, stdout=output, stderr=output)

    def stop(self) -> None:
        for child in self._children.values():
            child.terminate()
        for child in self._children.values():
            child.wait()

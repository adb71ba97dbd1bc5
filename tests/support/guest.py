"""A node with real kubelet, containerd and runc, in a software-emulated machine. Its control plane is outside."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
from base64 import b64decode, b64encode
from contextlib import contextmanager
from urllib.parse import urlsplit

from dra_driver.kube.api import NODES
from dra_driver.sandbox.binaries import KUBERNETES_VERSION, conda_packages
from dra_driver.sandbox.control_plane import free_port
from dra_driver.sandbox.driver_root import install_on_node
from dra_driver.sandbox.machine import DRIVER_VERSION, Machine
from dra_driver.sandbox.models import parse_gpus
from tests.support import eventually, images, qemu
from tests.support.nvidia import find_nvidia_tools
from tests.support.qemu import SOURCES

NODE = "guest"
API_ADDRESS = "10.0.2.100"
API_PORT = "6443"
PATIENCE = 300


def _reporting(script, shell):
    return f'{shell} -c {shlex.quote(script)} </dev/null 2>&1; echo "[$?]"; exit\n'


def _result(reply, check):
    output, _, status = reply.strip().rpartition("[")
    assert not check or status == "0]", reply
    return output.strip()


class Guest:
    """Its second disk is at /mnt, and has driver roots with simulated GPUs and NVIDIA's own programs."""

    def __init__(self, cluster, directory, roots, built, write_image):
        """`roots` has each one's GPUs by its name. The first is called `driver`.

        `built` is from `qemu.build`, and `write_image` puts the driver's image at the path that it is given.
        """
        self.cluster = cluster
        self._directory = directory
        self._roots = roots
        self._root = "driver"
        self._built = built
        self._write_image = write_image
        self._shell_port = free_port()
        self._route_port = free_port()

    def __enter__(self):
        qemu.pack(self._fill(self._directory / "disk"))
        api_port = urlsplit(self._kubeconfig()["clusters"][0]["cluster"]["server"]).port
        network = (
            f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self._shell_port}-10.0.2.15:22,"
            f"hostfwd=tcp:127.0.0.1:{self._route_port}-10.0.2.15:443,"
            f"guestfwd=tcp:{API_ADDRESS}:{API_PORT}-cmd:{shutil.which('socat')} - TCP:127.0.0.1:{api_port}"
        )
        command = qemu.command(self._built, "-device", "virtio-net-pci,netdev=net", "-netdev", network)
        self._qemu = subprocess.Popen(command, cwd=self._directory, stdin=subprocess.DEVNULL)
        try:
            eventually(self._is_ready, PATIENCE)
        except BaseException:
            print((self._directory / "console.log").read_text())
            self.__exit__()
            raise
        # The controller that would lift a new node's taint is off.
        self.cluster.api.request("PATCH", f"{NODES}/{NODE}", {"spec": {"taints": None}})
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()
        (self._directory / "disk.img").unlink()

    def _kubeconfig(self):
        return json.loads(self.cluster.paths.kubeconfig.read_text())

    def _fill(self, disk):
        (disk / "tools").mkdir(parents=True)
        images.write_images(disk / "images", self._built / "busybox")
        node = conda_packages(f"kubelet-{KUBERNETES_VERSION}", [f"kubernetes-node=={KUBERNETES_VERSION}"])
        for source in (node / "bin/kubelet", SOURCES / "init.sh", SOURCES / "boot.sh"):
            shutil.copy(source, disk)
        for source in (self._built / "busybox", SOURCES / "other_driver.py", SOURCES / "get.py"):
            shutil.copy(source, disk / "tools")
        if hook := shutil.which("nvidia-cdi-hook"):
            shutil.copy(hook, disk / "tools")
        subprocess.run(["cc", "-Wall", "-Werror", SOURCES / "probe.c", "-o", disk / "tools/probe"], check=True)

        config = self._kubeconfig()
        trusted = (self.cluster.paths.control_plane / "server.crt").read_bytes()
        config["clusters"][0]["cluster"] = {
            "server": f"https://{API_ADDRESS}:{API_PORT}",
            "certificate-authority-data": b64encode(trusted).decode(),
        }
        (disk / "kubeconfig").write_text(json.dumps(config))

        tools = find_nvidia_tools()
        for name, gpus in self._roots.items():
            root = disk / name
            install_on_node(root, parse_gpus(gpus), seed=NODE if name == "driver" else name)
            shutil.copy(root / "usr/bin/nvidia-smi", disk / "simulated-smi")
            for program in tools.glob("nvidia-*"):
                shutil.copy(program, root / "usr/bin")
            shutil.copy(root / "usr/lib64/libcuda.so.1", disk / "simulated-libcuda")
            shutil.copy(tools / "libcuda.so.1", root / f"usr/lib64/libcuda.so.{DRIVER_VERSION}")
        self.uuids = [gpu["uuid"] for gpu in Machine(disk / "driver").report()]
        self._write_image(disk / "driver.tar")
        return disk

    def _is_ready(self):
        assert self._qemu.poll() is None, "the guest has stopped"
        conditions = (each for node in self.cluster.api.get(NODES)["items"] for each in node["status"]["conditions"])
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    def shell(self, script, *, check=True):
        """Its output and errors together."""
        with socket.create_connection(("127.0.0.1", self._shell_port), PATIENCE) as connection:
            connection.sendall(_reporting(script, "sh").encode())
            with connection.makefile(errors="replace") as replies:
                return _result(replies.read(), check)

    def write(self, path, content):
        """A small file."""
        self.shell(f"echo {b64encode(content).decode()} | base64 -d >{path}")

    def inside(self, pod, script, *, check=True):
        """Runs it as a child of the container's first process, which serves a shell as the guest does."""
        remote = f"printf %s {shlex.quote(_reporting(script, '/tools/busybox sh'))}"
        return _result(self.shell(f"{remote} | socat -t{PATIENCE} - TCP:{pod['status']['podIP']}:2222,retry=60"), check)

    def log(self, pod):
        return self.shell(f"cut -d' ' -f4- /var/log/pods/*_{pod['metadata']['uid']}/*/*.log", check=False)

    def hardware(self):
        """Read from the simulator's state, behind the driver's back."""
        return self._copy_of_machine().report()

    @contextmanager
    def machine(self):
        """A copy of the simulated machine. The bytes that the block changes are then written to the guest's."""
        machine = self._copy_of_machine()
        before = machine.path.read_bytes()
        yield machine
        changes = [(at, new) for at, new in enumerate(machine.path.read_bytes()) if new != before[at]]
        state = self._state
        writes = (f"printf '\\{byte:o}' | dd of=$(echo {state}) bs=1 seek={at} conv=notrunc" for at, byte in changes)
        self.shell(f"flock {state} -c {shlex.quote(' && '.join(writes))}")

    @property
    def _state(self):
        return f"/mnt/{self._root}/lib/firmware/nvidia/*/gsp_simulator.bin"

    def _copy_of_machine(self):
        (self._directory / "simulator.state").write_bytes(b64decode(self.shell(f"base64 {self._state}")))
        return Machine(self._directory)

    def mount_driver(self, name="driver"):
        """As the GPU Operator's driver container does."""
        root = "/run/nvidia/driver"
        if name != self._root:
            self.shell(f"! mountpoint -q {root} || umount --lazy {root}")
        self._root = name
        self.shell(f"mountpoint -q {root} || (mkdir -p {root} && mount --rbind /mnt/{name} {root})")

    def get(self, pod, urls, token=""):
        """Each status and body, as that pod of the driver's image gets them."""
        return json.loads(self.inside(pod, f'/opt/gpu-dra-driver/bin/python /tools/get.py "{token}" {" ".join(urls)}'))

    def leftovers(self):
        """What only a claim makes on the node: files, mounts and MPS daemons."""
        state = "/var/lib/kubelet/plugins/gpu.nvidia.com"
        commands = [
            f"find /run/cdi {state}/gpus {state}/mps -mindepth 1",
            f"find {state} -path '*/limiter/*/*'",
            "find /run/gpu-dra-driver -type f",
            f"grep {state}/ /proc/mounts",
            "grep -l '^nvidia-cuda-mps' /proc/[0-9]*/comm",
        ]
        return self.shell(f"({'; '.join(commands)}) 2>/dev/null", check=False)

    def simulated_cuda(self):
        """In place of NVIDIA's libcuda, for the containers that start meanwhile."""
        return self._simulated("libcuda", f"usr/lib64/libcuda.so.{DRIVER_VERSION}")

    def simulated_smi(self):
        return self._simulated("smi", "usr/bin/nvidia-smi")

    @contextmanager
    def _simulated(self, name, place):
        path = f"/run/nvidia/driver/{place}"
        self.shell(f"mv {path} /mnt/real-{name} && cp /mnt/simulated-{name} {path}")
        try:
            yield
        finally:
            self.shell(f"rm {path} && mv /mnt/real-{name} {path}")

    @contextmanager
    def routing(self, service, pod):
        """In kube-proxy's place. A Service's address is on this machine's loopback."""
        address = service["spec"]["clusterIP"]
        (port,) = service["spec"]["ports"]
        assert address.startswith("127.")
        target = f"TCP:{pod['status']['podIP']}:{port['targetPort']}"
        self.shell(f"setsid socat TCP-LISTEN:443,fork,reuseaddr {target} >/dev/null 2>&1 & echo $! >/run/route.pid")
        listen = f"TCP-LISTEN:{port['port']},bind={address},fork,reuseaddr"
        with subprocess.Popen(["socat", listen, f"TCP:127.0.0.1:{self._route_port}"], process_group=0) as relay:
            try:
                yield
            finally:
                os.killpg(relay.pid, signal.SIGKILL)
                self.shell("kill -9 -$(cat /run/route.pid)")

"""`dra-driver node`: the plugin's parts, put together."""

import threading

import structlog

from dra_driver.gpu.mps.client import MpsClient
from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.gpu.nvml import Nvml
from dra_driver.gpu.smi import NvidiaSmi
from dra_driver.kube.api import Api
from dra_driver.kube.publisher import Publisher
from dra_driver.node.claims import Claims
from dra_driver.node.converge import Converger
from dra_driver.node.hardware import Hardware
from dra_driver.node.pools import Pools
from dra_driver.node.records import Records
from dra_driver.node.services import serve_kubelet
from dra_driver.node.settings import Settings
from dra_driver.node.specs import Specs
from dra_driver.node.switches import Switches
from dra_driver.node.upkeep import Upkeep

log = structlog.get_logger()


def run_plugin(settings: Settings, stop: threading.Event) -> None:
    """Stopping changes no GPU and leaves the slices, so that a successor carries on without a gap."""
    root, wake = settings.driver_root, threading.Event()
    api = Api(settings.kubeconfig)
    nvml = Nvml(root)
    log.info("found GPUs", gpus=[str(gpu) for gpu in nvml.gpus])

    hardware = Hardware(nvml, NvidiaSmi(root), MpsClient(MpsPaths(settings.state_directory)))
    records = Records(settings.state_directory, root.boot_id())
    switches = Switches(wake.set)
    specs = Specs(settings, hardware)
    converger = Converger(hardware, records, specs, switches)
    pools = Pools(api, settings.node, wake.set)
    publisher = Publisher(api, wake.set, driver=settings.driver, node=settings.node)
    claims = Claims(settings, api, nvml, pools, records, converger, specs, switches)
    upkeep = Upkeep(settings, nvml, pools, records, converger, switches, publisher, wake)

    pools.start()
    publisher.mirror.start()
    with serve_kubelet(settings, claims):
        threading.Thread(target=upkeep.run, args=[stop], name="upkeep", daemon=True).start()
        stop.wait()
    log.info("stopped")

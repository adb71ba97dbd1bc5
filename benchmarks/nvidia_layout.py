"""The slices of eight H100s as NVIDIA's driver lays them out on Kubernetes 1.34, made from this driver's entries."""

from dra_driver.model.hardware.gpu import Partition
from tests.support import gpus

OUR_OWN = {"pool", "index", "shareable", "nvlinkGroup", "videoEncoder", "usableMemory", "compute", "shares"}


def _entries(gates, modes):
    """By name, without the attributes and capacities that only this driver has."""
    own = gpus.devices(gpus.slices("h100:8", "1.36.3", gates, modes))
    return {
        name: device
        | {part: {k: v for k, v in device[part].items() if k not in OUR_OWN} for part in ("attributes", "capacity")}
        for name, device in own.items()
    }


def _slices(contents):
    pool = {"name": "node", "generation": 1, "resourceSliceCount": len(contents)}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "node", "pool": pool}
    return [{"metadata": {"name": f"node-{number}"}, "spec": spec | each} for number, each in enumerate(contents)]


def whole_gpus():
    return _slices([{"devices": [*_entries("none", ["Whole"]).values()]}])


def consumable_shares():
    return _slices([{"devices": [*_entries("DRAConsumableCapacity", None).values()]}])


def dynamic_mig():
    """One for each GPU, with the whole GPU and its partitions in the order of their names, and 15 counters."""
    entries = _entries("DRAPartitionableDevices", ["Whole", "MIG"])
    contents = []
    for gpu in (state.gpu for state in gpus.states("h100:8")):
        names = sorted([gpu.name, *(Partition(gpu, slot).name for slot in gpu.slots)])
        (everything,) = entries[gpu.name]["consumesCounters"]
        counters = {"name": everything["counterSet"], "counters": everything["counters"]}
        contents.append({"sharedCounters": [counters], "devices": [entries[name] for name in names]})
    return _slices(contents)

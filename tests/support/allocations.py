"""A check of one node's allocations. It imports nothing of the driver's, and reads no counter: what overlaps follows
from the devices' names and NVIDIA's tables.
"""

import re
from collections import defaultdict
from fractions import Fraction

MIB = 1 << 20
GPU_MIB = {"h100": 81559, "l4": 23034}
# An H100's profiles by id: memory slices, and MiB.
PROFILES = {19: (1, 9984), 20: (1, 9984), 15: (2, 20096), 14: (2, 20096), 9: (4, 40448), 5: (4, 40448), 0: (8, 81152)}
WITH_MEDIA_ENGINE = 20
SUFFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 1 << 10, "Mi": MIB, "Gi": 1 << 30}


def amount(quantity):
    digits, suffix = re.fullmatch(r"([0-9]+)(.*)", quantity).groups()
    return int(digits) * SUFFIXES[suffix]


class Device:
    def __init__(self, name):
        match = re.fullmatch(r"gpu-(\d+)(?:-slot-\d+-of-(\d+)|-mig-.*-(\d+)-(\d+))?", name)
        self.name = name
        self.gpu, self.slots, self.profile, self.start = (each and int(each) for each in match.groups())

    def memory_slices(self):
        return set(range(self.start, self.start + PROFILES[self.profile][0]))

    def excludes(self, other):
        """Of two different devices."""
        if self.gpu != other.gpu:
            return False
        if self.slots and other.slots:
            return self.slots != other.slots
        if self.profile is None or other.profile is None:
            return True
        return bool(self.memory_slices() & other.memory_slices()) or self.profile == other.profile == WITH_MEDIA_ENGINE


class NodeAllocations:
    def __init__(self, claims, models):
        self.models = models
        self.waiting = [claim for claim in claims if "allocation" not in claim["status"]]
        self.booked = defaultdict(list)
        for claim in claims:
            for result in claim["status"].get("allocation", {}).get("devices", {}).get("results", ()):
                consumed = result.get("consumedCapacity")
                self.booked[result["device"]].append(consumed and {k: amount(v) for k, v in consumed.items()})

    def overbooked(self, most_tenants):
        """For pools that oversell nothing."""
        faults = []
        for name, bookings in self.booked.items():
            device = Device(name)
            faults += [f"{name} beside {other}" for other in self._in_the_way(device)]
            if not all(bookings):
                faults += [f"{name} is booked {len(bookings)} times"] * (len(bookings) > 1)
                continue
            mib = GPU_MIB[self.models[device.gpu]] if device.profile is None else PROFILES[device.profile][1]
            for capacity, most in {"memory": mib * MIB, "compute": 100, "shares": most_tenants}.items():
                part = Fraction(sum(each[capacity] for each in bookings), most)
                faults += [f"{name} has {float(part):.0%} of its {capacity} booked"] * (part > 1)
        return faults

    def stranded(self, offered):
        """Claims for one device that wait though an offered one has room. `offered` are slice entries, by name."""
        return [
            f"{claim['metadata']['name']} would fit on {name}"
            for claim in self.waiting
            for (request,) in [claim["spec"]["devices"]["requests"]]
            for name, entry in offered.items()
            if request["exactly"]["count"] == 1
            and _selects(request["exactly"], entry)
            and self._has_room(request["exactly"], entry)
        ]

    def wrong_partitions(self, hardware):
        """The partitions that are allocated but not on their GPU, or the other way round."""
        wanted = {(d.gpu, d.start, len(d.memory_slices())) for d in map(Device, self.booked) if d.profile is not None}
        return wanted ^ {(gpu["index"], each["start"], each["size"]) for gpu in hardware for each in gpu["partitions"]}

    def _in_the_way(self, device):
        return [other for other in self.booked if other != device.name and device.excludes(Device(other))]

    def _has_room(self, request, entry):
        asked = {name: amount(value) for name, value in request.get("capacity", {}).get("requests", {}).items()}
        bookings = self.booked.get(entry["name"], [])
        capacities = entry["capacity"]
        if self._in_the_way(Device(entry["name"])) or not asked.keys() <= capacities.keys():
            return False
        if not entry.get("allowMultipleAllocations"):
            return not bookings and all(n <= amount(capacities[name]["value"]) for name, n in asked.items())
        return all(bookings) and all(
            asked.get(name, amount(capacity["requestPolicy"]["default"])) + sum(each[name] for each in bookings)
            <= amount(capacity["value"])
            for name, capacity in capacities.items()
        )


def _selects(request, entry):
    attributes = {name: next(iter(value.values())) for name, value in entry["attributes"].items()}
    cel = " ".join(each["cel"]["expression"] for each in request.get("selectors", ()))
    equals = re.findall(r"\.(\w+) == '(.*?)'", cel)
    # Without consumable capacity, the webhook turns a share's amounts into these.
    at_least = re.findall(r"\['(\w+)'\]\.compareTo\(quantity\('(\w+)'\)\) >= 0", cel)
    capacities = {name: amount(each["value"]) for name, each in entry["capacity"].items()}
    in_class = {
        "gpu.nvidia.com": attributes["type"] == "gpu",
        "mig.nvidia.com": attributes["type"] == "mig",
        "share.gpu.nvidia.com": attributes["shareable"],
    }
    return (
        in_class[request["deviceClassName"]]
        and all(attributes.get(name) == value for name, value in equals)
        and all(capacities.get(name, -1) >= amount(least) for name, least in at_least)
    )

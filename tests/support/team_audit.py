"""A check of what happened to teams, from every change to pods and claims. It imports nothing of the driver's.

Memory is in Gi, and a GPU counts as 80. The tests ask only for multiples of 10.
"""

import json
import re
from collections import Counter, defaultdict

from tests.support.allocations import amount

WHOLE = 80
ADMISSION = "quota.gpu.dra-driver.dev/admission"


def booked(claim):
    """By GPU."""
    found = Counter()
    for result in claim["status"].get("allocation", {}).get("devices", {}).get("results", ()):
        gpu, slots = re.fullmatch(r"(gpu-\d+)(?:-slot-\d+-of-(\d+))?", result["device"]).groups()
        memory = result.get("consumedCapacity", {}).get("memory")
        found[result["pool"], gpu] += round(amount(memory) / (1 << 30)) if memory else WHOLE // int(slots or 1)
    return found


def is_evicted(pod):
    return any(each.get("reason") == "EvictionByEvictionAPI" for each in pod["status"].get("conditions", ()))


def size_of(pod):
    return int(pod["metadata"]["labels"]["size"])


def victims_of(pod):
    return json.loads(pod["metadata"].get("annotations", {}).get(ADMISSION, "{}")).get("victims", [])


def is_healthy(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"] and not is_evicted(pod)


class History:
    def __init__(self, changes, limits, least_healthy, room):
        """`changes` are watch events. `limits` are by namespace, and `least_healthy` by the label `app`.

        `room` gives what each GPU may hold of a size. A pod's label `size` says what it asks for.
        """
        self.faults = []
        self.evictions = []
        self.peak = Counter()
        self._limits = limits
        self._least_healthy = least_healthy
        self._room = room
        self._chosen_for = {}
        """By a victim's UID, the UID of the pod that last chose it, and the GPUs that then had no room for that."""
        self._objects = {"Pod": {}, "ResourceClaim": {}}
        self._gpus_of = defaultdict(set)
        # One etcd has both kinds, so their versions give the order.
        for change in sorted(changes, key=lambda each: int(each["object"]["metadata"]["resourceVersion"])):
            self._apply(change["type"], change["object"])
        self.faults += [f"{victim['metadata']['name']} was evicted for nobody" for victim in self._in_vain()]

    def _apply(self, verb, changed):
        objects = self._objects[changed["kind"]]
        uid = changed["metadata"]["uid"]
        old = objects.pop(uid, None)
        if verb != "DELETED":
            objects[uid] = changed
        if changed["kind"] == "ResourceClaim":
            for consumer in changed["status"].get("reservedFor", ()):
                self._gpus_of[consumer["uid"]] |= booked(changed).keys()
            self.peak |= self.used()
            self.faults += [f"{team} has {it}Gi" for team, it in self.used().items() if it > self._limits[team]]
            self.faults += [f"{gpu} has {it}Gi" for gpu, it in self._by_gpu().items() if it > WHOLE]
        elif victims_of(changed) and not (old and victims_of(old) == victims_of(changed)):
            size = size_of(changed)
            by_gpu = self._by_gpu()
            full = {gpu for gpu, most in self._room(size).items() if by_gpu[gpu] + size > most}
            self._chosen_for |= dict.fromkeys(victims_of(changed), (uid, full))
        elif is_evicted(changed) and not (old and is_evicted(old)):
            self.evictions.append((changed, self._waiting()))
            app = changed["metadata"].get("labels", {}).get("app")
            healthy = sum(
                is_healthy(it) and it["metadata"].get("labels", {}).get("app") == app for it in objects.values()
            )
            self.faults += [f"{app} has {healthy} healthy pods"] * (healthy < self._least_healthy.get(app, 0))

    def used(self):
        used = Counter()
        for claim in self._objects["ResourceClaim"].values():
            used[claim["metadata"]["namespace"]] += booked(claim).total()
        return used

    def _by_gpu(self):
        return sum(map(booked, self._objects["ResourceClaim"].values()), Counter())

    def _waiting(self):
        pods = self._objects["Pod"].values()
        return [it for it in pods if "nodeName" not in it["spec"] and "deletionTimestamp" not in it["metadata"]]

    def _in_vain(self):
        """A beneficiary waited at the time, outranked the victim or was of another team, and then got its GPU.

        The pod that chose the victim may instead get a GPU that was full at its choice, and has had room since.
        """
        for victim, waiting in self.evictions:
            entitled = (
                each
                for each in waiting
                if each["spec"]["priority"] > victim["spec"]["priority"]
                or each["metadata"]["namespace"] != victim["metadata"]["namespace"]
            )
            freed = self._gpus_of[victim["metadata"]["uid"]]
            chooser, full = self._chosen_for.get(victim["metadata"]["uid"], (None, set()))
            uids = (each["metadata"]["uid"] for each in entitled)
            if not any(self._gpus_of[uid] & (freed | full if uid == chooser else freed) for uid in uids):
                yield victim

    def stranded(self):
        """The pods that wait though their team and a GPU have room."""
        by_gpu = self._by_gpu()
        return [
            pod["metadata"]["name"]
            for pod in self._waiting()
            for size, team in [(size_of(pod), pod["metadata"]["namespace"])]
            if self.used()[team] + size <= self._limits[team]
            and any(by_gpu[gpu] + size <= most for gpu, most in self._room(size).items())
        ]

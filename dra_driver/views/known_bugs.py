"""The bugs of kubelet and the scheduler that no slice layout avoids. `planning/gpu/layout.py` avoids the others."""

from typing import Literal, NamedTuple

from dra_driver.model.kube.cluster import Version


class KnownBug(NamedTuple):
    component: Literal["kubelet", "the scheduler"]
    number: int
    """In kubernetes/kubernetes."""
    symptom: str
    """Follows the component's name."""
    fixed_in: tuple[Version, ...]
    """The first release with the fix, in each minor version that got it. Later minor versions have it too."""
    workaround: str = ""
    since: Version = Version(1, 34, 0)

    def affects(self, version: Version) -> bool:
        is_fixed = any(
            fix <= version and (fix.minor == version.minor or fix == max(self.fixed_in)) for fix in self.fixed_in
        )
        return version >= self.since and not is_fixed

    def description(self, version: Version | None) -> str:
        of_version = f" {version}" if version else ""
        return f"{self.component}{of_version} {self.symptom} (kubernetes#{self.number})"

    def remedy(self, version: Version | None) -> str:
        fixes = " or ".join(str(fix) for fix in self.fixed_in if not version or fix > version)
        if not fixes:
            return f"{self.workaround}; no release is known to mend it"
        upgrade = f"upgrade {'kubelet' if self.component == 'kubelet' else 'Kubernetes'} to {fixes}"
        return f"{upgrade}, or {self.workaround}" if self.workaround else upgrade


IDLE_DEADLOCK = KnownBug(
    "kubelet",
    133926,
    "stops calling a plugin that has been idle for 30 minutes",
    (Version(1, 34, 2),),
    "restart kubelet each time",
)
SKIPPED_CLAIM = KnownBug(
    "kubelet",
    135901,
    "skips a pod's claims that follow one that it has already prepared for another pod",
    (Version(1, 34, 4), Version(1, 35, 1)),
    "make the pod with the shared claim last in spec.resourceClaims",
)
EARLY_UNPREPARE = KnownBug(
    "kubelet",
    140212,
    "can unprepare a claim under a running pod, when another pod of that claim is deleted before it has started",
    (Version(1, 37, 0),),
    "give each pod a claim of its own",
)
DOUBLE_BOOKING = KnownBug(
    "the scheduler",
    136269,
    "can book a device twice in a burst of pods, and the second pod then waits",
    (Version(1, 34, 4), Version(1, 35, 1)),
    "delete the pod that waits",
)
LEAKED_COUNTERS = KnownBug(
    "the scheduler",
    140436,
    "can miss free partitions, since a device that a constraint or a taint rejects keeps its counters",
    (Version(1, 36, 3),),
    "narrow the request to one free GPU with a selector on index",
)
ADMIN_ACCESS_COUNTERS = KnownBug(
    "the scheduler",
    140729,
    "charges counters for adminAccess, so such a request waits while a GPU that offers partitions is in use",
    (),
    "ask for adminAccess only to GPUs whose pool does not offer partitions on demand",
)
DISTINCT_DEVICES = KnownBug(
    "the scheduler",
    135022,
    "lets different devices with the same value pass a distinctAttribute constraint",
    (Version(1, 35, 0),),
    "keep the requests apart with selectors on index",
)
DISTINCT_COUNT = KnownBug(
    "the scheduler",
    140600,
    "checks a distinctAttribute constraint against only the last device of a request for several",
    (Version(1, 37, 0),),
    "write one request for each device",
)
LOST_TOLERATION = KnownBug(
    "the scheduler",
    134479,
    "does not record tolerations, so a NoExecute taint also evicts the pods that tolerate it",
    (Version(1, 35, 0),),
    "use the effect NoSchedule",
)
TAINT_RULE_CRASH = KnownBug(
    "the scheduler",
    139651,
    "misses changes to DeviceTaintRules, and crashes if a ResourceSlice changes while one exists",
    (Version(1, 36, 3),),
    "delete every DeviceTaintRule",
    since=Version(1, 36, 0),
)

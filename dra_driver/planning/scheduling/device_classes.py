"""Which DeviceClasses lead to the driver's devices, and the requests of a claim that name one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from dra_driver.model.common import names
from dra_driver.model.common.objects import Object

_OF_THE_CHART = (names.GPU_CLASS, names.SHARE_CLASS, names.MIG_CLASS, names.EXTENDED_CLASS)


@dataclass(frozen=True)
class DeviceClasses:
    driver: str = names.DEFAULT_DRIVER
    ours: Mapping[str, str | None] = field(default_factory=dict)
    """Each one's extended resource, by its name."""
    others: frozenset[str] = frozenset()

    @classmethod
    def of(cls, stored: Iterable[Object], driver: str) -> "DeviceClasses":
        specs = {each["metadata"]["name"]: each["spec"] for each in stored}
        ours = {
            name: it.get("extendedResourceName") for name, it in specs.items() if driver in str(it.get("selectors"))
        }
        return cls(driver, ours, frozenset(specs.keys() - ours.keys()))

    def is_ours(self, name: str) -> bool:
        """One that does not exist yet goes by its name."""
        return self.may_be_ours(name) and name not in self.others

    def may_be_ours(self, name: str) -> bool:
        """Also if it has the name of one of ours, which is all that an admission policy knows of it."""
        return name in (*self.ours, *_OF_THE_CHART) or bool(self.pool_of(name))

    def pool_of(self, name: str) -> str | None:
        return names.pool_of_class(name, self.driver)

    def requests_in(self, spec: Object) -> Iterator[tuple[str, Object]]:
        """The requests and subrequests of a claim's spec that are for our classes."""
        return ((path, request) for path, request in requests_in(spec) if self.is_ours(request["deviceClassName"]))


def requests_in(spec: Object) -> Iterator[tuple[str, Object]]:
    """The path and the content of each request and subrequest of a claim's spec."""
    for index, request in enumerate((spec.get("devices") or {}).get("requests") or ()):
        if request.get("exactly"):
            yield f"devices.requests[{index}].exactly", request["exactly"]
        for number, subrequest in enumerate(request.get("firstAvailable") or ()):
            yield f"devices.requests[{index}].firstAvailable[{number}]", subrequest


def amounts_of(request: Object) -> Object:
    """The capacity that a request or a subrequest asks for."""
    return (request.get("capacity") or {}).get("requests") or {}

"""Device selectors, evaluated as the scheduler does."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import parse_quantity
from dra_driver.model.kube.resource_slice import IDENTIFIERS, Device, Identifiers, VersionAttribute

_DOMAIN = re.compile(r"""(?:attributes|capacity)\[\s*['"]([^'"]+)['"]\s*\]""")
_READS_ALL = re.compile(r"\b(all|exists|exists_one|existsOne|filter|map|size)\b|\+")
_MULTIPLIES = re.compile(r"\b(bind|optMap|optFlatMap|sortBy|range|replace|split|join|format)\b")
_PROFILE_EXTRA = re.compile(r"(?<=[0-9]gb)\+(me\.all|me|gfx)(?=['\"])")  # as in '1g.10gb+me', which is no sum

_Values = tuple[tuple[str, object], ...]


class UnreadableSelectorError(DriverError):
    pass


# Quantities and versions are maps of one list, which CEL can compare for equality by itself.
def _quantity(text: object) -> Object:
    return {"ordered": [parse_quantity(text)]}


def _version(text: str, normalize: bool = False) -> Object:
    numbers = [int(each) for each in re.split(r"[-+]", text.removeprefix("v"))[0].split(".")]
    if len(numbers) != 3 and not normalize:
        raise ValueError(f"{text} is not a semantic version")
    return {"ordered": [*numbers, 0, 0][:3]}


def _attribute(value: object) -> object:
    if isinstance(value, VersionAttribute):
        return _version(value.text)
    return list(value) if isinstance(value, tuple) else value


def _compare(one: Object, other: Object) -> int:
    left = list(one["ordered"])
    right = list(other["ordered"])
    return (left > right) - (left < right)


def _amount(value: Object | int) -> int:
    return value if isinstance(value, int) else int(value["ordered"][0])


@cache
def _environment() -> Any:
    # Only here, so that the controller loads CEL only once it has a selector to evaluate.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    kind = cel.Type

    def function(name: str, result: cel.Type, *forms: list[cel.Type], impl: Callable[..., Any]) -> cel.FunctionDecl:
        is_member = forms[0][0] == kind.MAP
        overloads = [cel.Overload(f"{name}{n}", result, form, is_member, impl) for n, form in enumerate(forms)]
        return cel.FunctionDecl(name, overloads)

    one = [kind.MAP]
    two = [kind.MAP, kind.MAP]
    functions = [
        function("quantity", kind.DYN, [kind.STRING], impl=_quantity),
        function("semver", kind.DYN, [kind.STRING], [kind.STRING, kind.BOOL], impl=_version),
        function("compareTo", kind.INT, two, impl=_compare),
        function("isGreaterThan", kind.BOOL, two, impl=lambda a, b: _compare(a, b) > 0),
        function("isLessThan", kind.BOOL, two, impl=lambda a, b: _compare(a, b) < 0),
        function("asInteger", kind.INT, one, impl=_amount),
        function("asApproximateFloat", kind.DOUBLE, one, impl=lambda a: float(_amount(a))),
        function("add", kind.DYN, two, [kind.MAP, kind.INT], impl=lambda a, b: _quantity(_amount(a) + _amount(b))),
        function("sub", kind.DYN, two, [kind.MAP, kind.INT], impl=lambda a, b: _quantity(_amount(a) - _amount(b))),
        function("major", kind.INT, one, impl=lambda a: a["ordered"][0]),
        function("minor", kind.INT, one, impl=lambda a: a["ordered"][1]),
        function("patch", kind.INT, one, impl=lambda a: a["ordered"][2]),
    ]
    extensions: list[Any] = [ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_optional.ExtOptional()]
    extensions += [ext_strings.ExtStrings(), cel.CelExtension("kubernetes", functions)]
    return cel.NewEnv(variables={"device": kind.DYN}, extensions=extensions)


@lru_cache(maxsize=256)
def why_invalid(expression: str) -> str | None:
    """Only by its syntax and its type, since this evaluator lacks some of Kubernetes' functions."""
    try:
        result = _environment().compile(expression).return_type().name()
    except RuntimeError as error:
        found = re.search(r"Syntax error: (.*)", str(error))
        return f"is not valid CEL: {found[1]}" if found else None
    return None if result in ("BOOL", "DYN") else "must give true or false"


def _reads_all(expression: str) -> bool:
    return bool(_READS_ALL.search(_PROFILE_EXTRA.sub("", expression)))


def is_cheap(expression: str) -> bool:
    """Without loops, and without making long lists or texts, the time that it takes follows its length."""
    return not (_reads_all(expression) or _MULTIPLIES.search(expression))


class Selector:
    """Evaluated once for all devices that are alike in what it mentions."""

    def __init__(self, expression: str) -> None:
        """Raises UnreadableSelectorError."""
        try:
            self._program = _environment().compile(expression)
        except RuntimeError as error:
            reason = str(error).splitlines()[0].rpartition(": ")[2]
            raise UnreadableSelectorError(reason) from None
        self._reads_all = _reads_all(expression)
        self._words = set(re.findall(r"\w+", expression))
        self._domains = _DOMAIN.findall(expression)
        self.reads_identifiers = any(map(self._reads, IDENTIFIERS))

    def mentions(self, name: str) -> bool:
        return name.rpartition("/")[2] in self._words

    def _reads(self, name: str) -> bool:
        return self._reads_all or self.mentions(name)

    def matches(self, driver: str, device: Device, identifiers: Identifiers = ()) -> bool:
        """False also where it fails, as it does on an attribute that the device lacks."""
        return self._matches(driver, device, identifiers if self.reads_identifiers else ())

    @lru_cache(maxsize=8192)  # noqa: B019 - one bound for all selectors
    def _matches(self, driver: str, device: Device, identifiers: Identifiers) -> bool:
        attributes = tuple(each for each in (*device.attributes.items(), *identifiers) if self._reads(each[0]))
        capacity = tuple((name, each.value) for name, each in device.capacity.items() if self._reads(name))
        return self._evaluate(driver, attributes, capacity, is_shared=device.is_shared)

    @lru_cache(maxsize=1024)  # noqa: B019
    def _evaluate(self, driver: str, attributes: _Values, capacity: _Values, *, is_shared: bool) -> bool:
        data = {
            "driver": driver,
            "allowMultipleAllocations": is_shared,
            "attributes": self._by_domain(driver, {name: _attribute(value) for name, value in attributes}),
            "capacity": self._by_domain(driver, {name: _quantity(value) for name, value in capacity}),
        }
        return self._program.eval(data={"device": data}).value() is True

    def _by_domain(self, driver: str, values: Object) -> Object:
        """To the scheduler, a domain that the device lacks is empty."""
        domains: Object = {domain: {} for domain in (driver, *self._domains)}
        for qualified, value in values.items():
            domain, _, name = qualified.rpartition("/")
            domains.setdefault(domain or driver, {})[name] = value
        return domains


compiled = lru_cache(maxsize=256)(Selector)

"""The limits that docs/reference/claim-parameters.md states."""

import json

import pytest

from dra_driver.cli.manifests.files import read_manifests
from dra_driver.model.common.errors import DriverError
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support.manifests import DRIVER, ask, claim, mps, opaque, pool, request, share, share_config

OLD = {"apiVersion": "gpu.resource.nvidia.com/v1alpha1", "kind": "GpuClaimParameters"}


def of_size(size):
    empty = OLD | {"metadata": {"note": ""}}
    return OLD | {"metadata": {"note": "x" * (size - len(json.dumps(empty, separators=(",", ":"))))}}


def of_depth(depth):
    return OLD | {"metadata": {"[[": json.loads("[" * (depth - 2) + '"[{"' + "]" * (depth - 2))}}


def configured(*configs):
    return claim("c", [request()], configs)


def alternatives(count):
    return claim("c", [{"name": "gpu", "firstAvailable": [{"name": f"r{n}", **ask()} for n in range(count)]}])


@pytest.mark.parametrize(
    ("build", "limit", "message"),
    [
        (lambda n: configured(opaque(of_size(n))), 10240, "parameters: is more than 10 KiB of JSON"),
        (lambda n: configured(opaque(of_depth(n))), 32, "parameters: is nested more than 32 levels deep"),
        (lambda n: configured(*[opaque(mps())] * n), 32, "config: must have at most 32 entries"),
        (lambda n: configured(opaque(mps(), *["gpu"] * n)), 32, "config[0].requests: must have at most 32 entries"),
        (lambda n: claim("c", [request(name=f"r{i}") for i in range(n)]), 32, "requests: must have at most 32"),
        (alternatives, 8, "firstAvailable: must have at most 8 entries"),
        (lambda n: claim("c", [request(name="r" * n)]), 63, "name: must have at most 63 characters"),
        (lambda n: configured(opaque(mps(limit="1Gi".zfill(n + 2)))), 30, "at most 30 digits"),
        (lambda n: claim("c", [share(f"0e{n}")]), 99, "and 2 in its exponent"),
        (lambda n: configured(opaque(share_config(memory=n))), 2**63 - 1, "which is less than 8Ei"),
        (lambda n: pool(mig={"layout": {f"1g.{i}gb": 1 for i in range(n)}}), 16, "must have at most 16 entries"),
    ],
)
def test_each_limit_is_exact(build, limit, message):
    assert all(problem.warning for problem in check_manifest(build(limit), DRIVER))
    (problem,) = check_manifest(build(limit + 1), DRIVER)
    assert (problem.warning, message in str(problem)) == (False, True)


def test_a_flood_of_mistakes_gets_a_short_answer():
    problems = check_manifest(configured(*[opaque(mps() | {f"k{n}": 1 for n in range(500)})] * 32), DRIVER)
    assert (len(problems), problems[-1].message) == (21, "only the first 20 errors are listed")


def repeating(line):
    return "a0: &a0 {x: y}\n" + "".join(line.format(n=n, last=f"*a{n - 1}") + "\n" for n in range(1, 60))


UNREADABLE = {
    "aliases": (repeating("a{n}: &a{n} [{last}, {last}]"), "aliases repeat more than 32 MiB"),
    "merges": (repeating("a{n}: &a{n} {{<<: [{last}, {last}]}}"), "aliases repeat more than 32 MiB"),
    "nested aliases": (repeating("a{n}: &a{n} [[{last}]]"), "nested too deeply"),
    "cycle": ("a: &a [*a]", "line 1, column 8: this alias is inside its own anchor"),
    "block": ("- " * 5000, "more than 100 levels"),
    "json": ('{"a":' * 5000, "more than 100 levels"),
    "whole json": ('{"a":' * 101 + "1" + "}" * 101, "more than 100 levels"),
    "large": ("#" * ((64 << 20) + 1), "is larger than 64 MiB"),
    "dense": ("a: [" + "1," * 3_000_000 + "]", "more than 3,000,000 lines, commas and opening brackets"),
    "tag": ("a: !!int one", '"one" is no int'),
    "escape": ('a: "\\UFFFFFFFF"', "not valid YAML"),
    "json comma": ('{"a": 1\n"b": 2}', "line 2, column 4: not valid YAML"),
    "json stream": ('{}{}\n{"a" 1}', "not valid JSON: Expecting ':' delimiter: line 2 column 6"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_files_that_are_refused(tmp_path, name):
    text, message = UNREADABLE[name]
    (tmp_path / "f").write_text(text)
    with pytest.raises(DriverError, match=message):
        read_manifests(tmp_path / "f")


@pytest.mark.parametrize("number", ["9" * 5000, "0x" + "f" * 5000, "1" + ":1" * 5000], ids=["ten", "sixteen", "sixty"])
def test_an_endless_number_stays_text(tmp_path, number):
    (tmp_path / "f").write_text(f'{{"a": {number}}}')
    assert read_manifests(tmp_path / "f") == [{"a": number}]


def test_a_tag_runs_nothing(tmp_path):
    (tmp_path / "f").write_text("a: !!python/name:os.getcwd")
    assert read_manifests(tmp_path / "f") == [{"a": ""}]

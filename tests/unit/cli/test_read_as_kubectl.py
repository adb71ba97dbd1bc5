"""Generated files, read by the real kubectl and by the driver: both refuse a file, or both find the same objects."""

import json
import random
import re
import subprocess
from collections import defaultdict

import pytest

from dra_driver.cli.manifests.files import read_file, read_manifests
from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.binaries import control_plane_binaries

FILES = 1500
SPACED = r"""
    y Y n N yes No ON off oN true False TRUE ~ null Null NULL nULL = << 10Gi a.b/c é 😀 2001-01-01 12:30:45
    0 00 08 09 010 0o17 0O17 0x1F 0X_f 0b11 -0b11 +1 -010 1_000 _1 1_ 1. .5 -.5 .5_0 ._5 1e3 1E+3 1e 1.50
    0.1 1e-7 1e21 1e400 9223372036854775807 9223372036854775808 -9223372036854775809 .inf -.Inf .nan inf
    a:b a: a?b a#b a,b a'b a\'b a\/b - -- --- ... %x @x *x http://h:80/p?q=1
"""
WORDS = [*SPACED.split(), "a b", "a\tb", "a \N{NO-BREAK SPACE}b"]
ESCAPES = [r"\'", r"\\'", r"\\\'", r"\/", r"\\/", r"\"", r"\t", r"\x41", r"\u00e9", r"\ud83d", r"\e", r"\q", "a:,", "#"]
TAGS = ["!!str", "!!int", "!!float", "!!bool", "!!null", "!custom", "!"]
KEYS = [*"abcde", "y", "off", "010", "1.10", "1e3", "'q r'", '"y"', "~"]


class Writer:
    """Mostly valid YAML, so that a file has one odd thing or few."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.anchors = []

    def rarely(self, chance=0.1):
        return self.random.random() < chance

    def gap(self):
        return self.pick(["\t", "  ", " \t"]) if self.rarely() else " "

    def end(self):
        return (
            self.pick(["\t", " ", "\t# note", " # a: b", "\n", "\n# note", "\n  "]) + "\n" if self.rarely(0.2) else "\n"
        )

    def scalar(self):
        if self.rarely(0.05):
            return self.pick([f"{self.pick(TAGS)} {self.pick(WORDS[:30])}", "!!binary aGk="])
        if self.rarely():
            return self.pick(['"{}"', "'{}'"]).format(self.pick(ESCAPES + WORDS))
        return self.pick(WORDS)

    def flow(self, depth):
        if not depth or self.rarely(0.6):
            return self.scalar()
        items = [self.flow(depth - 1) for _ in range(self.random.randrange(3))]
        comma = self.pick([", ", ",", ",\t", ",\n        "])
        if self.rarely(0.5):
            return f"[{comma.join(items)}{',' * self.rarely()}]"
        return "{" + comma.join(f"{self.pick(KEYS[:-1])}:{self.gap()}{item}" for item in items) + "}"

    def block(self, indent, depth):
        """What follows a key's colon."""
        margin = " " * indent
        if self.anchors and self.rarely(0.15):
            return f" *{self.pick(self.anchors)}{self.end()}"
        if self.rarely():
            return f" {self.pick(['|', '>', '|-', '>+'])}\n{margin}one\t# 1\n\n{margin} it\\'s: [a:]\n"
        if not depth or self.rarely(0.4):
            return self.gap() + self.flow(1) + self.end()
        if self.rarely(0.3):
            return "\n" + "".join(f"{margin}- {self.flow(1)}{self.end()}" for _ in range(2))
        entries = []
        for _ in range(self.random.randint(1, 3)):
            if self.anchors and self.rarely(0.3):
                aliases = [f"*{self.pick(self.anchors)}" for _ in range(2)]
                entries.append(f"{margin}<<: {self.pick([aliases[0], '[{}, {}]'.format(*aliases)])}\n")
            else:
                entries.append(f"{margin}{self.pick(KEYS[:5] * 4 + KEYS)}:{self.block(indent + 2, depth - 1)}")
        return "\n" + "".join(entries)

    def yaml(self, name):
        self.anchors = self.anchors if self.rarely() else []
        text = f"apiVersion: example.com/v1\nkind: Thing\nmetadata: {{name:{self.gap()}{name}}}\n"
        for number in range(self.random.randrange(3)):
            anchor = self.pick("pq")
            text += f"base{number}: &{anchor} {{a: {number}, {self.pick('bc')}: x}}\n"
            self.anchors.append(anchor)
        return f"{text}spec:{self.block(2, 2)}"

    def json(self, name):
        value = self.pick(["1.0", "1e3", "1.5", "-0", r'"\ud83d\ude00\/"', '{"a": 1, "a": 2}', "[1,]", "NaN", "y"])
        head = json.dumps({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": name}}, indent="\t")
        return f'{head[:-1]}, "spec": {value}}}\n'

    def file(self, name):
        count = self.pick([1, 1, 1, 2, 3])
        if self.rarely(0.15):
            between = self.pick(["", "", "---\n"])
            parts = [self.json(name) for _ in range(count)]
        else:
            odd = ["--- # c\n", "---\t\n", "---\n---\n", "...\n---\n", "---\n\ufeff", "\ufeff---\n", "--- x\n", "...\n"]
            between = self.pick(odd) if self.rarely(0.4) else "---\n"
            parts = [*self.pick([[], [], [""], ["# note\n"]]), *(self.yaml(name) for _ in range(count))]
        text = between.join(parts)
        text = text.rstrip("\n") if self.rarely() else text
        text = text.replace("\n", "\r\n") if self.rarely(0.2) else text
        return text.encode(self.pick(["utf-8"] * 6 + ["utf-8-sig", "utf-16", "cp1252"]), errors="replace")


def read_by_kubectl(directory):
    """The objects by name, and the names of the files that it refuses."""
    command = [control_plane_binaries() / "kubectl", "annotate", "--local", "-o", "json", "-f", directory, "absent-"]
    result = subprocess.run(command, capture_output=True, text=True, env={"KUBECONFIG": "/dev/null"}, check=False)
    objects = defaultdict(list)
    for text in re.findall(r"^\{$.*?^\}$", result.stdout, re.DOTALL | re.MULTILINE):
        found = json.loads(text, parse_int=lambda it: int(it) if -(1 << 63) <= int(it) < 1 << 63 else float(it))
        found["metadata"].pop("annotations", None)
        objects[found["metadata"]["name"]].append(found)
    return objects, set(re.findall(r"/(f[0-9]+)\.yaml", result.stderr))


def if_objects(values):
    """Applying, or validating, refuses any other value."""
    return (
        values
        if values and all(isinstance(it, dict) and {"apiVersion", "kind"} <= it.keys() for it in values)
        else None
    )


def test_kubectl_and_the_driver_read_each_file_alike(tmp_path):
    names = [f"f{seed}" for seed in range(FILES)]
    for name in names:
        (tmp_path / f"{name}.yaml").write_bytes(Writer(name).file(name))
    objects, refused = read_by_kubectl(tmp_path)
    assert FILES / 10 < len(refused) < FILES / 2
    differences = []
    for name in names:
        path = tmp_path / f"{name}.yaml"
        try:
            found = read_manifests(path)
        except DriverError:
            found = None
        found = if_objects(found)
        wanted = None if name in refused else if_objects(objects[name])
        if json.dumps(found, sort_keys=True) != json.dumps(wanted, sort_keys=True):
            differences.append((path.read_bytes(), found, wanted))
    assert not differences, f"{len(differences)} differ: {sorted(differences, key=lambda it: len(it[0]))[:8]}"


@pytest.mark.parametrize(
    ("saved", "warning"),
    [
        (b"a: 1\n---\nb: 1\nb: 2\n", 'line 4, column 1: "b" is given twice, and kubectl keeps only the last value'),
        (b'{"a": 1, "a": 2}', '"a" is given twice'),
        (b"a: 1\nb: caf\xe9\n", "line 2: kubectl reads what is not UTF-8 as U+FFFD"),
        (b"a: 1\n...\nb: 2\n", "kubectl ignores the rest of this document"),
        (b"a: 1\na: 1\n...\n# the end\n", ""),
        (b"a: &a {b: 1}\nc: {<<: *a, b: 2}\n", ""),
    ],
)
def test_what_kubectl_would_lose_gets_a_warning(tmp_path, saved, warning):
    (tmp_path / "f").write_bytes(saved)
    assert [warning in each for each in read_file(tmp_path / "f").warnings] == [True] * bool(warning)

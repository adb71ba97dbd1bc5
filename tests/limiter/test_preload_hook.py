"""An image's own lists of libraries to preload. Mount namespaces stand in for the host and the container."""

import json
import os
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.planning.prepare.cdi import (
    LIMITER_DIRECTORY,
    LIMITER_LIBRARY,
    PRELOAD_HOOK,
    PRELOAD_LISTS,
    preload_hook,
)
from tests.support.images import build_own_library
from tests.support.limiter import SOURCES, compile_c

LIST, NIX_LIST = PRELOAD_LISTS
OURS = f"{LIMITER_DIRECTORY}/{LIMITER_LIBRARY}\n"
PROGRAM = """#include <stdio.h>
#include <unistd.h>
int cuMemAlloc_v2(void) __attribute__((weak));
int main(void) { return printf("user %u, limiter %d", getuid(), cuMemAlloc_v2 != NULL) < 0; }
"""


class Container:
    """As a runtime has it when it runs createRuntime hooks: with its mounts, and still in the host's root."""

    def __init__(self, rig):
        rig.share(4096)
        self.rig = rig
        self.bundle = rig.directory / "bundle"
        self.image = self.bundle / "rootfs"
        (self.image / "etc").mkdir(parents=True)
        decoy = {"root": {"path": "/"}, "pid": 1, "bundle": "/"}
        self.tenants_text = {"annotations": decoy | {"text": json.dumps(decoy) + "\\"}}
        (self.bundle / "config.json").write_text(json.dumps(self.tenants_text | {"root": {"path": "rootfs"}}))

    def path(self, inside):
        """With the image's links followed within the image."""
        root = DriverRoot(self.image, Path("/"))
        return root.local(root.follow(inside))

    def create(self, mounted=PRELOAD_LISTS):
        self.host = self._hold("unshare", "--map-root-user", "--mount")
        self.process = self._hold(*self._enter(self.host), "unshare", "--mount")
        for path in map(self.path, mounted):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch()
            self.run("mount", "--bind", "-o", "ro", self.rig.files.directory / "ld.so.preload", path)

    def run_hook(self):
        """Its complaints. It never fails, and leaves nothing on the host."""
        hook = preload_hook(str(self.rig.files.directory), "/bin/sh")
        state = json.dumps(self.tenants_text | {"pid": self.process.pid, "bundle": str(self.bundle)})
        command = [*self._enter(self.host), "env", "-i", *hook["env"], hook["path"], *hook["args"][1:]]
        before = self._on_host()
        result = subprocess.run(command, input=state, capture_output=True, text=True, check=True, timeout=60)
        assert self._on_host() == before
        return result.stderr

    def run(self, *command):
        return subprocess.check_output([*self._enter(self.process), *command], text=True, stderr=subprocess.STDOUT)

    def read(self, inside):
        return self.run("cat", self.path(inside))

    def mounts(self):
        return Path(f"/proc/{self.process.pid}/mountinfo").read_text().splitlines()

    def _on_host(self):
        return sorted(os.listdir(self.rig.files.directory)), Path(f"/proc/{self.host.pid}/mountinfo").read_text()

    def _hold(self, *command):
        process = self.rig.spawn([*command, "sh", "-c", "echo && exec cat"], None)
        assert process.stdout.readline() == "\n"
        return process

    def _enter(self, process):
        return ["nsenter", f"--target={process.pid}", "--user", "--mount", "--preserve-credentials"]


@pytest.fixture
def container(rig):
    return Container(rig)


def test_an_images_own_library_interposes_beside_the_limiter(container, rig):
    (source := rig.directory / "program.c").write_text(PROGRAM)
    program = compile_c(container.image / "program", source, "-fPIC")
    system = [word for word in subprocess.check_output(["ldd", program], text=True).split() if word.startswith("/")]
    for origin, inside in [*((it, it) for it in system), (rig.files.directory / LIMITER_LIBRARY, OURS.strip())]:
        container.path(inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(origin, container.path(inside))
    build_own_library(container.path("/libown.so"))
    own = "/libown.so # and no end of line"
    container.path(LIST).write_text(own)
    container.create()
    command = ["env", "-i", shutil.which("unshare"), f"--root={container.image}", "/program"]
    assert container.run(*command) == "user 0, limiter 1"

    assert container.run_hook() == ""
    assert container.run(*command) == "user 4242, limiter 1"
    assert container.path(LIST).read_text() == own
    assert container.run("stat", "--format=%a", container.path(LIST)) == "644\n"
    assert "Read-only" in container.run("sh", "-c", f"! echo >>{shlex.quote(str(container.path(LIST)))}")


def test_each_list_is_kept_once_however_many_shares_run_the_hook(container):
    container.path(LIST).write_bytes(b"/one.so\0/unread.so")
    (container.image / "nix/store").mkdir(parents=True)
    container.path("/nix/store/list").write_text("/two.so\n")
    container.path(NIX_LIST).symlink_to("/nix/store/list")
    container.create()
    before = container.mounts()
    assert [container.run_hook(), container.run_hook()] == ["", ""]
    assert [container.read(each) for each in PRELOAD_LISTS] == [f"/one.so\n{OURS}", f"/two.so\n\n{OURS}"]
    assert len(container.mounts()) == len(before) + 2


@pytest.mark.parametrize("kind", ["none", "absolute link", "relative link", "linked directory", "fifo", "huge"])
def test_an_image_gets_nothing_of_the_hosts_and_cannot_hold_the_hook_up(container, rig, kind):
    (hosts := rig.directory / "ld.so.preload").write_text("of the host")
    path = container.path(LIST)
    if kind.endswith("link"):
        path.symlink_to(hosts if kind == "absolute link" else os.path.relpath(hosts, path.parent))
    elif kind == "linked directory":
        path.parent.rmdir()
        path.parent.symlink_to(hosts.parent)
    elif kind == "fifo":
        os.mkfifo(path)
    elif kind == "huge":
        path.write_text("/one.so")
        os.truncate(path, 1 << 40)
    container.create()
    before = container.mounts()
    assert container.run_hook() == ""
    assert (container.read(LIST), container.mounts()) == (OURS, before)


def test_it_mounts_only_on_the_drivers_own_list(container):
    container.path(LIST).write_text("/one.so")
    container.create(mounted=[])
    before = container.mounts()
    assert container.run_hook() == ""
    assert container.mounts() == before


@pytest.mark.parametrize("fault", ["not executable", "no configuration"])
def test_a_hook_that_cannot_work_stops_no_container_and_leaves_the_limiter(container, rig, fault):
    container.path(LIST).write_text("/one.so")
    container.create()
    if fault == "not executable":
        (rig.files.directory / PRELOAD_HOOK).chmod(0o644)
    else:
        (container.bundle / "config.json").unlink()
    assert PRELOAD_HOOK in container.run_hook()
    assert container.read(LIST) == OURS


def test_no_string_or_nested_object_passes_for_a_member(tmp_path):
    (source := tmp_path / "members.c").write_text(
        '#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include "hook/json.h"\n'
        "int main(void) { for (char line[9999], text[9], *copy; fgets(line, sizeof line, stdin); free(copy)) {"
        'copy = strndup(line, strlen(line) - 1); puts(json_text(json_member(copy, "root"), text, 9) ? text : "-"); } }'
    )
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    program = compile_c(tmp_path / "members", source, SOURCES / "hook/json.c", *flags)
    chance = random.Random(1)

    def text():
        return "".join(chance.choices(["root", "root", "path", *'"\\{}[]:, '], k=chance.randint(1, 3)))

    def members(depth):
        values = [text, text, lambda: [text(), members(depth - 1)], lambda: members(depth - 1)]
        return {text(): chance.choice(values)() for _ in range(3 * depth)}

    def expected(value):
        return value if isinstance(value, str) and len(value) < 9 and not {'"', "\\"} & set(value) else "-"

    objects = [members(2) for _ in range(500)]
    whole = [json.dumps(each, separators=chance.choice([(",", ":"), (" , ", " : ")])) for each in objects]
    cut = [line[: chance.randrange(len(line))] for line in whole]
    found = subprocess.check_output(["setarch", "-R", program], input="\n".join([*whole, *cut, ""]), text=True)
    assert found.splitlines()[:500] == [expected(each.get("root")) for each in objects]
    assert len(set(found.splitlines())) > 10

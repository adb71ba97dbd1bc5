"""A driver root whose libcuda misbehaves on request, in processes with the limiter or in all."""

import re

import psutil

from dra_driver.sandbox.machine import DRIVER_VERSION
from tests.support.limiter import compile_c

_SOURCE = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_planted(const char *run, const char *fault) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%s", PLANS, run, fault);
    return strcmp(fault, "crashes-once") ? !access(path, F_OK) : !unlink(path);
}

__attribute__((constructor)) static void misbehave(void) {
    const char *preload = getenv("LD_PRELOAD"), *run = preload && *preload ? "limited" : "plain";
    int log = open(PLANS "/runs", O_WRONLY | O_APPEND);
    dprintf(log, "%s %d\n", run, getpid());
    close(log);
    if (is_planted(run, "crashes") || is_planted(run, "crashes-once"))
        abort();
    while (is_planted(run, "hangs"))
        usleep(10000);
}
"""


class FaultyCuda:
    """The simulator's library, behind one that notes each process that loads it."""

    def __init__(self, root):
        self._plans = root / "plans"
        self._plans.mkdir()
        (self._plans / "runs").touch()
        library = root / f"usr/lib64/libcuda.so.{DRIVER_VERSION}"
        behind = self._plans / "libreal.so.1"
        behind.write_bytes(library.read_bytes().replace(b"libcuda.so.1\0", b"libreal.so.1\0"))
        source = self._plans / "faulty.c"
        source.write_text(_SOURCE)
        linking = ["-Wl,--no-as-needed,-soname,libcuda.so.1", f"-Wl,-rpath,{self._plans}", behind]
        compile_c(library, "-shared", "-fPIC", f'-DPLANS="{self._plans}"', source, *linking)

    def plant(self, *faults):
        """In place of the earlier ones. Each is "plain-" or "limited-", and "crashes", "crashes-once" or "hangs"."""
        for path in self._plans.glob("*-*"):
            path.unlink()
        for fault in faults:
            (self._plans / fault).touch()

    def runs(self):
        return (self._plans / "runs").read_text().split()[::2]

    def living(self):
        """The ids of the processes that loaded it and have not ended."""
        pids = map(int, re.findall("[0-9]+", (self._plans / "runs").read_text()))
        states = {each.pid: each.info["status"] for each in psutil.process_iter(["status"])}
        return [pid for pid in pids if states.get(pid, psutil.STATUS_ZOMBIE) != psutil.STATUS_ZOMBIE]

"""The real plugin and supervisor, with a trap before each thing that they do outside their own memory.

They are forked from a process that has done the imports, which makes a restart cheap enough for thousands.
"""

import contextvars
import errno
import json
import multiprocessing
import os
import re
import signal
import socket
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cffi
import pydantic
import pynvml
import typer

from dra_driver.cli.main import app
from dra_driver.gpu.limiter import layout
from dra_driver.gpu.mps.supervisor import Supervisor
from dra_driver.gpu.nvml.control import DECLARATIONS
from dra_driver.node.kubelet.dra_service import DraService
from dra_driver.node.prepare.converge import Converger
from dra_driver.system.native import declared

_FORKS = multiprocessing.get_context("forkserver")
_IMPORTED_LATE = ["dra_driver.node.plugin", "dra_driver.system.service", "grpc._server", "grpc._utilities"]
_FORKS.set_forkserver_preload([*_IMPORTED_LATE, __name__])

# By Python's audit event: a verb, and which argument is the path.
_FILE_EVENTS = {
    "os.listdir": ("list", 0),
    "os.scandir": ("list", 0),
    "os.mkdir": ("mkdir", 0),
    "os.chmod": ("chmod", 0),
    "os.rename": ("rename", 1),
    "os.link": ("link", 1),
    "os.symlink": ("link", 1),
    "os.remove": ("remove", 0),
    "os.rmdir": ("remove", 0),
}
_NEED_SPACE = ("write", "mkdir", "link", "sync")
_IDS = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{16}\b")


def _build_models(base):
    for model in base.__subclasses__():
        if model.__module__.startswith("dra_driver"):
            model.model_rebuild()
        _build_models(model)


# Once, and not after each fork.
_COMMAND = typer.main.get_command(app)
_build_models(pydantic.BaseModel)
layout.ffi()
declared(DECLARATIONS)


class Step(NamedTuple):
    verb: str
    subject: str
    repeat: int

    @property
    def only_reads(self):
        """A kill before it leaves what a kill before the next step leaves."""
        return self.verb in ("read", "list", "lock") or (self.verb == "nvml" and "Get" in self.subject)

    @property
    def needs_space(self):
        return self.verb in _NEED_SPACE


class FaultInjector:
    """Takes over the starting of a node's processes."""

    def __init__(self, node):
        self._node = node
        node.launcher = partial(_Forked, node.paths.root)

    @contextmanager
    def trap(self, program, step=None, how=None):
        """For calls to `program` in the block. Gives a list that afterwards has the steps that they reached.

        `step` may be a number, which counts the steps that do more than read. `how` is "kill", "error", or
        "full disk", which also fails each later step that needs space.
        """
        plan = self._node.paths.root / f"{program}.plan"
        trace = self._node.paths.root / f"{program}.trace"
        trace.write_text("")
        plan.write_text(json.dumps([step, how]))
        reached = []
        try:
            yield reached
        finally:
            plan.unlink()
            reached += [Step(*json.loads(line)) for line in trace.read_text().splitlines()]


class _Forked:
    """As much of Popen as a node needs."""

    def __init__(self, root, command, log):
        # Metrics would have each start run another Python, for their certificate.
        arguments = [each for each in command[command.index("dra_driver") + 1 :] if each != "--metrics-port=0"]
        self._process = _FORKS.Process(target=_run, args=[root, arguments, log])
        self._process.start()
        self.pid = self._process.pid
        self.kill = self._process.kill
        self.terminate = self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()


@dataclass
class _Call:
    root: Path
    trace: int
    target: list | int | None
    how: str | None
    counts: Counter = field(default_factory=Counter)
    changes: int = 0
    is_full: bool = False


_call = contextvars.ContextVar("call", default=None)


def _fails(verb, subject):
    if not (call := _call.get()):
        return False
    subject = _IDS.sub("ID", subject)
    step = Step(verb, subject, call.counts[verb, subject])
    call.counts[verb, subject] += 1
    os.write(call.trace, json.dumps(step).encode() + b"\n")
    number = -1 if step.only_reads else call.changes
    call.changes += not step.only_reads
    if call.target not in (list(step), number):
        return call.is_full and step.needs_space
    if call.how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    call.is_full = call.how == "full disk"
    return True


def _pass(verb, subject):
    if _fails(verb, subject):
        number = errno.ENOSPC if verb in _NEED_SPACE else errno.EIO
        raise OSError(number, os.strerror(number), subject)


def _pass_file(verb, file):
    path = Path(os.readlink(f"/proc/self/fd/{file}") if isinstance(file, int) else os.fsdecode(file))
    if path.name == "locks":
        verb = "lock"
    if verb == "mkdir" and path.is_dir():
        return
    if not path.is_absolute():  # in a directory that is being removed
        _pass(verb, str(path))
    elif path.is_relative_to(_call.get().root):
        _pass(verb, str(path.relative_to(_call.get().root)))


def _audit(event, arguments):
    if not _call.get():
        return
    if event == "open" and not isinstance(arguments[0], int):
        _pass_file("write" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read", arguments[0])
    elif event in _FILE_EVENTS:
        verb, position = _FILE_EVENTS[event]
        _pass_file(verb, arguments[position])
    elif event == "subprocess.Popen":
        _pass("run", " ".join([Path(arguments[0]).name, *arguments[1][1:]]))


def _before(owner, name, check):
    original = getattr(owner, name)

    def checked(*arguments, **options):
        if _call.get():
            check(*arguments)
        return original(*arguments, **options)

    setattr(owner, name, checked)


def _nvml(name, function):
    if not callable(function) or name == "nvmlErrorString":
        return function
    return lambda *arguments: pynvml.NVML_ERROR_UNKNOWN if _fails("nvml", name) else function(*arguments)


class _Library:
    def __init__(self, library):
        self._library = library

    def __getattr__(self, name):
        return _nvml(name, getattr(self._library, name))


def _trap_within(owner, name, root, program):
    """The last step is the answer, so that a kill can also come after all the work."""
    original = getattr(owner, name)

    def trapped(*arguments):
        try:
            target, how = json.loads((root / f"{program}.plan").read_text())
        except FileNotFoundError:
            return original(*arguments)
        with (root / f"{program}.trace").open("ab") as trace:
            token = _call.set(_Call(root, trace.fileno(), target, how))
            try:
                answer = original(*arguments)
                _fails("answer", "")
                return answer
            finally:
                _call.reset(token)

    setattr(owner, name, trapped)


def _run(root, arguments, log):
    with open(log, "ab") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    sys.addaudithook(_audit)
    _before(os, "fsync", partial(_pass_file, "sync"))
    for name in ("connect", "sendall", "makefile"):
        _before(socket.socket, name, lambda it, *_, name=name: it.family == socket.AF_UNIX and _pass("socket", name))
    find = pynvml._nvmlGetFunctionPointer
    load = cffi.FFI.dlopen
    pynvml._nvmlGetFunctionPointer = lambda name: _nvml(name, find(name))
    cffi.FFI.dlopen = lambda ffi, path: _Library(load(ffi, path)) if path else load(ffi, path)
    for name in ("_prepare", "_unprepare"):
        _trap_within(DraService, name, root, "plugin")
    _trap_within(Supervisor, "handle", root, "supervisor")
    _trap_within(Converger, "change_shares", root, "suspender")
    _COMMAND(arguments)

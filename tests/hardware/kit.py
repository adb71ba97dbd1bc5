"""What the kit runs once it is unpacked: the self-test, a recording, and the tests of this directory."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

import structlog

from dra_driver.cli.node import driver_roots
from dra_driver.cli.options import PLUGINS
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.selftest.outcome import Outcome
from dra_driver.selftest.runner import RunOptions, run_checks

TOP = Path(__file__).parents[2]
RECORDING = "recording"
TESTS = "tests"
RECORDING_SECONDS = 30
TAIL_CHARACTERS = 1500


class Report:
    """Written after each check, so that a run which is cut short leaves what it has."""

    def __init__(self, directory, log):
        self.path = directory / "report.json"
        self.log = log
        self.outcomes = []
        self.began = time.monotonic()

    def add(self, outcome):
        self.outcomes.append(outcome)
        self.path.write_text(json.dumps({"checks": list(map(asdict, self.outcomes))}, indent=1) + "\n")
        line = f"{time.monotonic() - self.began:4.0f} s  {outcome.status:7}  {outcome.name}"
        print(f"{line}: {outcome.detail}", file=self.log)
        print(line, flush=True)


def run_kit(directory, driver_root, only, seconds):
    directory.mkdir(parents=True, exist_ok=True)
    roots = driver_roots(driver_root, Path("/"), None)
    # The later steps need a GPU that has been found idle and working.
    chosen = only and ["whole-gpu", *(name for name in only if name not in (RECORDING, TESTS))]
    options = RunOptions(roots, PLUGINS / DEFAULT_DRIVER, chosen, seconds=max(seconds - RECORDING_SECONDS, seconds / 2))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (directory / "log.txt").open("w", buffering=1) as log:
        structlog.configure(
            processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer()],
            logger_factory=structlog.WriteLoggerFactory(log),
        )
        report = Report(directory, log)
        end = report.began + seconds
        try:
            with closing(run_checks(options)) as outcomes:
                for outcome in outcomes:
                    report.add(outcome)
        except DriverError as error:
            sys.exit(f"error: {error}")
        passed = [each.name for each in report.outcomes if each.status == "passed"]
        gpu = next((name.partition("/")[0] for name in passed if name.endswith("/whole-gpu")), None)
        for name, step in ((RECORDING, record), (TESTS, run_tests)):
            if only and name not in only:
                continue
            if not gpu or time.monotonic() > end:
                report.add(Outcome(name, "skipped", "the kit's time was over" if gpu else "no GPU is idle and works"))
                continue
            variables = {"PYTHONPATH": str(TOP), "DRIVER_ROOT": str(roots.find().path), "GPU": gpu}
            for outcome in step(directory.absolute(), os.environ | variables, end - time.monotonic(), log):
                report.add(outcome)
    counts = {status: sum(it.status == status for it in report.outcomes) for status in ("passed", "failed", "skipped")}
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + f"; see {report.path}")
    return 1 if counts["failed"] else 0


def run(arguments, environment, seconds, log):
    """The exit status, or None if it had to be interrupted."""
    command = [sys.executable, "-m", *arguments]
    streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
    process = subprocess.Popen(command, cwd=TOP, env=environment, start_new_session=True, **streams)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        for number in (signal.SIGINT, signal.SIGKILL):
            if process.returncode is None:
                os.killpg(process.pid, number)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(8)


def record(directory, environment, seconds, log):
    path = directory / "recording.json"
    status = run(["tests.hardware.recording", path], environment, min(seconds, RECORDING_SECONDS), log)
    if status == 0:
        yield Outcome(RECORDING, "passed", f"NVML's and CUDA's answers are in {path.name}")
    else:
        yield Outcome(RECORDING, "failed", f"it {'ran out of time' if status is None else 'failed'}; see log.txt")


def run_tests(_directory, environment, seconds, log):
    results = TOP / "results.xml"
    options = [
        "--import-mode=importlib",
        "--verbose",
        "-rP",
        "--tb=short",
        f"--junit-xml={results}",
        f"--rootdir={TOP}",
    ]
    environment = environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    status = run(["pytest", *options, "tests/hardware"], environment, seconds, log)
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        name = f"{TESTS}/{case.get('name')}"
        if troubles := [*case.iter("failure"), *case.iter("error")]:
            yield Outcome(name, "failed", (troubles[0].text or "")[-TAIL_CHARACTERS:])
        elif skips := list(case.iter("skipped")):
            yield Outcome(name, "skipped", skips[0].get("message"))
        elif case.get("name"):
            yield Outcome(name, "passed", f"in {float(case.get('time')):.1f} s")
    if status is None:
        yield Outcome(TESTS, "skipped", "the kit's time was over before the last of them")
    elif status not in (0, 1) or not results.exists():
        yield Outcome(TESTS, "failed", f"pytest exited with {status}; see log.txt")

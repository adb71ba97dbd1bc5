"""The simulator answers as the real GPUs did whose recordings are in tests/hardware/recordings."""

import json

import pytest

from tests.hardware.recording import record
from tests.hardware.replay import replay
from tests.support import REPOSITORY

RECORDINGS = sorted((REPOSITORY / "tests/hardware/recordings").glob("*.json"))
NONE_YET = pytest.param(None, marks=pytest.mark.skip(reason="no real GPU has been recorded; make gpu-kit does that"))


@pytest.mark.parametrize("path", RECORDINGS or [NONE_YET], ids=lambda path: path and path.stem)
def test_the_simulator_answers_as_the_real_gpu_did(path, workspace):
    assert replay(json.loads(path.read_text()), workspace) == {}


def test_a_replay_finds_each_answer_that_differs(h100, workspace):
    h100.machine.set_context_size(0, 900)
    recording = record(h100.root, "gpu-0")
    assert h100.machine.report()[0]["uuid"] not in json.dumps(recording)
    assert {answer for name, answer in recording["cuda"].items() if name.startswith("all of")} == {"done"}
    recording["cuda"]["free twice"] = 0
    del recording["nvml"]["profile 1g.20gb"]
    found = replay(recording, workspace / "other")
    assert found["mib: context by NVML"][0] == 900
    assert {name for name in found if not name.startswith("mib: context")} == {
        "cuda: free twice",
        "nvml: profile 1g.20gb",
    }

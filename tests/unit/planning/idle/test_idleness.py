"""Use that cannot be told never counts as idle."""

from types import SimpleNamespace

import pytest

from dra_driver.model.api.usage import GpuActivity, Process, Sample
from dra_driver.model.state.tenant import ProcessReport, ProcessState, ShareReport
from dra_driver.planning.idle.idleness import last_use

NOW = 1000
LISTED = Sample(processes=(Process("own", None, 1, None),))
OWN_AND_OTHERS = GpuActivity(NOW, 10, {"own": 100, "other": 900, None: 500})


def tenant(*, is_share=True, daemon=None, instance=None):
    use = SimpleNamespace(is_share=is_share, daemon=daemon, ref=SimpleNamespace(slot=instance))
    return SimpleNamespace(use=use, pods={"pod": "own"}, instance_id=instance)


def report(state=ProcessState.RUNNING, called_at=50, **fields):
    return ShareReport((ProcessReport(1, state, **fields),), called_at * 10**9)


@pytest.mark.parametrize(
    ("who", "sample", "activity", "said", "expected"),
    [
        (tenant(), LISTED, OWN_AND_OTHERS, report(), 100),
        (tenant(), LISTED, OWN_AND_OTHERS, report(called_at=200), 200),
        (tenant(), LISTED, OWN_AND_OTHERS, report(ProcessState.SILENT), 500),
        (tenant(), LISTED, OWN_AND_OTHERS, None, 500),
        (tenant(daemon="mps"), LISTED, OWN_AND_OTHERS, report(), 900),
        (tenant(is_share=False), LISTED, OWN_AND_OTHERS, None, 900),
        (tenant(), Sample(processes=()), OWN_AND_OTHERS, ShareReport(called_at=50 * 10**9), 100),  # short Vulkan jobs
        (tenant(), Sample(processes=()), OWN_AND_OTHERS, ShareReport(), 500),  # or those of an older limiter
        (tenant(instance=3), Sample(processes=()), GpuActivity(NOW, NOW, listed_at={3: 80, 4: 90}), None, 80),
        (tenant(), LISTED, GpuActivity(NOW, NOW), report(), None),
        (tenant(), LISTED, GpuActivity(NOW, 990), report(), 990),
        (tenant(), Sample(processes=()), GpuActivity(NOW, NOW), report(ProcessState.SUSPENDED), 50),
        (tenant(), Sample(), GpuActivity(NOW, NOW), report(ProcessState.SUSPENDED), None),
        (tenant(), Sample(processes=()), OWN_AND_OTHERS, report(ProcessState.SUSPENDED, waiting_since=1), NOW),
        (tenant(instance=3), LISTED, GpuActivity(NOW, NOW, by_instance={3: 70}), None, 70),
        (tenant(instance=3), Sample(processes=(Process("own", 3, 1, None),)), GpuActivity(NOW, NOW), None, None),
        (tenant(instance=3), Sample(processes=(Process("other", 4, 1, None),)), GpuActivity(NOW, NOW), None, 0),
        (tenant(instance=3), Sample(), GpuActivity(NOW, NOW), None, None),
    ],
)
def test_the_last_use(who, sample, activity, said, expected):
    assert last_use(who, sample, activity, said) == expected

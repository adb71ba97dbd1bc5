import json

import pytest

from tests.support import REPOSITORY, dra_driver
from tests.support.gpus import devices
from tests.support.manifests import pool


def listed(*arguments):
    result = dra_driver("slices", "--kubernetes=1.36.3", "-o", "json", *arguments)
    printed = json.loads(result.stdout)
    assert printed["kind"] == "List"
    return devices(printed["items"]), result.stderr


@pytest.mark.parametrize(("gates", "count"), [("all", 7 + 25), ("none", 6 + 4 + 4)])
def test_prints_what_would_be_published(gates, count):
    offered, _ = listed("--node=h100:8", f"--gates={gates}", "--pool", REPOSITORY / "examples/gpu-pool.yaml")
    assert len(offered) == count


def test_says_when_a_pool_needs_labels(tmp_path):
    (tmp_path / "pool").write_text(json.dumps(pool(["MIG"], nodeSelector={"matchLabels": {"team": "ml"}})))
    offered, notes = listed("--node=h100", "--pool", tmp_path / "pool")
    assert list(offered) == ["gpu-0"]
    assert "--label" in notes
    assert len(listed("--node=h100", "--pool", tmp_path / "pool", "--label=team=ml")[0]) == 25


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--node=h10:1", 'did you mean "h100"?'),
        ("--node=l4+mig:1", "does not support MIG"),
        ("--node=h100:0", "MODEL[+mig][+nvlink|+nvswitch]:COUNT"),
        ("--node=h100:17", "at most 16"),
        ("--kubernetes=1.33.0", "needs 1.34 or later"),
        ("--kubernetes=latest", "write it like 1.36.3"),
        ("--gates=some", 'unknown gate "some"'),
        ("--pool=missing.yaml", "missing.yaml: cannot be read"),
    ],
)
def test_bad_arguments_name_their_cause(argument, message):
    result = dra_driver("slices", "--node=l4", "--kubernetes=1.36.3", argument, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr

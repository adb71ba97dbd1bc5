"""The kubectl-gpu package, alone in an environment with no compiler, against a sandbox."""

import ast
import json
import subprocess

import pytest

from dra_driver.sandbox.binaries import control_plane_binaries
from tests.release.building import KUBECTL_WHEEL, VERSION
from tests.support import REPOSITORY, eventually
from tests.support.cluster import Sandbox
from tests.support.views import members


@pytest.fixture(scope="module")
def programs(dist, install):
    return install(dist / KUBECTL_WHEEL)


@pytest.fixture(scope="module")
def packages(programs):
    (found,) = programs.parent.glob("lib/*/site-packages")
    return found


@pytest.fixture(scope="module")
def kubectl(programs, tmp_path_factory):
    """The real one, which finds its plugins in that environment only."""
    with Sandbox(tmp_path_factory.mktemp("cluster"), ["h100:1"]) as cluster:
        cluster.kubectl("apply", "-f", REPOSITORY / "examples/whole-gpu.yaml")
        cluster.running(1)
        cluster.kubectl("apply", "-f", REPOSITORY / "examples/waiting")
        cluster.unschedulable("too-large")
        # The sandbox's own kubectl is a script, which would put the checkout's plugin on PATH.
        program = control_plane_binaries() / "kubectl"
        environment = {"PATH": programs, "KUBECONFIG": cluster.paths.kubeconfig, "HOME": programs.parent}

        def run(*words):
            options = {"cwd": programs.parent, "env": environment, "capture_output": True, "text": True}
            result = subprocess.run([program, *words], check=False, **options)
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        yield run


def test_it_has_nothing_that_only_a_node_needs(programs, packages):
    assert {path.suffix for path in (packages / "dra_driver").rglob("*.*")} <= {".py", ".pyi", ".pyc", ".typed"}
    unwanted = ["dra_driver/gpu", "dra_driver/node", "dra_driver/sandbox", "cffi", "cryptography", "grpc", "pynvml.py"]
    assert [name for name in unwanted if (packages / name).exists()] == []
    assert not (programs / "dra-driver").exists()


def test_every_import_works_also_those_inside_functions(programs, packages):
    trees = [ast.parse(path.read_text()) for path in (packages / "dra_driver").rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    lines = {ast.unparse(node) for node in nodes if getattr(node, "module", None) != "__future__"}
    assert any("cel_expr_python" in line for line in lines)
    subprocess.run([programs / "python", "-I", "-"], input="\n".join(sorted(lines)), text=True, check=True)


def test_the_views_show_the_cluster(kubectl):
    assert kubectl("gpu", "--version").strip() == VERSION
    eventually(lambda: "default/whole-gpu" in kubectl("gpu", "top", "node", "-d"))
    assert "asks for a share of 64Gi" in kubectl("gpu", "why", "too-large")
    eventually(lambda: "whole-gpu" in kubectl("gpu", "cost"))
    assert json.loads(kubectl("gpu", "doctor", "-o", "json"))["findings"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("doc", ["doctor"]),
        ("top node ", ["node-0"]),
        ("why too", ["too-large"]),
        ("why too-large ", []),
        ("-n kube-system why ", []),
        ("top node --output=y", ["yaml"]),
        ("cordon node-0 ", ["node-0/gpu-0"]),
    ],
)
def test_kubectl_completes(kubectl, words, expected):
    *offered, directive = kubectl("__complete", "gpu", *words.split(" ")).splitlines()
    assert ([line.partition("\t")[0] for line in offered], directive) == (expected, ":4")


def test_a_bundle_names_the_version(kubectl, tmp_path):
    kubectl("gpu", "bundle", tmp_path / "bundle.tar.gz")
    assert json.loads(members(tmp_path / "bundle.tar.gz")["versions.json"])["kubectl-gpu"] == VERSION

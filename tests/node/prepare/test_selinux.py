"""With no SELinux in the kernel a label is only stored, so this shows which files get one, and not what it allows."""

import os
from pathlib import Path

import pytest

from tests.support.manifests import mps
from tests.support.node import booked

LABEL = "security.selinux"
KUBELETS, CONTAINERS = (f"system_u:object_r:{kind}:s0".encode() for kind in ("container_var_lib_t", "container_file_t"))


def test_the_directories_from_which_a_container_gets_files_are_labelled_for_containers(make_node):
    node = make_node("l4:1", start=False)
    node.start_supervisor()
    node.start()
    claim = node.allocate(booked("gpu-0", memory="1Gi"), config=[mps()])
    client = Path(node.prepare(claim)["mounts"]["/tmp/nvidia-mps"]["hostPath"])
    directories = [client, client.with_name("pipe"), node.paths.state / "limiter"]
    try:
        for directory in (*directories, node.paths.state):
            os.setxattr(directory, LABEL, KUBELETS)
    except OSError:
        pytest.skip("needs to set labels")
    node.restart()
    node.prepare(claim)
    assert {os.getxattr(directory, LABEL).rstrip(b"\0") for directory in directories} == {CONTAINERS}
    assert os.getxattr(node.paths.state, LABEL).rstrip(b"\0") == KUBELETS

"""A trace, as spreadsheets save it."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.cli.simulate import _read
from dra_driver.model.common.errors import DriverError
from dra_driver.planning.scheduling.scoring.resources import PodRequests
from dra_driver.views.simulation.trace import read_pods

HEADER = ["name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"]
CLEAN = ",".join(HEADER) + "\n"
PODS = st.lists(st.tuples(st.integers(0, 96000), st.integers(0, 10**6), st.integers(1, 8), st.integers(1, 1000)))


@given(PODS.filter(bool), st.data())
def test_a_saved_trace_reads_as_the_clean_one(tmp_path_factory, pods, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    spell = pick(str, str.upper, lambda name: f" {name.replace('_', ' ').title()} ")
    number = pick("{}", " {} ", "{}.0", "{},00", "{:.6E}")
    text = io.StringIO()
    quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    writer = csv.writer(text, delimiter=pick(",", ";", "\t"), lineterminator=pick("\n", "\r\n"), quoting=quoting)
    writer.writerows([*pick([], [["Pods; by day, café"], []]), map(spell, HEADER)])
    for pod in pods:
        writer.writerows([["a;b,é", *map(number.format, pod)], *pick([], [[]], [[""] * 5])])
    writer.writerows(pick([], [["Total", *map(sum, zip(*pods, strict=True))]]))
    path = tmp_path_factory.getbasetemp() / "pods.csv"
    path.write_bytes(text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    assert _read(path, read_pods) == [PodRequests(*pod) for pod in pods]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\n", "is empty"),
        ("cpu;memory_mib;num_gpu;gpu_milli\n", 'lacks the columns cpu_milli; line 1 has "cpu", "memory_mib"'),
        (CLEAN.replace("name", "NUM_GPU"), "has the column num_gpu twice"),
        (CLEAN + '\np,"1,000",1,1,1\n', 'line 3: cpu_milli is "1,000"; write a whole number'),
        (CLEAN + "p,1.000,1,1,1\n", "with no separator in it"),
        (CLEAN + "p,1,000,1,1,1\n", "line 2 has more cells than the header"),
        (CLEAN + "p,1.23E+04,1,1,1\n", "may be rounded"),
        (CLEAN + "p,1.25E+01,1,1,1\n", "write a whole number"),
        (CLEAN + "p,1,1,1\n", 'line 2: gpu_milli is ""'),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(text, cause):
    with pytest.raises(DriverError, match=re.escape(cause)):
        read_pods(text)

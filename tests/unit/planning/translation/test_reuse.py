"""What an init container and the app containers book between them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.common.quantity import MIB, parse_quantity
from tests.support.dialects import H100, L4, container, hami, pod
from tests.support.translation import Admitted

WHOLE = hami(gpu=1, priority=1)


def admitted(inits, apps, **cluster):
    first = [container(f"init-{number}", limits) for number, limits in enumerate(inits)]
    others = [container(f"app-{number}", limits) for number, limits in enumerate(apps)]
    return Admitted(pod(initContainers=first, containers=others), **cluster)


def devices_of(found, name):
    """The request behind each device that the container gets."""
    spec = found.pod["spec"]
    claims = dict(zip((each["name"] for each in spec["resourceClaims"]), found.claims, strict=True))
    (own,) = (each for each in spec["initContainers"] + spec["containers"] if each["name"] == name)
    uses = own["resources"]["claims"]
    requests = [
        it for use in uses for it in claims[use["name"]]["requests"] if use.get("request") in (None, it["name"])
    ]
    return [each["exactly"] for each in requests for _ in range(each["exactly"].get("count", 1))]


@pytest.mark.parametrize(
    ("init", "apps", "charge"),
    [
        (hami(gpumem=16000), [hami(gpumem=10000)], "16000Mi"),
        (hami(gpumem=9000), [hami(gpumem=1000), hami(gpumem=8000)], "10000Mi"),
        (WHOLE, [hami(gpumem=1000)], "81559Mi"),
        (hami(gpumem=1000, gpucores=30), [WHOLE], "81559Mi"),
        (hami(gpu=1), [WHOLE | hami(gpu=2)], "163118Mi"),
        (hami(gpu=2), [WHOLE, WHOLE], "163118Mi"),
        (hami(gpumem_percentage=50), [hami(gpumem=1000)], "40779Mi"),
        ({"nvidia.com/mig-3g.40gb": "1"}, [{"nvidia.com/mig-1g.10gb": "1"}], "40Gi"),
        # One claim would book more than these two.
        (hami(gpu=4, gpumem=1000), [hami(gpumem=40000)], "44000Mi"),
    ],
)
def test_they_book_the_larger_of_their_requests(init, apps, charge):
    assert admitted([init], apps).charge == charge


def test_two_claims_stay_where_the_larger_depends_on_the_gpu():
    assert len(admitted([hami(gpumem_percentage=50)], [hami(gpumem=20000)], gpus=[H100, L4]).claims) == 2


def test_an_app_with_no_cap_on_its_compute_gets_none_from_its_init_container():
    found = admitted([hami(gpumem=1, gpucores=30)], [hami(gpumem=1)])
    assert (found.amounts[0]["compute"], found.parameters[0]["limits"]) == ("30", {"compute": 100})


REQUESTS = st.tuples(st.integers(1, 3), st.sampled_from([0, 1000, 8000, 40000]), st.sampled_from([0, 20, 60]))


@given(st.lists(REQUESTS, min_size=1, max_size=3), st.lists(REQUESTS, min_size=1, max_size=3))
def test_each_gets_its_own_number_of_gpus_and_at_least_its_amounts_for_no_more_than_the_sum(inits, apps):
    limits = [[hami(gpu=count, gpumem=mib, gpucores=cores) for count, mib, cores in each] for each in (inits, apps)]
    found = admitted(*limits)
    for kind, requests in (("init", inits), ("app", apps)):
        for number, (count, mib, cores) in enumerate(requests):
            devices = devices_of(found, f"{kind}-{number}")
            assert len(devices) == count
            for amounts in (each["capacity"]["requests"] for each in devices if "capacity" in each):
                assert parse_quantity(amounts.get("memory", "81559Mi")) >= (mib or 81559) * MIB
                assert int(amounts.get("compute", 0)) >= cores
    claims_of_apps = [name for app, names in found.uses.items() if app.startswith("app") for name in set(names)]
    assert len(claims_of_apps) == len(set(claims_of_apps))
    assert parse_quantity(found.charge) <= sum(count * (mib or 81559) for count, mib, _ in inits + apps) * MIB

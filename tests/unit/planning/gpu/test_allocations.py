"""Prepare, GPUDevice status and slice order agree on what is free."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.planning.gpu.allocations import free_for_shares
from dra_driver.planning.prepare.conflicts import OccupiedError
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from tests.support.admission import admitted, idle_view, result, share
from tests.support.manifests import DRIVER


def status_of(view):
    modes = OfferedModes(view.policy, ("Whole", "Share"), slots=view.policy.spec.share.slots or 0)
    return device_status(view, (), modes, NodeFacts("node", DRIVER), {}, None)


def takes(view, chosen):
    try:
        admitted(view, "next", [chosen])
    except OccupiedError:
        return False
    return True


def with_slots(slots, taken, **spec):
    view = idle_view("h100", ["Share"], share={"slots": slots, **spec})
    for number in range(taken):
        view = admitted(view, f"c{number}", [result(f"gpu-0-slot-{number}-of-{slots}")])
    return view


def test_one_claim_that_books_all_shares_fills_the_gpu():
    view = admitted(idle_view("h100", share={"maxTenants": 4}), "a", [share(memory="1Gi", shares=4)])
    assert not takes(view, share(memory="1Mi"))
    assert free_for_shares(status_of(view)) == 0


def test_an_oversold_gpu_whose_slots_are_all_taken_is_full():
    view = with_slots(2, 2, oversubscription={"memory": 400, "compute": 500})
    assert not any(takes(view, result(f"gpu-0-slot-{number}-of-2")) for number in range(2))
    assert free_for_shares(status_of(view)) == 0


def test_slots_do_not_count_against_the_default_of_max_tenants():
    view = with_slots(64, 48)
    assert takes(view, result("gpu-0-slot-48-of-64"))
    assert free_for_shares(status_of(view)) == pytest.approx(0.25, abs=0.01)


def test_an_idle_gpu_whose_mig_mode_can_be_switched_off_is_free():
    view = idle_view("h100+mig", ["Share", "MIG"])
    assert takes(view, share(memory="1Gi"))
    assert free_for_shares(status_of(view)) == 1


def test_a_released_claim_is_no_tenant_but_blocks_prepare_until_it_is_undone():
    view = admitted(idle_view("h100"), "a", [result()])
    view = replace(view, record=view.record.release("a"))
    assert status_of(view).tenants == ()
    assert not takes(view, share(memory="1Mi"))


SHARES = st.builds(
    share, memory=st.integers(1, 40).map("{}Gi".format), compute=st.integers(0, 60), shares=st.integers(1, 3)
)


@given(st.lists(SHARES | st.just(result()), max_size=8), st.sampled_from([100, 200]))
def test_prepare_takes_exactly_what_the_status_shows_as_available(claims, oversold):
    spec = {"maxTenants": 6, "oversubscription": {"compute": 100, "memory": oversold}}
    view = idle_view("h100", ["Share"], share=spec)
    for number, chosen in enumerate(claims):
        with suppress(OccupiedError):
            view = admitted(view, f"c{number}", [chosen])
    status = status_of(view)
    memory = status.available.memory_mib
    compute = int(status.available.compute_percent)
    assert takes(view, share(memory="1Mi", compute=1)) == (free_for_shares(status) > 0)
    if free_for_shares(status) and memory < status.usable_mib:
        assert takes(view, share(memory=f"{memory}Mi", compute=compute))
        assert not takes(view, share(memory=f"{memory + 1}Mi"))
        assert not takes(view, share(memory="1Mi", compute=compute + 1))

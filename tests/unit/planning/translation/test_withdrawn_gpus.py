"""A pod that is created while GPUs are out of service is sized as at any other time."""

from dataclasses import replace

import pytest

from dra_driver.model.api.device import DETACHED, STANDING_BY, UNHEALTHY
from dra_driver.model.kube.cluster import OPTIONAL_GATES, Features, Version
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.slices.offers import MigSwitchStatus, Offer, offer_for
from dra_driver.planning.slices.withholding import offered_modes
from dra_driver.planning.status.device_objects import NodeFacts, device_status, out_of_service
from dra_driver.planning.translation.fleet import fleet_of, kind_of
from tests.support.admission import idle_view
from tests.support.manifests import DRIVER

GPUS = {
    "shares": lambda: idle_view("l4"),
    "slots": lambda: idle_view("h100", ["Share"], share={"slots": 8, "oversubscription": {"memory": 150}}),
    "partitions": lambda: idle_view("h100+mig", ["MIG"], mig={"layout": {"3g.40gb": 2}}),
}


def status_of(view, gates=OPTIONAL_GATES, cordon=None):
    features = Features(Version(1, 34, 3), frozenset(gates))
    offer = Offer(view.gpu) if cordon else offer_for(view, layout_for(features).abilities)
    modes = offered_modes(view, offer, features, MigSwitchStatus.WORKS, (), cordon, cordon)
    return device_status(view, (), modes, NodeFacts("node", DRIVER), {}, None)


@pytest.mark.parametrize("gates", [(), OPTIONAL_GATES], ids=["no gates", "all gates"])
@pytest.mark.parametrize("name", GPUS)
def test_a_gpu_keeps_its_kind_while_it_is_out_of_service(name, gates):
    serving = status_of(GPUS[name](), gates)
    cordoned = status_of(GPUS[name](), gates, "it is cordoned")
    away = [cordoned, out_of_service(cordoned, DETACHED, "let go"), out_of_service(serving, UNHEALTHY, "lost")]
    assert (bool(serving.offers), {each.offers for each in away}) == (True, {()})
    assert set(map(kind_of, away)) == {replace(kind_of(serving), is_withdrawn=True)}


def test_a_gpu_that_another_driver_has_is_not_counted_on():
    assert kind_of(out_of_service(status_of(idle_view("l4")), STANDING_BY, "it stands by")).offers == ()


def test_gpus_in_service_come_before_more_that_are_not():
    gpus = [status_of(idle_view("h100"), cordon="it is cordoned")] * 3 + [status_of(idle_view("l4"))]
    assert fleet_of(map(kind_of, gpus), (), (), has_capacity=True).seen[0].model == "NVIDIA L4"

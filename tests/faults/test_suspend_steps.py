"""A kill of the plugin or of a tenant at each step of suspending and resuming. The GPU holds one of two tenants."""

from contextlib import contextmanager
from itertools import count

import pytest

from tests.support import eventually
from tests.support.fault_injector import FaultInjector
from tests.support.tenants import OVERSOLD, Tenant, may_suspend, with_tenants

SIZE = 14 << 10
SLOW_MS = 800
# The call that is made slow, and whose state shows that it is under way.
STEPS = {
    "waiting": ("Lock", lambda pair: pair.waking.report.waiting_since),
    "locking": ("Lock", lambda pair: pair.leaving.state == "SUSPENDING"),
    "checkpointing": ("Checkpoint", lambda pair: pair.leaving.state == "SUSPENDING"),
    "suspended": (None, lambda pair: pair.leaving.state == "SUSPENDED"),
    "restoring": ("Restore", lambda pair: pair.waking.state == "RESUMING"),
    "unlocking": ("Unlock", lambda pair: pair.waking.state == "RESUMING" and pair.node.machine.memory_used(0)),
}


class Pair:
    """One that is `leaving` has the GPU, and one that is `waking` is suspended."""

    def __init__(self, node):
        self.node = node
        self.waking = Tenant(node, "first", 16)
        self.leaving = Tenant(node, "second", 16)
        may_suspend(self.waking, self.leaving)
        for tenant in (self.waking, self.leaving):
            assert tenant.client.write(SIZE) is None

    @contextmanager
    def slow(self, call):
        self.node.machine.inject(f"cuCheckpointProcess{call}", delay_ms=SLOW_MS)
        yield
        with self.node.machine.locked() as machine:
            machine.faults[0].times = 0

    def wake(self):
        assert (self.waking.state, self.leaving.state) == ("SUSPENDED", "RUNNING")
        self.waking.client.send("is_intact")

    def finish(self):
        """The two have changed places, and the books are right."""
        assert self.waking.client.receive() is True
        self.waking, self.leaving = self.leaving, self.waking
        self.check()

    def check(self):
        self.leaving.reaches("RUNNING")
        self.waking.reaches("SUSPENDED")
        booked = [self.node.rig.used_mib(each.files) for each in (self.waking, self.leaving)]
        assert (booked, self.node.machine.memory_used(0) >> 20) == ([SIZE + 320] * 2, SIZE + 256)

    def end(self):
        assert self.waking.client.is_intact()
        for tenant in (self.waking, self.leaving):
            tenant.client.kill()
            self.node.unprepare(tenant.claim)
        eventually(lambda: not self.node.leftovers())
        assert "Traceback" not in self.node.log


@pytest.fixture
def pair(make_node):
    node = make_node("l4:1", start=False, idle=[{"suspendAfter": "1h"}], turnLength="1s", **OVERSOLD)
    node.injector = FaultInjector(node)
    node.start()
    with with_tenants(node):
        yield (pair := Pair(node))
        pair.end()


def test_the_plugin_at_each_of_its_own_steps(pair):
    node = pair.node
    for number in count():
        with node.injector.trap("suspender", number, "kill") as reached:
            pair.wake()
            eventually(lambda: node.plugin.poll() is not None or pair.waking.state == "RUNNING")
        if node.plugin.poll() is None:
            break
        node.start()
        pair.finish()
    pair.finish()
    assert {step.subject.rpartition("/")[2] for step in reached} >= {"GPU-ID.json", "limits"}
    assert number == sum(not step.only_reads for step in reached)


def test_the_plugin_at_each_step_of_the_tenants(pair):
    for name, (call, is_reached) in STEPS.items():
        with pair.slow(call):
            pair.wake()
            eventually(lambda is_reached=is_reached: is_reached(pair), every=0.005)
            pair.node.kill()
        if name != "waiting":  # from then on, they need no plugin
            pair.waking.reaches("RUNNING")
        pair.node.start()
        pair.finish()


@pytest.mark.parametrize("who", ["leaving", "waking"])
def test_a_tenant_at_each_step(pair, who):
    for call, is_reached in STEPS.values():
        victim = getattr(pair, who)
        with pair.slow(call):
            pair.wake()
            eventually(lambda is_reached=is_reached: is_reached(pair), every=0.005)
            victim.client.kill()
        survivor = pair.waking if who == "leaving" else pair.leaving
        assert (survivor.client.receive() if who == "leaving" else survivor.client.is_intact()) is True
        assert pair.node.rig.used_mib(victim.files) == 0

        victim.start()
        assert victim.client.write(SIZE) is None
        pair.waking, pair.leaving = survivor, victim
        pair.check()

"""Two daemons on one host decide at the same instant."""

from contextlib import ExitStack, closing

import pytest

from n8n_scaler.config.schema import Settings
from n8n_scaler.control import promises, registry
from n8n_scaler.control.server import ControlServer
from n8n_scaler.controller.other_stacks import SEARCH_EVERY, OtherStacks
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.state import PolicyState
from tests.support import policy_cases
from tests.support.policy_cases import BACKLOG, FULL, pool


class Neighbour:
    def __init__(self, project):
        self.server = ControlServer("engine", project)
        self.others = OtherStacks(self.server.folder, project)

    def close(self):
        self.server.close()

    def decide(self, host, now=0.0):
        self.snapshot = self.others.share(Snapshot(now, BACKLOG, host, pool(*FULL)))
        self.decision = decide(self.snapshot, Settings(), PolicyState())[0]
        return self.decision

    def agrees(self):
        return self.others.agree(self.snapshot, self.decision)


@pytest.fixture
def shop():
    with closing(Neighbour("shop")) as daemon:
        yield daemon


@pytest.fixture
def crm():
    with closing(Neighbour("crm")) as daemon:
        yield daemon


ROOM_FOR_ONE = policy_cases.host(cores=16, available=2 * GIB)
TWO_CORES = policy_cases.host(cores=2)


@pytest.mark.parametrize(
    ("machine", "reason"), [(ROOM_FOR_ONE, Reason.MEMORY_LOW), (TWO_CORES, Reason.BOOTING)]
)
def test_only_one_gets_the_last_room_or_the_turn_to_boot(shop, crm, machine, reason):
    assert shop.decide(machine).add == crm.decide(machine).add == (10,)

    assert (shop.agrees(), crm.agrees()) == (True, False)
    assert crm.decide(machine).reason is reason
    assert promises.read(crm.server.folder, 0).memory_bytes == 0


@pytest.mark.parametrize(("ages", "may_boot"), [((5,), True), ((5, 9), False), ((5, 40), True)])
def test_slow_boots_overlap_no_more_than_within_one_stack(shop, crm, ages, may_boot):
    slow = (policy_cases.worker(f"w{age}", WorkerState.STARTING, age_seconds=age) for age in ages)
    shop.others.share(Snapshot(0.0, BACKLOG, TWO_CORES, pool(*FULL, *slow)))
    assert bool(crm.decide(TWO_CORES).add) is may_boot


def test_a_frozen_daemon_keeps_no_turn(shop, crm):
    assert shop.decide(TWO_CORES).add and shop.agrees()
    assert crm.decide(TWO_CORES, now=60).add and crm.agrees()


def test_a_dead_daemon_keeps_no_memory(shop, crm):
    assert shop.decide(ROOM_FOR_ONE).add and shop.agrees()
    assert not crm.decide(ROOM_FOR_ONE).add

    for listener in shop.server._sockets.values():
        listener.close()

    assert crm.decide(ROOM_FOR_ONE, now=SEARCH_EVERY).add


@pytest.fixture
def in_container(host, monkeypatch):
    """Makes a neighbour that has a /run of its own, and the host's place mounted."""
    (place := registry.ROOT_PLACE).mkdir(exist_ok=True)

    def make(project):
        with monkeypatch.context() as inside:
            inside.setattr(registry, "ROOT_PLACE", host / project)
            inside.setattr(registry, "USER_PLACE", host / project)
            inside.setattr(registry, "HOST_PLACE", place)
            (host / project).mkdir()
            return cleanup.enter_context(closing(Neighbour(project)))

    with ExitStack() as cleanup:
        yield make


@pytest.mark.parametrize("first", ["container", "host"])
def test_a_container_and_the_host_share_the_last_room(shop, in_container, first):
    one, other = (in_container("crm"), shop)[:: 1 if first == "container" else -1]
    assert one.decide(ROOM_FOR_ONE).add and other.decide(ROOM_FOR_ONE).add
    assert (one.agrees(), other.agrees()) == (True, False)


def test_a_containers_promise_lasts_only_while_it_is_renewed(in_container):
    shop, crm = in_container("shop"), in_container("crm")
    for now in (0, 500):
        assert shop.decide(ROOM_FOR_ONE, now).add and shop.agrees()
        assert not crm.decide(ROOM_FOR_ONE, now + 29).add
    assert crm.decide(ROOM_FOR_ONE, 500 + 61).add


def test_the_hosts_daemon_takes_over_its_containers_room(shop, in_container):
    before = in_container("shop")
    assert before.decide(ROOM_FOR_ONE).add and before.agrees()
    assert shop.decide(ROOM_FOR_ONE).add


@pytest.mark.parametrize("text", ["", "[]", '{"memory_bytes": "much", "turns_until": 1}'])
def test_a_damaged_promise_is_none(shop, crm, text):
    (shop.server.folder / promises.FILE).write_text(text)
    assert crm.decide(ROOM_FOR_ONE).add and crm.agrees()

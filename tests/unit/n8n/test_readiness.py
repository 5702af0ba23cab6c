from types import SimpleNamespace

import pytest

from n8n_scaler.n8n.queue import Connection
from n8n_scaler.n8n.readiness import READY_LINE, match_connections, says_it_is_ready
from tests.support.workers import START, container


def taker(address, age=0):
    return Connection(age, address, age, takes_jobs=True)


def test_only_its_own_job_taking_connection_is_a_workers():
    worker, own, remote = container(1), taker("10.0.0.1"), taker("192.0.2.7")
    others = [Connection(1, "10.0.0.1", 0, takes_jobs=False), remote]
    assert match_connections([worker], others, True, START + 5) == ({}, [remote])
    assert match_connections([worker], [*others, own], True, START + 5)[0] == {worker.run_id: [own]}


def test_behind_nat_each_connection_makes_one_worker_ready():
    old, new = container(1), container(2, START + 100)
    first, second = taker("192.0.2.7", age=99), taker("192.0.2.7")
    assert match_connections([new, old], [first], False, START + 104) == ({old.run_id: [first]}, [])
    both = {old.run_id: [first], new.run_id: [second]}
    assert match_connections([new, old], [first, second], False, START + 105) == (both, [])


@pytest.mark.parametrize(
    ("log", "age", "ready"), [(READY_LINE, 6, True), ("", 6, False), ("", 120, True)]
)
def test_where_redis_hides_its_clients_the_log_or_age_must_do(log, age, ready):
    runtime = SimpleNamespace(read_log=lambda *_: log)
    assert says_it_is_ready(runtime, container(1), START + age) is ready

"""Room in memory and in Postgres: stories told in seconds."""

import pytest

from n8n_scaler.config.schema import Settings, Workers
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy.admission import why_no_room
from tests.support.policy_cases import (
    BACKLOG,
    FULL,
    IDLE,
    OUT,
    Story,
    cordoned,
    host,
    jobs,
    pool,
    stopped,
    worker,
)


@pytest.mark.parametrize(("available", "added"), [(1535, 0), (1536, 1), (2560, 2)])
def test_only_as_many_are_added_as_memory_holds_beyond_the_reserve(available, added):
    decision = Story().at(0, queue=BACKLOG, workers=FULL, host=host(available=available * MIB))
    assert len(decision.add) == added
    assert decision.reason is (Reason.BACKLOG if added else Reason.MEMORY_LOW)


@pytest.mark.parametrize(
    "other",
    [
        worker("new", WorkerState.STARTING, extra=True, memory_bytes=None),
        worker("new", WorkerState.STARTING, extra=True, memory_bytes=100 * MIB),
        worker("small", extra=True, active_jobs=10, memory_bytes=300 * MIB),
    ],
)
def test_memory_that_a_worker_may_yet_grow_into_is_already_spent(other):
    tight = {"queue": BACKLOG, "host": host(available=2 * GIB)}
    assert Story().at(0, **tight, workers=FULL).action is OUT
    assert Story().at(0, **tight, workers=(*FULL, other)).reason is Reason.MEMORY_LOW


def test_the_first_worker_needs_only_room_to_boot():
    asleep = {"queue": jobs(waiting=50), "workers": (stopped(WorkerState.PARKED),)}
    config = Workers(min=0)
    assert Story(workers=config).at(0, **asleep, host=host(available=600 * MIB)).add == (10,)
    decision = Story(workers=config).at(0, **asleep, host=host(available=200 * MIB))
    assert decision.reason is Reason.MEMORY_LOW


@pytest.mark.parametrize(
    ("free", "booting", "added"),
    [(1, 0, 0), (2, 0, 1), (3, 0, 1), (4, 0, 2), (3, 1, 0), (None, 0, 2)],
)
def test_only_as_many_are_added_as_postgres_has_connections_for(free, booting, added):
    workers = FULL + (worker("new", WorkerState.STARTING, extra=True),) * booting
    decision = Story().at(0, queue=BACKLOG, workers=workers, database_free_connections=free)
    assert len(decision.add) == added
    assert decision.reason is (Reason.BACKLOG if added else Reason.DATABASE_FULL)


def processors(*members):
    return pool(*members, role=Role.WEBHOOK)


@pytest.mark.parametrize("asking", [0, 1], ids=["workers", "processors"])
@pytest.mark.parametrize("booting", [0, 1], ids=["a worker", "a processor"])
@pytest.mark.parametrize(
    ("available", "free", "reason"),
    [(2 * GIB, None, Reason.MEMORY_LOW), (9 * GIB, 3, Reason.DATABASE_FULL)],
)
def test_what_is_promised_to_either_pool_is_spent_for_both(
    asking, booting, available, free, reason
):
    def refusal(workers, webhooks):
        pools = (pool(*workers), processors(*webhooks))
        snapshot = Snapshot(
            0, IDLE, host(available=available), *pools, database_free_connections=free
        )
        return why_no_room(snapshot, pools[asking], Settings())

    members = [[worker()], [worker("webhook")]]
    assert refusal(*members) is None
    members[booting].append(worker("new", WorkerState.STARTING, memory_bytes=None))
    assert refusal(*members).reason is reason


@pytest.mark.parametrize(
    "other", [cordoned(memory_bytes=300 * MIB), stopped(WorkerState.DRAINED, goal=Goal.REPLACE)]
)
def test_memory_stays_promised_to_a_worker_that_may_come_back(other):
    snapshot = Snapshot(0, IDLE, host(available=2 * GIB), pool(worker("first"), other))
    assert why_no_room(snapshot, snapshot.workers, Settings()).reason is Reason.MEMORY_LOW

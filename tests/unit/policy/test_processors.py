"""Webhook processors: stories told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Settings, Webhooks
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy.processors import ProcessorState, decide_processors
from tests.support.policy_cases import (
    IDLE,
    IN,
    OUT,
    host,
    outcome,
    pool,
    worker,
)

SETTINGS = Settings(webhooks=Webhooks(max=2))


def processor(name="webhook", cpu=0, state=WorkerState.READY, **readings):
    return worker(name, state, concurrency=None, cpu_percent=cpu, **readings)


def last_decision(*members, **readings):
    snapshot = Snapshot(0, IDLE, host(), pool(worker()), pool(*members, role=Role.WEBHOOK))
    state = ProcessorState()
    for second in range(60):
        tick = replace(snapshot, now=second, **readings)
        decision, state = decide_processors(tick, SETTINGS, state, cpu_pegged=False)
    return decision


def test_a_busy_processor_gets_another():
    decision = last_decision(processor(cpu=90))
    assert (outcome(decision), decision.add) == ((OUT, Reason.PROCESSORS_BUSY), (None,))


@pytest.mark.parametrize(
    "limit", [{"host": host(available=GIB)}, {"host": None}, {"database_free_connections": 1}]
)
def test_a_processor_needs_room_as_a_worker_does(limit):
    assert last_decision(processor(cpu=90), **limit) is None


def test_a_draining_processor_counts_against_the_maximum():
    leaving = processor("extra", state=WorkerState.STOPPING, extra=True, goal=Goal.REMOVE)
    assert last_decision(processor(cpu=90), leaving) is None


def test_an_idle_extra_is_drained():
    decision = last_decision(processor(), processor("extra", extra=True))
    assert (outcome(decision), decision.target) == ((IN, Reason.SURPLUS), "extra")


def test_a_stale_extra_is_left_to_a_rollout():
    members = (processor(cpu=50), processor("extra", 50, extra=True, stale=True))
    assert last_decision(*members).reason is Reason.STALE_WORKER
    assert last_decision(*members, rollout="replacing main") is None

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.queue import Connection
from n8n_scaler.n8n.queue_recovery import seconds_clear
from n8n_scaler.runtime.container import Status
from tests.support.workers import START, instance

seeded = settings(derandomize=True, max_examples=60, database=None, deadline=None)


def main(minutes=180, status=Status.RUNNING):
    env = {"N8N_EXECUTIONS_QUEUE_RECOVERY_INTERVAL": str(minutes)}
    return instance(env, role=Role.MAIN, status=status)


@seeded
@given(
    minutes=st.sampled_from([180, 30, 10]),
    boot=st.integers(4, 110),
    full_batches=st.lists(st.booleans(), max_size=30),
    seen=st.sampled_from(["since boot", "reconnected", "hidden"]),
    fraction=st.floats(0, 0.99),
)
def test_the_clear_time_never_overlaps_a_recovery(minutes, boot, full_batches, seen, fraction):
    first = run = START + boot + fraction
    for full in full_batches:
        run += 60 * minutes / (2 if full else 1) + 0.03
    for ahead in (-0.5, 0, 0.4, 1, 3, 9, 200, 4000):
        now = run - ahead
        births = {"since boot": [first - 2, first - 0.2], "reconnected": [START + 130]}.get(seen)
        connections = births and [
            Connection(1, "10.0.0.1", int(now - birth), False) for birth in births if birth <= now
        ]
        if now >= START:
            assert seconds_clear(main(minutes), connections, now) <= max(0, ahead)


@pytest.mark.parametrize("connections", [None, [Connection(1, "10.0.0.1", 590, False)]])
def test_the_time_between_recoveries_is_clear(connections):
    assert seconds_clear(main(), connections, START + 600) > 3600


def test_a_stopped_main_recovers_nothing():
    assert seconds_clear(main(status=Status.EXITED), None, START) == math.inf

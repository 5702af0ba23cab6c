"""Many drains, at the moments when a job is likeliest to be lost."""

import re
import time

import pytest

from tests.support.containers import logs_of
from tests.support.invariants import EAGER
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]


def drain_extras(stack, scaler, rounds, at_once):
    for _ in range(rounds):
        scaler.run("scale", str(1 + at_once))
        stack.wait_workers(1 + at_once, timeout=120)
        scaler.run("scale", "1")
        stack.wait_workers(1, timeout=120)
    assert len(re.findall("finished draining", scaler.log)) == rounds * at_once


def test_forty_drains_under_twelve_short_jobs_a_second(stack, scaler):
    stack.start()
    scaler.start(EAGER)
    with stack.steady(12, [("plain", 0.05), ("plain", 0.4), ("plain", 1)], at_most_seconds=1200):
        drain_extras(stack, scaler, rounds=40, at_once=1)
    stack.assert_nothing_lost()


def test_a_stream_of_short_jobs_never_brings_a_drained_worker_back(stack, scaler):
    stack.start()
    scaler.start(EAGER)
    for rate in (13, 11, 9, 7):
        scaler.run("scale", "2")
        stack.wait_workers(2)
        with stack.steady(rate, [("plain", 0.05)]):
            time.sleep(6)
            since = len(scaler.log)
            scaler.run("resume")
            time.sleep(12)
            assert "Adding" not in scaler.log[since:]
    assert "finished draining" in scaler.log
    stack.assert_nothing_lost()


def test_drains_under_a_deep_backlog_keep_its_order(stack, scaler):
    stack.start()
    scaler.start(EAGER)
    scaler.run("scale", "1")
    stack.burst(1500, 0.7, "plain")
    drain_extras(stack, scaler, rounds=5, at_once=1)
    assert stack.queue()["wait"] > 100
    scaler.run("scale", "3")
    stack.assert_nothing_lost(timeout=300)
    starts = [
        row["id"] for row in stack.sql('SELECT id FROM execution_entity ORDER BY "startedAt"')
    ]
    assert max(abs(id_ - min(starts) - place) for place, id_ in enumerate(starts)) < 60


def test_no_hold_meets_the_mains_queue_recovery(stack, scaler):
    env = {"N8N_EXECUTIONS_QUEUE_RECOVERY_INTERVAL": "0.4", "N8N_LOG_LEVEL": "debug"}
    stack.start(main_env=env)
    scaler.start(EAGER)
    began = time.monotonic()
    with stack.steady(6, [("plain", 0.05), ("plain", 1)]):
        while time.monotonic() - began < 50:
            scaler.run("scale", "2")
            stack.wait_workers(2)
            scaler.run("scale", "1")
            stack.wait_workers(1)
    wait_until(lambda: "queue recovery may be about to run" in scaler.log, 1, "a deferred drain")
    assert logs_of(stack.container("main"), 100_000).count("Completed queue recovery check") >= 3
    stack.assert_nothing_lost()

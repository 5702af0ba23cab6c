"""Many drains, at the moments when a job is likeliest to be lost."""

import time

import pytest

from tests.support.containers import logs_of
from tests.support.environment import IS_1X
from tests.support.invariants import EAGER, workers_never_above
from tests.support.waiting import wait_until


def drain_extras(stack, scaler, rounds):
    for _ in range(rounds):
        scaler.run("scale", "2")
        stack.wait_workers(2, timeout=120)
        scaler.run("scale", "1")
        stack.wait_workers(1, timeout=120)
    wait_until(lambda: scaler.log.count("finished draining after") == rounds, what="clean drains")


@pytest.mark.core
def test_drains_under_a_stream_of_every_kind_of_job(stack, scaler):
    stack.start(runner=True)
    scaler.start(EAGER)
    kinds = ("sleep", "code", "respond", "failing", "unawaited", "awaited")
    mix = [job for kind in kinds for job in (("plain", 0.05), ("plain", 0.4), (kind, 0.5))]
    # Beside a boot on two cores, a 1.x main falls behind at 6 a second, and refuses requests.
    with stack.steady(4 if IS_1X else 6, mix):
        drain_extras(stack, scaler, rounds=2)
    stack.assert_nothing_lost()


def test_a_cordoned_worker_is_taken_back_for_a_backlog(stack, scaler):
    stack.start(concurrency=2)
    scaler.start(EAGER + "[workers]\nmax = 2")
    scaler.scale(2)
    workers = stack.wait_workers(2)
    stack.burst(4, 10)
    stack.executions.wait_running(4)
    scaler.scale(1)
    scaler.wait_for_status(
        lambda status: (
            [(each["state"], each["active_jobs"]) for each in status["workers"]]
            == [("ready", 2), ("draining", 2)]
        )
    )

    with workers_never_above(stack, 2):
        stack.burst(8, 2)
        scaler.run("resume", check=True)
        scaler.wait_for_states("ready", "ready")
        wait_until(lambda: stack.executions.statuses()["success"] >= 8, what="the backlog to run")
        assert stack.ready_workers() == workers
    assert f"Taking {workers[1].name} back" in scaler.log
    stack.assert_nothing_lost()


@pytest.mark.long
def test_an_empty_worker_that_never_exits_is_stopped_and_counts_until_then(stack, scaler):
    never_exit = "--import=data:text/javascript,process.exit=()=>{};setInterval(()=>{},1e6)"
    stack.start(concurrency=2, worker_env={"NODE_OPTIONS": never_exit})
    scaler.start(EAGER + "[workers]\nmax = 2")
    scaler.scale(2)
    _, extra = stack.wait_workers(2)
    scaler.scale(1)
    scaler.wait_for_log(f"Signalled {extra.name}")

    with workers_never_above(stack, 2):
        stack.burst(10, 2)
        scaler.run("resume", check=True)
        wait_until(lambda: extra not in stack.workers(stopped=True), 40, "the extra to go")
    stack.assert_nothing_lost()


@pytest.mark.long
def test_a_stream_of_short_jobs_never_brings_a_drained_worker_back(stack, scaler):
    stack.start()
    scaler.start(EAGER)
    for share in (0.6, 0.35):
        scaler.run("scale", "2")
        stack.wait_workers(2)
        # Of what this machine can run, since a real backlog does call for workers.
        began = time.monotonic()
        stack.burst(100, 0.05, "plain")
        stack.executions.wait_done()
        with stack.steady(share * 100 / (time.monotonic() - began), [("plain", 0.05)]):
            time.sleep(6)
            since = len(scaler.log)
            scaler.run("resume")
            time.sleep(12)
            assert "Adding" not in scaler.log[since:]
    assert "finished draining after" in scaler.log
    stack.assert_nothing_lost()


@pytest.mark.long
def test_a_restart_under_a_deep_backlog_keeps_its_order(stack, scaler):
    """No slot is ever free for a cordon, so this is the one case of signalling a busy worker."""
    stack.start()
    # Only a container that the scaler made has its long shutdown timeout.
    scaler.run("restart", check=True)
    with stack.database.every_subworkflow_awaited():
        scaler.start(EAGER)
        scaler.scale(1)
        stack.burst(280, 5, "plain")
        scaler.run("restart", check=True)
        assert stack.queue()["wait"] > 50
        assert "executions to finish." in scaler.log
        scaler.scale(3)
        stack.assert_nothing_lost(timeout=300)
    starts = [
        row["id"] for row in stack.sql('SELECT id FROM execution_entity ORDER BY "startedAt"')
    ]
    assert max(abs(id_ - min(starts) - place) for place, id_ in enumerate(starts)) < 60


@pytest.mark.long
def test_no_fence_meets_the_mains_queue_recovery(stack, scaler):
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

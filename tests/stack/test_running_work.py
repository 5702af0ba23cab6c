"""A worker is stopped only when it is empty, whatever asked for the stop."""

import pytest

from tests.support.containers import logs_of
from tests.support.invariants import EAGER, layout, wait_for_layout, wait_for_replacement
from tests.support.timers import DEFAULT, QUICK
from tests.support.waiting import wait_until

pytestmark = pytest.mark.core


def test_scale_in_waits_for_subworkflows_that_nobody_awaits(stack, scaler):
    stack.start(worker_env=QUICK.env)
    scaler.start(EAGER)
    scaler.scale(2)
    workers = stack.wait_workers(2)
    stack.burst(6, QUICK.job_seconds, "unawaited")
    stack.executions.wait_subworkflows(6)
    assert all("Worker started execution" in logs_of(worker) for worker in workers)

    scaler.run("resume", check=True)

    stack.wait_workers(1, timeout=QUICK.job_seconds + 30)
    stack.assert_nothing_lost(timeout=20)


def test_restart_waits_for_subworkflows_that_nobody_awaits(stack, scaler):
    stack.start(worker_env=QUICK.env)
    old = stack.ids("worker")
    scaler.start(EAGER)
    stack.burst(3, QUICK.job_seconds, "unawaited")
    stack.executions.wait_subworkflows(3)

    scaler.run("restart", check=True)

    assert not old & stack.ids("worker")
    stack.assert_nothing_lost(timeout=10)


@pytest.mark.long
def test_on_default_timers_a_scale_in_and_a_restart_wait_for_them_too(stack, scaler):
    stack.start()
    before = layout(stack)
    scaler.start(EAGER)
    scaler.scale(2)
    old = {worker.id for worker in stack.wait_workers(2)}
    stack.burst(6, DEFAULT.job_seconds, "unawaited")
    stack.executions.wait_subworkflows(6)

    scaler.run("resume", check=True)
    scaler.wait_for_states("ready", "draining")
    scaler.run("restart", check=True)

    wait_for_replacement(stack, old, before)
    stack.assert_nothing_lost(timeout=10)


SLOW_CHILD = ("unawaited", "UPDATE", "NEW.mode = 'integrated' AND OLD.status = 'new'")
SLOW_ERROR_WORKFLOW = ("failing", "INSERT", "NEW.mode = 'error'")


@pytest.mark.parametrize(
    ("kind", "event", "condition"),
    [
        pytest.param(*SLOW_CHILD, id="sub-workflow"),
        pytest.param(*SLOW_ERROR_WORKFLOW, id="error workflow", marks=pytest.mark.long),
    ],
)
def test_what_a_finished_job_is_slow_to_start_is_waited_for(stack, scaler, kind, event, condition):
    stack.start(worker_env=QUICK.env)
    worker = stack.container("worker")
    scaler.start(EAGER)
    with stack.database.slow_writes(event, condition, seconds=10):
        stack.burst(1, 0, kind)
        wait_until(lambda: "Worker finished execution" in logs_of(worker), what="the job to end")

        scaler.scale(0)

        # The only worker must also run the error workflow that it has queued.
        wait_until(lambda: not stack.workers(), 60, "the worker to stop")
    stack.assert_nothing_lost(timeout=5)


@pytest.mark.long
def test_workers_that_print_nothing_keep_their_jobs(stack, scaler):
    """Both take their first jobs at once, so that only their event logs tell whose is which."""
    stack.start(worker_env=QUICK.env | {"N8N_LOG_LEVEL": "error"})
    scaler.start(EAGER)
    scaler.scale(2)
    stack.wait_workers(2)
    scaler.stop()
    stack.burst(4, QUICK.job_seconds)
    stack.executions.wait_running(4)
    scaler.start(EAGER)

    scaler.scale(0)

    wait_until(lambda: not stack.workers(), QUICK.job_seconds + 30, "the workers to stop")
    stack.assert_nothing_lost(timeout=5)


def restart(scaler):
    scaler.run("restart", check=True)


def recycle(scaler):
    scaler.configure(EAGER + "[recycle]\nage = 5")
    scaler.reload()


def scale_to_zero(scaler):
    scaler.scale(0)


@pytest.mark.parametrize(
    "ask",
    [restart, *(pytest.param(ask, marks=pytest.mark.long) for ask in (recycle, scale_to_zero))],
)
def test_long_jobs_after_short_ones_are_not_cut_off(stack, scaler, ask):
    """On default timers, which the short jobs fit well within and the long ones do not."""
    stack.start()
    old = stack.container("worker")
    scaler.start(EAGER + "[workers]\nmax = 1")
    for _ in range(10):
        stack.burst(1, 0.2)
        wait_until(lambda: not any(stack.queue().values()), what="a short job to end")
    stack.burst(2, DEFAULT.job_seconds)
    stack.executions.wait_running(2)

    ask(scaler)

    wait_until(lambda: old not in stack.workers(), DEFAULT.job_seconds + 30, "the worker to stop")
    stack.assert_nothing_lost(timeout=10)


@pytest.mark.long
def test_a_stale_row_and_subworkflows_elsewhere_do_not_block_a_drain(stack, scaler):
    stack.start(worker_env=QUICK.env)
    before = layout(stack)
    scaler.start(EAGER)
    stack.burst(1, 0, "awaited")
    stack.assert_nothing_lost()
    (stale,) = stack.sql("SELECT id FROM execution_entity WHERE mode = 'integrated'")
    update = f"UPDATE execution_entity SET {{}} WHERE id = {stale['id']}"

    scaler.scale(2)
    wait_until(lambda: len(stack.workers()) == 2, what="the extra to begin its boot", interval=0.05)
    stack.burst(2, 25, "unawaited")
    _, extra = stack.wait_workers(2)
    assert "Worker started execution" not in logs_of(extra)
    stack.database.execute(update.format("""status = 'running', "createdAt" = now()"""))
    scaler.scale(1)

    wait_for_layout(stack, before)
    assert len(stack.executions.running("integrated")) == 3
    stack.database.execute(update.format("status = 'success'"))
    stack.assert_nothing_lost()

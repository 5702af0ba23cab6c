"""Workers that die, stick or swell, and stops that are meant."""

import pytest

from tests.support.containers import run_in
from tests.support.faults import frozen, signal_n8n
from tests.support.invariants import EAGER, layout, wait_for_layout, wait_for_replacement
from tests.support.waiting import assert_stays, wait_until


@pytest.mark.long
def test_a_crash_is_mended_and_a_stop_is_respected(stack, scaler):
    stack.start(worker={"restart": "no"})
    before = layout(stack)
    scaler.start(EAGER)

    stack.container("worker").kill()
    scaler.wait_for_log(r"\[worker_crashed\] Replacing")
    scaler.wait_for_log("is ready after")
    wait_for_layout(stack, before)

    stack.compose("stop", "worker")
    stack.burst(30, 1)
    scaler.wait_for_reason("stack_stopped")
    scaler.kill()
    scaler.start(EAGER + "[workers]\nmin = 2\nmax = 2")
    assert_stays(lambda: not stack.workers(), 2)

    stack.compose("start", "worker")
    stack.wait_workers(2)
    stack.assert_nothing_lost()


def test_a_frozen_worker_is_replaced_and_the_jobs_that_it_swallowed_run(stack, scaler):
    stack.start()
    before, stuck = layout(stack), stack.ids("worker")
    scaler.start(EAGER + "[workers]\nstuck_after = 5")
    signal_n8n(stack.container("worker"), "STOP")

    stack.burst(3, 0)

    scaler.wait_for_log(r"\[workers_stuck\]")
    stack.assert_nothing_lost(timeout=60)
    wait_for_replacement(stack, stuck, before)


@pytest.mark.long
def test_a_worker_under_docker_pause_is_never_killed(stack, scaler):
    stack.start(workers=2)
    worker = stack.container("worker")
    scaler.start(EAGER + "[workers]\nstuck_after = 5")

    with frozen(worker):
        stack.burst(6, 0)
        scaler.wait_for_log(r"\[workers_stuck\]")
        assert_stays(lambda: stack.docker.containers.get(worker.id).status == "paused", 15)
    stack.assert_nothing_lost()


def test_jobs_left_behind_a_dead_daemons_fence_are_named_and_freed(stack, scaler):
    stack.start()
    with stack.redis as client:
        client.set("bull:jobs:meta-paused", 1)
        stack.burst(3)
        client.delete("bull:jobs:meta-paused")
    assert stack.queue()["paused"] == 3

    assert scaler.status()["decision"]["reason"] == "jobs_stranded"
    scaler.start(EAGER)
    stack.assert_nothing_lost(timeout=30)


@pytest.mark.long
def test_no_worker_is_added_while_postgres_has_no_connections(stack, scaler):
    stack.start(concurrency=2)
    # The worker opens its own connections first.
    stack.burst(4, 0)
    stack.executions.wait_done()
    scaler.start(EAGER + "[workers]\nmax = 2")
    postgres = stack.container("postgres")
    (room,) = stack.sql(
        "SELECT current_setting('max_connections')::int - count(*) AS free"
        " FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL"
    )
    hog = "psql -U n8n -c 'SELECT pg_sleep(60)' >/dev/null 2>&1 &"
    run_in(postgres, "sh", "-c", f"for i in $(seq {room['free'] + 1}); do {hog} done; sleep 2")
    try:
        with stack.steady(3, [("plain", 2)]):
            scaler.wait_for_reason("database_full")
            assert_stays(lambda: len(stack.workers(stopped=True)) == 1, 2)
    finally:
        postgres.exec_run(["pkill", "-INT", "psql"])
    stack.burst(10, 2)
    wait_until(lambda: len(stack.workers()) == 2, what="a second worker")


@pytest.mark.long
def test_a_worker_near_its_memory_limit_is_recycled(stack, scaler):
    stack.start(timers=300, worker={"mem_limit": "1g", "shm_size": "1g"})
    before, swollen = layout(stack), stack.container("worker")
    scaler.start(EAGER)

    def swell():
        used = scaler.status()["workers"][0]["memory_bytes"] // 2**20
        if (missing := 920 - used) > 0:
            run_in(swollen, "sh", "-c", f"head -c {missing * 2**20} /dev/zero >>/dev/shm/ballast")
        return "near its memory limit" in scaler.log

    with stack.steady(1, [("sleep", 3)]):
        wait_until(swell, 90, "a recycle", interval=2)
        wait_until(lambda: swollen not in stack.workers(stopped=True), what="its replacement")
    stack.assert_nothing_lost()
    wait_for_layout(stack, before)


@pytest.mark.long
def test_a_worker_that_runs_out_of_memory_again_and_again_is_retried_ever_later(stack, scaler):
    stack.start(worker={"restart": "no"})
    worker = stack.container("worker")
    worker.stop()
    worker.update(mem_limit="80m", memswap_limit="80m")
    worker.start()
    worker.wait(timeout=60)
    scaler.start(EAGER)
    scaler.wait_for_log("it ran out of memory")
    scaler.wait_for_log(r"\[crash_loop\] .* \(3 failures lately.* next start is in (9|10) s", 60)
    assert len(stack.workers(stopped=True)) == 1

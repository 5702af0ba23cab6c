"""The main job: out on a backlog, in when it has gone, and nothing lost."""

import json
import time
from datetime import datetime

import pytest

from tests.support.containers import environment_of, logs_of, run_in
from tests.support.faults import busy_cores
from tests.support.invariants import EAGER, layout, workers_never_above
from tests.support.past_jobs import add_past_jobs
from tests.support.waiting import assert_stays, wait_until


def started_at(container):
    return datetime.fromisoformat(container.attrs["State"]["StartedAt"]).timestamp()


@pytest.mark.core
def test_a_burst_is_met_and_the_workers_return_to_the_minimum(stack, scaler, record_property):
    stack.start()
    original = stack.container("worker")
    scaler.start("[scale_in]\nafter = 2")
    assert f"Found the project {stack.name}" in scaler.log

    stack.burst(100, 4)
    extra = wait_until(lambda: stack.workers()[1:], what="an extra")[0]
    wait_until(lambda: len(stack.ready_workers()) > 1, what="the extra to take jobs")
    assert "Last session crashed" not in logs_of(extra)
    assert environment_of(extra)["N8N_GRACEFUL_SHUTDOWN_TIMEOUT"] == "86400"
    status = scaler.status()
    assert status["daemon"]["running"]
    assert status["workers"][0]["memory_bytes"] > 100 * 2**20

    stack.assert_nothing_lost()
    assert stack.wait_workers(1) == [original]
    (eleventh,) = stack.sql(
        'SELECT extract(epoch FROM "createdAt") AS at FROM execution_entity'
        " ORDER BY id OFFSET 10 LIMIT 1"
    )
    record_property("seconds_to_first_extra", started_at(extra) - float(eleventh["at"]))
    assert "[backlog]" in scaler.log


@pytest.mark.long
def test_the_first_extra_finds_compiled_code_and_retiring_removes_it(stack, scaler):
    stack.start()
    stack.remove_compile_caches()
    before = layout(stack)
    scaler.start(EAGER)
    stack.wait_cache_filled()
    assert layout(stack) == before
    scaler.run("scale", "2")
    extra = stack.wait_workers(2)[-1]
    folder = environment_of(extra)["NODE_COMPILE_CACHE"]
    assert len(run_in(extra, "find", folder, "-type", "f").splitlines()) > 3000
    # Node makes a folder for each user and set of flags, so this is the one that it reads.
    assert len(run_in(extra, "ls", folder).split()) == 1

    assert stack.compile_caches()
    scaler.stop()
    scaler.run("retire", check=True)
    assert not stack.compile_caches()


@pytest.mark.long
def test_dry_run_and_status_touch_nothing_and_one_daemon_excludes_another(
    stack, scaler, make_scaler
):
    stack.start(concurrency=2)
    stack.burst(12, 2)
    # A job that has only just been taken has no lock yet, and so no known worker.
    stack.executions.wait_running(2)
    alone = scaler.status()
    assert alone["daemon"]["running"] is False
    assert alone["queue"]["waiting"] > 0
    assert alone["workers"][0]["active_jobs"] == 2
    assert "daemon not running" in scaler.run("status").stdout

    scaler.start(EAGER, "--dry-run", wait=False)
    scaler.wait_for_log(r"\(dry run\) Adding")
    scaler.wait_for_log("its own event log")
    assert_stays(lambda: len(stack.workers(stopped=True)) == 1, 1.5)
    assert scaler.stop() == 0

    first = scaler.start(EAGER + "[workers]\nmax = 1")
    second = make_scaler(stack.name).run("run", check=False)
    assert second.returncode == 1
    assert f"pid {first.pid}" in second.stderr
    assert scaler.stop() == 0
    stack.assert_nothing_lost()


@pytest.mark.long
def test_no_worker_is_added_until_memory_has_room(stack, scaler):
    stack.start(concurrency=2)
    scaler.start('[limits]\ncpu_percent = 100\nmemory_reserve = "64t"')
    stack.burst(8, 3)
    scaler.wait_for_reason("memory_low")
    assert_stays(lambda: len(stack.workers(stopped=True)) == 1, 1.5)

    scaler.configure("[limits]\ncpu_percent = 100\nmemory_reserv = 1")
    scaler.reload()
    scaler.wait_for_log("old settings stay.*\n.*did you mean limits.memory_reserve")
    assert scaler.status()["decision"]["reason"] == "memory_low"

    scaler.configure(EAGER + "[workers]\nmax = 2")
    scaler.reload()
    wait_until(lambda: len(stack.workers()) == 2, what="a second worker")
    stack.assert_nothing_lost()


@pytest.mark.lab
@pytest.mark.long
def test_no_worker_is_added_until_the_cpu_frees(stack, scaler):
    stack.start(concurrency=2)
    with busy_cores():
        scaler.start("[workers]\nmax = 2")
        time.sleep(1)
        stack.burst(12, 3)
        status = scaler.wait_for_reason("cpu_pegged")
        assert "needs more cores" in status["decision"]["message"]
        assert_stays(lambda: len(stack.workers(stopped=True)) == 1, 3)
    wait_until(lambda: len(stack.workers()) == 2, what="a second worker")
    stack.assert_nothing_lost()


@pytest.mark.long
def test_a_worker_that_fails_to_boot_is_removed_and_retried_ever_later(stack, scaler):
    once = 'mkdir ~/.n8n/booted || { echo "no luck with $DB_POSTGRESDB_PASSWORD"; exit 3; }'
    command = f"{once}; exec n8n worker".replace("$", "$$")
    stack.start(worker={"entrypoint": ["sh", "-c"], "command": [command]})
    scaler.start("[workers]\nmin = 2")

    scaler.wait_for_log(r"exited while booting[\s\S]*no luck with \*\*\*")
    scaler.wait_for_status(lambda status: "2 failures" in status["decision"]["message"])
    assert scaler.status()["decision"]["reason"] == "crash_loop"
    assert_stays(lambda: len(stack.workers(stopped=True)) == 1, 4)


@pytest.mark.long
def test_the_last_worker_is_parked_and_the_first_job_wakes_it(stack, scaler):
    stack.start(runner=True)
    name, before = stack.container("worker").name, layout(stack)
    scaler.start(EAGER + "[workers]\nmin = 0")
    scaler.wait_for_status(lambda status: status["workers"][0]["stop_cause"] == "parked")
    wait_until(lambda: not stack.containers("runner"), what="the runner to stop")
    wait_until(lambda: "parked" in stack.workers(stopped=True)[0].name, what="the mark")

    scaler.kill()
    scaler.start(EAGER + "[workers]\nmin = 0")
    scaler.run("pause")
    stack.burst(1, 0, "code")
    scaler.kill()
    scaler.start()
    assert json.loads(scaler.run("status", "--json").stdout)["decision"]["reason"] == "paused"

    with workers_never_above(stack, 1):
        scaler.run("resume")
        wait_until(lambda: [worker.name for worker in stack.ready_workers()] == [name], what="it")
        stack.assert_nothing_lost()

    wait_until(lambda: "parked" in stack.workers(stopped=True)[0].name, what="the mark")
    scaler.wait_for_status(lambda status: status["workers"][0]["note"] is None)
    stack.docker.containers.prune({"label": f"com.docker.compose.project={stack.name}"})
    scaler.wait_for_log("which a prune had deleted")
    with workers_never_above(stack, 1):
        stack.burst(1, 0, "code")
        stack.assert_nothing_lost()

    wait_until(lambda: "parked" in stack.workers(stopped=True)[0].name, what="the mark")
    scaler.stop()
    scaler.run("retire", check=True)
    assert layout(stack) == before


@pytest.mark.long
def test_workers_are_ready_for_a_burst_that_the_execution_table_foretells(stack, scaler):
    stack.start(concurrency=5)
    due = time.time() + 25
    add_past_jobs(stack, [(due - 600 * back, 10) for back in (1, 2, 3)] * 10)
    scaler.start(EAGER)
    forecast = scaler.wait_for_status(lambda status: status["forecast"])["forecast"]
    assert (forecast["at"], forecast["jobs"]) == (pytest.approx(due, abs=1), 10)
    stack.database.execute("DELETE FROM execution_entity")

    scaler.wait_for_log(r"\[forecast\] Adding 1 worker: about 10 jobs are expected")
    stack.wait_workers(2)
    time.sleep(max(0, due - time.time()))
    stack.burst(10, 4)

    scaler.wait_for_log("every 10 min came as forecast")
    stack.assert_nothing_lost()
    stack.wait_workers(1)


@pytest.mark.long
def test_spare_slots_stay_free_beside_long_runs(stack, scaler):
    stack.start(concurrency=5)
    scaler.start(EAGER + "[workers]\nspare_slots = 4")
    stack.burst(2, 15)
    scaler.wait_for_log(r"\[spare_slots\]")
    stack.wait_workers(2)
    stack.assert_nothing_lost()
    stack.wait_workers(1)

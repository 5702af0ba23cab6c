"""`restart`: every worker fresh, capacity kept, and the stack still the user's."""

import re
import signal

import pytest

from tests.support.containers import environment_of
from tests.support.invariants import (
    EAGER,
    capacity_never_below,
    layout,
    runners_by_worker,
    wait_for_layout,
)
from tests.support.waiting import wait_until

PINNED = {
    "container_name": "scalertest-pinned-worker",
    "hostname": "pinned",
    "ports": ["127.0.0.1:15678:5678"],
    "restart": "always",
    "volumes": ["n8n:/home/node/.n8n", "/scratch"],
}


def ids(stack):
    return {container.id for container in stack.containers()}


def test_restart_without_the_daemon_keeps_all_that_the_worker_had(stack, scaler):
    stack.start(timers=300, runner=True, worker=PINNED)
    before, old = layout(stack), {c.id for c in stack.containers("worker", "runner")}

    mix = [("sleep", 0.05), ("code", 2), ("respond", 1)]
    with stack.steady(3, mix), capacity_never_below(stack, 1):
        done = scaler.run("restart", check=True)
    assert "scalertest-pinned-worker (1 of 1)" in done.stderr
    stack.assert_nothing_lost()
    assert layout(stack) == before
    assert not old & ids(stack)
    assert stack.container("worker").attrs["Config"]["Hostname"] == "pinned"
    assert runners_by_worker(stack) == {"scalertest-pinned-worker": 1}

    fresh = ids(stack)
    stack.compose("up", "--detach")
    assert ids(stack) == fresh
    assert '"code": "shutdown' not in scaler.run("doctor", "--json").stdout


def test_default_timers_end_in_a_harmless_refusal_and_force_lists_what_it_cut(stack, scaler):
    stack.start(worker={"stop_grace_period": "4s"})
    before = layout(stack)
    scaler.configure("[drain]\npatience = 2")
    stack.burst(2, 60)
    stack.executions.wait_running(2)

    refused = scaler.run("restart")
    assert refused.returncode == 1
    assert "Set N8N_GRACEFUL_SHUTDOWN_TIMEOUT=120 and stop_grace_period: 130s" in refused.stderr
    assert layout(stack) == before
    assert stack.queue() == {"wait": 0, "active": 2, "paused": 0}

    forced = scaler.run("restart", "--force")
    killed = re.search(r"was killed after ([\d.]+) s, cutting off executions (.*)\.", forced.stderr)
    assert killed, forced.stderr
    assert float(killed[1]) >= 4
    rows = stack.sql("SELECT id FROM execution_entity ORDER BY id")
    assert killed[2] == ", ".join(str(row["id"]) for row in rows)
    assert layout(stack) == before


def test_with_no_memory_to_spare_it_drains_first_and_ctrl_c_harms_no_job(stack, scaler):
    stack.start(workers=2, concurrency=2, timers=300)
    before = layout(stack)
    first, second = stack.workers()
    scaler.start('[limits]\nmemory_reserve = "64t"')
    stack.burst(4, 6)

    restart = scaler.spawn("restart")
    restart.wait_for_log("before its successor starts: memory has no room")
    restart.wait_for_log(r"2 jobs left, .* left of its grace period")
    assert "already under way" in scaler.run("restart").stderr
    assert restart.stop(signal.SIGINT) == 1

    stack.assert_nothing_lost()
    assert layout(stack) == before
    assert first.id not in ids(stack)
    assert second.id in ids(stack)


@pytest.mark.long
def test_default_timers_find_the_moment_between_long_jobs(stack, scaler):
    stack.start()
    old = stack.container("worker")
    stack.burst(2, 35)
    scaler.run("restart", check=True)
    assert stack.container("worker").id != old.id
    stack.assert_nothing_lost()


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_ten_restarts_and_a_deploy_under_mixed_load(stack, scaler):
    stack.start(timers=300, runner=True)
    before = layout(stack)
    scaler.start(EAGER + "[workers]\nmax = 1")
    short = [("sleep", 0.05), ("code", 0.2), ("respond", 0.5), ("sleep", 0.05), ("code", 1)]
    mix = [*short * 10, ("respond", 8), *short * 10, ("code", 15), *short * 10, ("sleep", 45)]

    with stack.steady(4, mix, at_most_seconds=2000), capacity_never_below(stack, 1):
        for _ in range(10):
            scaler.run("restart", check=True)
        stack.definition["services"]["worker"]["environment"]["RELEASE"] = "2"
        stack.write()
        scaler.run("deploy", check=True)

    stack.assert_nothing_lost()
    wait_for_layout(stack, before)
    assert environment_of(stack.container("worker"))["RELEASE"] == "2"
    wait_until(lambda: set(runners_by_worker(stack).values()) == {1}, what="one runner each")

"""`restart`: every worker fresh, capacity kept, and the stack still the user's."""

import json
import re
import signal

import pytest

from tests.support.invariants import (
    EAGER,
    capacity_never_below,
    layout,
    runners_by_worker,
    wait_for_replacement,
    workers_never_above,
)

PINNED = {
    "container_name": "scalertest-pinned-worker",
    "hostname": "pinned",
    "ports": ["127.0.0.1:15678:5678"],
    "restart": "always",
    "volumes": ["n8n:/home/node/.n8n", "/scratch"],
}


def findings(scaler):
    """A replacement's own settings must not change what `doctor` says of the user's."""
    report = json.loads(scaler.run("doctor", "--json").stdout)
    return {each["code"] for each in report["findings"] if each["severity"] != "info"}


def test_restart_without_the_daemon_keeps_all_that_the_worker_had(stack, scaler):
    stack.start(timers=300, runner=True, worker=PINNED)
    before, old = layout(stack), {c.id for c in stack.containers("worker", "runner")}

    found = findings(scaler)

    mix = [("sleep", 0.05), ("code", 2), ("respond", 1)]
    with stack.steady(3, mix), capacity_never_below(stack, 1):
        done = scaler.run("restart", check=True)
    assert "Replaced 1 container." in done.stdout + done.stderr
    stack.assert_nothing_lost()
    assert layout(stack) == before
    assert not old & stack.ids()
    assert stack.container("worker").attrs["Config"]["Hostname"] == "pinned"
    assert runners_by_worker(stack) == {"scalertest-pinned-worker": 1}

    fresh = stack.ids()
    stack.compose("up", "--detach")
    assert stack.ids() == fresh
    assert findings(scaler) == found


@pytest.mark.long
def test_force_also_cuts_off_a_worker_that_already_drains_and_names_the_loss(stack, scaler):
    stack.start(concurrency=2, worker={"stop_grace_period": "4s"})
    before = layout(stack)
    scaler.start(EAGER)
    scaler.scale(2)
    old = {worker.id for worker in stack.wait_workers(2)}
    stack.burst(4, 60)
    stack.executions.wait_running(4)
    running = stack.executions.running("webhook")
    scaler.scale(1)
    scaler.wait_for_states("ready", "draining")

    forced = scaler.run("restart", "--force")

    assert forced.returncode == 1
    kills = re.findall(r"was killed after ([\d.]+) s, cutting off executions (.*?)\.", scaler.log)
    assert sorted(int(id_) for _, ids in kills for id_ in ids.split(", ")) == running
    assert all(float(seconds) >= 4 for seconds, _ in kills)
    assert "cutting off executions" in forced.stderr
    wait_for_replacement(stack, old, before)


@pytest.mark.long
def test_with_no_memory_to_spare_ctrl_c_puts_the_worker_in_hand_back(stack, scaler):
    stack.start(workers=2, concurrency=2)
    before, old = layout(stack), stack.ids("worker")
    scaler.start('[limits]\nmemory_reserve = "64t"')
    stack.burst(4, 12)
    stack.executions.wait_running(4)

    with workers_never_above(stack, 2):
        restart = scaler.spawn("restart")
        scaler.wait_for_states("ready", "draining")
        restart.wait_for_log("waiting for 2 executions to finish")
        assert "already under way" in scaler.run("restart").stderr
        assert restart.stop(signal.SIGINT) == 1
        scaler.wait_for_states("ready", "ready")
        stack.assert_nothing_lost()
        assert (layout(stack), stack.ids("worker")) == (before, old)

        scaler.run("restart", check=True)
    assert not old & stack.ids()
    assert layout(stack) == before


@pytest.mark.long
def test_a_restarted_daemon_carries_a_restart_on(stack, scaler):
    stack.start()
    before, old = layout(stack), stack.ids("worker")
    scaler.start(EAGER)
    stack.burst(2, 15)
    stack.executions.wait_running(2)
    restart = scaler.spawn("restart")
    scaler.wait_for_log("Cordoned")

    scaler.kill()
    assert restart.wait() == 1
    assert old <= stack.ids("worker")
    scaler.start()

    wait_for_replacement(stack, old, before)
    stack.assert_nothing_lost()


@pytest.mark.long
def test_a_worker_that_keeps_getting_jobs_is_left_as_it_was(stack, scaler):
    stack.start(concurrency=2)
    before, old = layout(stack), stack.ids("worker")
    scaler.configure('[drain]\npatience = 4\n[limits]\nmemory_reserve = "64t"')
    # Too long for a fence to wait for.
    stack.burst(12, 5)

    assert scaler.run("restart").returncode == 1

    assert stack.queue()["wait"]
    assert (layout(stack), stack.ids("worker")) == (before, old)
    stack.assert_nothing_lost()

"""The daemon dies or hangs after each step, under load."""

import signal

import pytest

from tests.support.faults import doomed_executable
from tests.support.invariants import (
    EAGER,
    layout,
    runners_by_worker,
    wait_for_layout,
    wait_for_replacement,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.long

MIX = [("sleep", 0.05), ("sleep", 2), ("code", 0.3)]


@pytest.fixture
def scaler(stack, make_scaler, tmp_path):
    return make_scaler(stack.name, executable=doomed_executable(tmp_path))


def keep(count):
    return EAGER + f"[workers]\nmin = {count}\nmax = {count}"


def die_after(scaler, step, workers, **env):
    daemon = scaler.start(keep(workers), wait=False, env={"DIE_AFTER": step, **env})
    if not env:
        assert daemon.wait() == -signal.SIGKILL
    return daemon


def wait_for_release(stack):
    def flowing():
        with stack.redis as client:
            return not client.exists("bull:jobs:meta-paused", "bull:jobs:paused")

    wait_until(flowing, 15, "the fence to end")


def test_a_daemon_killed_while_scaling(stack, scaler):
    steps = [
        ("create", "fence"),
        ("start:2", "signal"),
        ("start", "rename"),
        ("create:2", "remove"),
    ]
    stack.start(runner=True)
    before = layout(stack)
    with stack.steady(3, MIX):
        for while_adding, while_draining in steps:
            die_after(scaler, while_adding, 2)
            scaler.start(keep(2))
            stack.wait_workers(2)
            wait_until(lambda: list(runners_by_worker(stack).values()) == [1, 1], what="runners")
            scaler.kill()

            die_after(scaler, while_draining, 1)
            wait_for_release(stack)
            scaler.start(keep(1))
            wait_for_layout(stack, before)
            scaler.kill()
    stack.assert_nothing_lost()


def test_a_daemon_frozen_inside_a_fence(stack, scaler):
    stack.start()
    before = layout(stack)
    scaler.start(keep(2))
    stack.wait_workers(2)
    scaler.stop()
    with stack.steady(3, MIX[:2]):
        daemon = die_after(scaler, "fence", 1, DIE_BY="SIGSTOP")
        wait_until(lambda: stack.queue()["paused"], what="jobs behind the fence")
        assert scaler.status()["daemon"]["unresponsive_pid"] == daemon.pid
        wait_for_release(stack)
        daemon.popen.send_signal(signal.SIGCONT)
        wait_for_layout(stack, before)
    stack.assert_nothing_lost()


def test_a_daemon_killed_during_a_rollout(stack, scaler):
    stack.start(runner=True, timers=300)
    before = layout(stack)
    # The first two containers created and started are the surge worker and its runner.
    steps = "rename signal create:3 start:3 create:4 stop remove"
    with stack.steady(2, MIX):
        for step in steps.split():
            old = stack.ids("worker", "runner")
            daemon = scaler.start(keep(1), env={"DIE_AFTER": step})
            restart = scaler.spawn("restart")
            assert daemon.wait() == -signal.SIGKILL
            scaler.start(keep(1))
            assert restart.wait(120) == 0, restart.log
            wait_for_replacement(stack, old, before)
            stack.wait_workers(1)
            wait_until(lambda: list(runners_by_worker(stack).values()) == [1], what="its runner")
            scaler.stop()
    stack.assert_nothing_lost()

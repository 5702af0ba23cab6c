"""Redis, Postgres, Docker, the disk and the user, each at a bad moment."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.environment import LAB_ENGINE
from tests.support.faults import frozen
from tests.support.invariants import EAGER, layout, wait_for_layout, wait_for_replacement
from tests.support.waiting import assert_stays, wait_until

pytestmark = pytest.mark.long


def start_with(stack, scaler, workers, **shape):
    stack.start(**shape)
    before = layout(stack)
    scaler.start(EAGER)
    scaler.run("scale", str(workers))
    stack.wait_workers(workers)
    return before


def begin_drain(stack, scaler, workers, seconds):
    """Gives every worker of concurrency 2 its jobs, and has one start draining."""
    requests = stack.burst(2 * workers, seconds)
    # The engine is the containers' DNS server, so a job could not find the sink once it is down.
    wait_until(lambda: all(stack.sink.counts()[request.id] for request in requests))
    scaler.run("scale", str(workers - 1))
    scaler.wait_for_states("draining", *["ready"] * (workers - 1))


def engine(command):
    return subprocess.run([LAB_ENGINE, command], check=True, capture_output=True, text=True).stdout


@contextmanager
def frozen_engine():
    pid = int(engine("pid"))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_nothing_is_scaled_in_while_redis_is_frozen_full_or_paused(stack, scaler):
    before = start_with(stack, scaler, 2)
    scaler.run("pause")
    with frozen(stack.container("redis")):
        scaler.run("resume")
        status = scaler.wait_for_reason("queue_unreadable")
        assert status["queue"]["waiting"] is None
        assert_stays(lambda: len(stack.workers()) == 2, 3)

    with stack.redis as client:
        client.set("bull:jobs:meta-paused", 1)
        scaler.wait_for_reason("queue_paused")
        client.config_set("maxmemory", 1)
        client.delete("bull:jobs:meta-paused")
        scaler.wait_for_reason("drain_deferred")
        assert len(stack.workers()) == 2
        client.config_set("maxmemory", 0)
    wait_for_layout(stack, before)
    stack.burst(3)
    stack.assert_nothing_lost()


def test_scaling_goes_on_with_a_corrupt_state_folder(stack, scaler):
    stack.start(concurrency=2)
    folder = scaler.state_dir / stack.name
    folder.mkdir(parents=True)
    for name in ("state.json", "history.sqlite3"):
        (folder / name).write_bytes(b"\x00\xffnot what it was" * 500)
    (folder / "state.new").symlink_to("/dev/full")
    scaler.start(EAGER + "[workers]\nmax = 2")
    assert "will not survive a restart" in scaler.run("scale", "2").stderr
    assert "No space left on device" in scaler.log
    stack.burst(4, 1)
    stack.wait_workers(2)
    stack.assert_nothing_lost()


def test_redis_is_followed_to_a_new_address(stack, scaler):
    before = start_with(stack, scaler, 2)
    redis, old = stack.container("redis"), stack.address("redis")
    with stack.steady(2, [("sleep", 1)]):
        wait_until(lambda: stack.executions.statuses()["success"] > 2, what="some load")
    stack.executions.wait_done()
    redis.stop()
    scaler.wait_for_reason("queue_unreadable")
    sink = stack.container("sink")
    squatter = stack.docker.containers.run(
        sink.image, ["sleep", "120"], entrypoint=[], network=f"{stack.name}_default",
        labels={"test": stack.name}, detach=True,
    )  # fmt: skip
    redis.start()
    assert stack.address("redis") != old
    squatter.remove(force=True)

    scaler.run("resume")
    wait_for_layout(stack, before)
    stack.wait_serving()
    stack.burst(5)
    stack.assert_nothing_lost()


def test_no_worker_is_signalled_while_postgres_hangs(stack, scaler):
    before = start_with(stack, scaler, 2, concurrency=2)
    stack.burst(20, 1)
    with frozen(stack.container("postgres")):
        scaler.run("scale", "1")
        assert_stays(lambda: len(stack.ready_workers()) == 2 and "Signalled" not in scaler.log, 10)
    stack.assert_nothing_lost()
    wait_for_layout(stack, before)


@pytest.mark.lab
def test_a_drain_outlasts_a_frozen_engine(stack, scaler):
    start_with(stack, scaler, 3, concurrency=2)
    begin_drain(stack, scaler, 3, 15)
    with frozen_engine():
        scaler.run("scale", "1")
        scaler.wait_for_reason("docker_unreachable", 60)
    stack.assert_nothing_lost()
    stack.wait_workers(1)


@pytest.mark.lab
def test_a_replacement_is_finished_after_the_engine_restarts(stack, scaler):
    stack.start(timers=300)
    before, old = layout(stack), stack.ids("worker")
    scaler.start(EAGER)
    stack.burst(2, 12)
    scaler.spawn("restart")
    scaler.wait_for_log("Cordoned")
    engine("stop")
    scaler.wait_for_reason("docker_unreachable")
    engine("start")
    wait_until(lambda: stack.container("sink").start() or True, what="the sink")

    wait_for_replacement(stack, old, before, 120)
    stack.wait_serving()
    stack.wait_workers(1)
    succeeded = stack.executions.statuses()["success"]
    wait_until(lambda: stack.load.send(0, "plain").accepted, what="the main's new address")
    wait_until(lambda: stack.executions.statuses()["success"] > succeeded, what="a new job to run")


def test_the_users_own_compose_commands_during_a_drain(stack, scaler):
    # With their timers set; on default ones, Compose itself cuts the original's jobs off.
    before = start_with(stack, scaler, 3, concurrency=2, timers=300, edit=stop_workers_first)
    for command in ("up", "up-changed", "stop", "down"):
        begin_drain(stack, scaler, 3, 8)
        if command == "up-changed":
            stack.change("worker", RELEASE="2")
        if not command.startswith("up"):
            # Given only a name, Compose would order the stop by labels that `--no-deps` left empty.
            stack.compose("--file", stack.file, command)
            scaler.wait_for_reason("stack_stopped")
            assert_stays(lambda: not stack.containers(), 4, f"nothing runs after {command}")
            assert command == "stop" or not stack.containers(stopped=True)
        stack.compose("up", "--detach")
        scaler.run("resume")
        stack.assert_nothing_lost()
        wait_for_layout(stack, before)
        stack.wait_serving()
        stack.load.forget_address()
        scaler.scale(3)
        stack.wait_workers(3)


def stop_workers_first(definition):
    """The jobs report to the sink as they end."""
    definition["services"]["worker"]["depends_on"].append("sink")

"""A stack that release 0.1.0 left in the middle of things."""

import json
import subprocess
import sys

import pytest

from tests.support import shapes
from tests.support.containers import service_of
from tests.support.environment import REPOSITORY
from tests.support.invariants import EAGER, layout, wait_for_layout
from tests.support.waiting import wait_until

RELEASE = "d76f986"


@pytest.fixture
def released(tmp_path):
    """That release's command, on today's libraries."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "supervisor"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    script = tmp_path / "n8n-scaler"
    script.write_text(
        f'#!/bin/sh\nexport PYTHONPATH="{tmp_path}/supervisor"\n'
        f'exec "{sys.executable}" -P -m n8n_scaler "$@"\n'
    )
    script.chmod(0o755)
    return script


def history(scaler):
    done = scaler.run("history", "--json", "--limit", "1000", check=True)
    return {(event["at"], event["message"]) for event in json.loads(done.stdout)["events"]}


@pytest.mark.long
def test_extras_a_parked_worker_a_drain_a_pause_and_the_history_are_picked_up(
    stack, scaler, make_scaler, released
):
    stack.start(concurrency=2, timers=300, services={"other": shapes.worker_service(2, 300)})
    before = layout(stack)
    old = make_scaler(stack.name, executable=released)
    old.env = scaler.env
    old.start(EAGER)
    old.scale(1)
    wait_until(lambda: any("_parked_" in name for name in layout(stack)), what="a parked worker")
    old.stop()
    # Out of the pool's sight, the parked worker is not woken before extras are added.
    (running,) = stack.workers()
    old.start(EAGER + f'[workers]\nservices = ["{service_of(running)}"]')
    old.scale(3)
    wait_until(lambda: len(stack.ready_workers()) == 3, 60, "two extras")
    stack.burst(6, 20)
    stack.executions.wait_running(6)
    old.scale(2)
    old.wait_for_log("Signalled .* 2 jobs to finish")
    old.run("pause", check=True)
    old.stop()
    recorded = history(old)
    assert recorded

    scaler.start(EAGER)

    workers = scaler.wait_for_states("ready", "ready", "draining", "stopped")
    assert sorted((w["state"], w["extra"], w["stop_cause"]) for w in workers) == [
        ("draining", True, None),
        ("ready", False, None),
        ("ready", True, None),
        ("stopped", False, "parked"),
    ]
    status = scaler.status()
    assert (status["paused"], status["bounds"]["min"], status["bounds"]["max"]) == (True, 2, 2)
    stack.assert_nothing_lost()
    scaler.wait_for_states("ready", "ready", "stopped")
    wait_until(lambda: history(scaler) > recorded, what="the old history, continued")

    scaler.run("resume", check=True)
    wait_for_layout(stack, before)
    assert running.id in stack.ids("worker", "other")
    stack.burst(4, 0, "code")
    stack.assert_nothing_lost()

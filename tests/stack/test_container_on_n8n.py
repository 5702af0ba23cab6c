"""The main job and the ways to lose an execution, with the scaler in its own container."""

import re

import pytest

from tests.support import image, shapes
from tests.support.containers import environment_of, remove
from tests.support.environment import REPOSITORY
from tests.support.image import ScalerService
from tests.support.invariants import layout, runners_by_worker, wait_for_layout
from tests.support.waiting import wait_until

pytestmark = pytest.mark.long

EAGER = {"N8N_SCALER_LIMITS_CPU_PERCENT": "100", "N8N_SCALER_SCALE_IN_AFTER": "2"}
MIX = [("sleep", 0.05), ("sleep", 1)]
OWN_SERVICE = "(?<!n8n-)(?<![Tt]he )scaler(?!test)"


def start(stack, service, **shape):
    def add_volume(definition):
        definition["volumes"]["scaler"] = {}

    # It starts last, so that it does not add a worker while the harness counts them.
    stack.start(edit=add_volume, **shape)
    stack.definition["services"]["scaler"] = service
    stack.write()
    stack.compose("up", "--detach", "scaler")
    scaler = ScalerService(stack)
    scaler.wait_for_log("Found the project")
    return scaler


def test_it_scales_out_and_in_and_deploys(stack):
    variables = shapes.n8n_service()["environment"] | EAGER | {"N8N_SCALER_WORKERS_MAX": "2"}
    # As `env_file: .env` leaves it in the scaler, after the file has changed.
    variables["RELEASE"] = "old"
    service = image.service([f"{stack.folder}:{stack.folder}:ro"], environment=variables)
    shape = {"worker_env": {"RELEASE": "${RELEASE}"}, "files": {".env": "RELEASE=old"}}
    scaler = start(stack, service, runner=True, concurrency=2, **shape)
    before, own = layout(stack), scaler.container.id

    stack.burst(10, 2, "code")
    stack.wait_workers(2)
    wait_until(lambda: list(runners_by_worker(stack).values()) == [1, 1], what="runners")
    assert all(worker["memory_bytes"] > 2**27 for worker in scaler.status()["workers"])
    scaler.wait_for_log("finished draining after")
    wait_for_layout(stack, before)

    assert "Nothing to deploy" in scaler.run("deploy")
    (stack.folder / ".env").write_text("RELEASE=new")
    with stack.steady(1, MIX):
        scaler.run("deploy")
    assert environment_of(stack.container("worker"))["RELEASE"] == "new"
    stack.assert_nothing_lost()

    assert scaler.status()["database"]["free_connections"] > 0
    examined = stack.compose("exec", "scaler", "n8n-scaler", "doctor", check=False).stdout
    assert f"{stack.name}: " in examined and not re.search(OWN_SERVICE, examined)
    assert stack.name in scaler.run("report")
    assert stack.ids("scaler") == {own} and not scaler.watchdogs()
    assert not any(text in scaler.log for text in ("Traceback", *shapes.SECRETS))


def test_removing_it_inside_a_fence_loses_nothing(stack):
    doomed = image.service(
        [f"{REPOSITORY}/tests/support/crashing_cli.py:/doomed.py:ro"],
        entrypoint=["python3", "/doomed.py", "run"],
        # A container's first process cannot stop itself.
        init=True,
        environment=EAGER | {"DIE_AFTER": "signal", "DIE_BY": "SIGSTOP"},
    )
    scaler = start(stack, doomed)
    before = layout(stack)
    scaler.run("scale", "2")
    stack.wait_workers(2)

    with stack.steady(3, MIX):
        scaler.run("resume")
        wait_until(lambda: stack.queue()["paused"] > 3, 60, "jobs behind the fence")
        remove(scaler.container)
        assert stack.queue()["paused"]
        wait_until(lambda: not stack.queue()["paused"], 15, "their release")
    stack.assert_nothing_lost()

    stack.definition["services"]["scaler"] = image.service()
    stack.write()
    stack.compose("run", "--rm", "scaler", "retire")
    wait_for_layout(stack, {name: each for name, each in before.items() if "-scaler-" not in name})
    wait_until(lambda: not scaler.watchdogs())


def test_the_upgrade_through_a_panel_loses_nothing(stack):
    scaler = start(stack, image.service(environment=EAGER), runner=True)
    before, old = layout(stack), stack.ids("main", "worker", "runner")
    stack.burst(3, 3, "code")

    scaler.run("scale", "0", "--for", "1h")
    wait_until(lambda: [w["stop_cause"] for w in scaler.status()["workers"]] == ["parked"], 60)
    stack.burst(5, 1, "code")
    for service in ("main", "worker", "runner", "scaler"):
        stack.change(service, RELEASE="new")
    stack.compose("up", "--detach", "--remove-orphans")
    stack.wait_serving()
    scaler.wait_for_log("Found the project")
    scaler.run("resume")

    stack.assert_nothing_lost()
    wait_for_layout(stack, before)
    assert not old & stack.ids()

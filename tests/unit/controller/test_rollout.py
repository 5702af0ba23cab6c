"""Restarts and deploys: single stories of the whole daemon on a fake stack."""

import re
from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Drain, Limits, ScaleIn, Settings, Workers
from n8n_scaler.control.messages import Scale
from n8n_scaler.controller.loop import Mode
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import EventKind
from tests.support.daemon_on_fakes import TICK, DaemonOnFakes

SETTINGS = Settings(workers=Workers(max=3), scale_in=ScaleIn(after=3.0), drain=Drain(patience=8.0))
ONLY_ONE = replace(SETTINGS, workers=Workers(max=1))
UPGRADE = {"image": "n8nio/n8n:9.9.9", "image_id": "new"}


def ids(world, *services):
    return {box.name: box.container.id for each in services for box in world.of(each)}


def send_steadily(world, every, seconds, child_seconds=0):
    def send():
        if round(10 * world.monotonic()) % round(10 * every) == 0:
            world.enqueue(1, seconds, child_seconds)

    world.after_step = send


def failures(stage):
    return [event.message for event in stage.events if event.kind is EventKind.ROLLOUT_FAILED]


def assert_all_fresh(before, after):
    assert after.keys() == before.keys()
    assert not after.items() & before.items()


def test_a_restart_under_load_replaces_every_worker_and_capacity_never_dips():
    with DaemonOnFakes(SETTINGS, replicas=3) as stage:
        world, ready = stage.world, []
        before = ids(world, "worker")
        send_steadily(world, every=2, seconds=5, child_seconds=2)
        stage.after_tick = lambda: ready.append(len(world.serving))
        stage.restart()
        assert stage.outcome().message == "Replaced 3 containers."
        assert_all_fresh(before, ids(world, "worker"))
        assert (min(ready), max(ready), world.harm) == (3, 4, [])


def test_a_restart_waits_out_jobs_far_longer_than_its_patience_and_the_timeout():
    with DaemonOnFakes(SETTINGS, runner=True) as stage:
        before = ids(stage.world, "worker", "runner")
        stage.world.enqueue(1, seconds=60)
        stage.run(1)
        stage.restart()
        stage.run(20)
        assert stage.follow().step == "shop-worker-1 (1 of 1): waiting for 1 execution to finish"
        assert stage.outcome().ok
        assert_all_fresh(before, ids(stage.world, "worker", "runner"))
        assert (stage.world.unfinished, stage.world.harm) == (0, [])


@pytest.mark.parametrize("mode", [Mode.SCALE, Mode.ASSIST])
def test_a_worker_that_keeps_getting_jobs_fails_the_command_and_only_a_daemon_goes_on(mode):
    with DaemonOnFakes(ONLY_ONE, mode) as stage:
        world, before = stage.world, ids(stage.world, "worker")
        world.enqueue(1, seconds=3)
        world.enqueue(40, seconds=7)
        stage.restart()
        outcome = stage.outcome()
        assert not outcome.ok and "no other worker had a free slot" in outcome.message
        stage.run(200)
        assert (ids(world, "worker") != before) is (mode is Mode.SCALE)
        assert (len(world.workers), world.unfinished, world.harm) == (1, 0, [])


@pytest.mark.parametrize("unawaited_published", [False, True])
def test_a_busy_worker_is_signalled_only_when_that_is_provably_safe(unawaited_published):
    with DaemonOnFakes(replace(ONLY_ONE, drain=Drain(patience=40.0))) as stage:
        stage.restart()
        assert stage.outcome().ok
        stage.world.unawaited_published = unawaited_published
        stage.world.enqueue(1, seconds=3)
        stage.world.enqueue(100, seconds=7)
        stage.restart()
        assert stage.outcome().ok is not unawaited_published
        assert stage.world.harm == []


def test_force_reaches_a_worker_that_already_drains_and_the_restart_fails():
    with DaemonOnFakes(SETTINGS) as stage:
        world = stage.world
        stage.ask(Scale(2))
        stage.run(6)
        world.enqueue(2, seconds=600)
        stage.ask(Scale(1))
        stage.run(2)
        stage.restart(force=True)
        assert not stage.run(10, until=lambda: world.harm)
        assert not stage.outcome().ok
        assert all(f"cutting off executions {number}." in stage.log for number in (1, 2))


def test_a_second_restart_is_refused_unless_it_adds_force():
    with DaemonOnFakes(SETTINGS) as stage:
        stage.world.enqueue(1, seconds=600)
        stage.run(1)
        stage.restart()
        with pytest.raises(ScalerError, match="already under way"):
            stage.restart()
        stage.restart(force=True)
        assert "cut off" in stage.outcome().message


def test_cancelling_puts_a_worker_that_was_not_signalled_back():
    with DaemonOnFakes(SETTINGS) as stage:
        world, before = stage.world, ids(stage.world, "worker")
        world.enqueue(1, seconds=600)
        stage.run(1)
        stage.restart()
        assert stage.run(10, until=lambda: world.cordoned)
        stage.follow(cancel=True)
        assert "0 of 1 replaced" in stage.outcome().message
        stage.run(1)
        assert (ids(world, "worker"), world.cordoned) == (before, frozenset())


@pytest.mark.parametrize(
    ("settings", "concurrency"),
    [(Settings(), 1), (replace(SETTINGS, limits=Limits(memory_reserve=2**50)), 2)],
    ids=["jobs in order", "no memory"],
)
def test_where_no_surge_worker_may_run_the_worker_is_drained_first(settings, concurrency):
    with DaemonOnFakes(settings, concurrency=concurrency) as stage:
        world, before, most = stage.world, ids(stage.world, "worker"), []
        world.enqueue(50, seconds=2)
        stage.after_tick = lambda: most.append(sum(b.container.running for b in world.workers))
        stage.restart()
        assert stage.outcome().ok
        assert_all_fresh(before, ids(world, "worker"))
        assert (max(most), world.harm) == (1, [])
        assert "before its replacement starts" in stage.log


@pytest.mark.parametrize("defect", ["exit", "instant", "oom", "hang"])
def test_the_surge_worker_stays_until_the_old_worker_is_back_from_a_failed_replacement(defect):
    settings = replace(SETTINGS, workers=Workers(boot_timeout=8.0))
    with DaemonOnFakes(settings, runner=True) as stage:
        world, before, ready = stage.world, ids(stage.world, "worker", "runner"), []
        world.defects.extend([None, defect])
        stage.after_tick = lambda: ready.append(len(world.serving))
        stage.restart()
        outcome = stage.outcome()
        assert not outcome.ok and "0 of 1 replaced" in outcome.message
        assert (ids(world, "worker", "runner"), min(ready)) == (before, 1)
        assert world.runners_of(*world.serving)


def test_a_worker_stopped_as_its_replacement_boots_is_left_stopped_and_alone():
    with DaemonOnFakes(SETTINGS) as stage:
        world = stage.world
        (old,) = world.workers
        stage.restart()
        assert stage.run(30, until=lambda: not old.live and sum(b.live for b in world.workers) == 2)
        stage.run(0.3)
        world.stop_as_the_user("worker")
        assert not stage.outcome().ok
        stage.run(30)
        (left,) = world.workers
        assert (left.name, left.live, left is old) == (old.name, False, False)


def test_a_deploy_goes_main_first_under_jobs_that_never_leave_a_gap():
    with DaemonOnFakes(SETTINGS, concurrency=10, runner=True, webhook=True) as stage:
        world, services = stage.world, ("main", "webhook", "worker")
        send_steadily(world, every=6, seconds=40)
        stage.run(30)
        stage.deploy(*services, **UPGRADE)
        down = []
        stage.after_tick = lambda: down.append(not world.of("main")[-1].ready)
        outage = re.fullmatch(
            r"Replaced 3 containers. The main was down for ([\d.]+) s.", stage.outcome().message
        )
        assert float(outage[1]) == pytest.approx(sum(down) * TICK, abs=2)
        new = [box.container for service in services for box in world.of(service)]
        assert [container.image for container in new] == [UPGRADE["image"]] * 3
        assert new == sorted(new, key=lambda container: container.created_at)
        assert (world.staged, world.harm) == ({}, [])


def test_a_deploy_that_stops_past_the_main_leaves_a_stack_that_scales_on_the_new_version():
    with DaemonOnFakes(SETTINGS) as stage:
        world = stage.world
        world.enqueue(1, seconds=600)
        stage.run(1)
        stage.deploy("main", "worker", **UPGRADE)
        assert stage.run(30, until=lambda: world.cordoned)
        stage.follow(cancel=True)
        assert not stage.outcome().ok
        stage.replace_daemon()
        world.enqueue(30, seconds=5)
        assert stage.run(20, until=lambda: len(world.serving) == 3)
        assert [box.container.image_id for box in world.serving[1:]] == ["new", "new"]


def test_a_new_main_that_fails_is_not_rolled_back_and_the_workers_are_untouched():
    with DaemonOnFakes(SETTINGS) as stage:
        world, before = stage.world, ids(stage.world, "worker")
        world.defects.extend(["exit"] * 50)
        stage.deploy("main", "worker", **UPGRADE)
        assert "shop-main-1 exited while booting" in stage.outcome().message
        stage.run(10)
        assert [box.container.image_id for box in world.of("main")] == ["new"]
        assert ids(world, "worker") == before
        (failure,) = failures(stage)
        assert "and still is. Before the deploy it ran n8nio/n8n:" in failure


@pytest.mark.parametrize("defect", ["exit", "hang"])
@pytest.mark.parametrize("healthy_boots", range(5))
def test_a_deploy_that_fails_at_any_boot_is_one_incident(defect, healthy_boots, monkeypatch):
    monkeypatch.setattr("n8n_scaler.controller.observer.MAIN_BOOT_TIMEOUT", 20.0)
    settings = replace(SETTINGS, workers=Workers(max=3, boot_timeout=8.0))
    with DaemonOnFakes(settings, webhook=True) as stage:
        stage.world.defects.extend([None] * healthy_boots + [defect] * 50)
        stage.deploy("main", "webhook", "worker", **UPGRADE)
        assert failures(stage) == []
        outcome = stage.outcome()
        assert (outcome.ok, failures(stage)) == (False, [outcome.message])


def test_a_deploy_whose_definitions_were_removed_while_no_daemon_ran_is_an_incident():
    with DaemonOnFakes(SETTINGS) as stage:
        stage.deploy("worker")
        stage.world.staged.clear()
        stage.replace_daemon()
        stage.replace_daemon()
        (failure,) = failures(stage)
        assert "cannot go on" in failure


@pytest.mark.parametrize("defect", ["exit", "instant", "oom"])
def test_a_main_that_does_not_come_up_can_be_deployed_back(defect):
    with DaemonOnFakes(replace(SETTINGS, workers=Workers(boot_timeout=8.0))) as stage:
        world, old = stage.world, stage.world.of("main")[0].container
        world.defects.append(defect)
        stage.deploy("main", "worker", **UPGRADE)
        assert not stage.outcome().ok
        world.staged.clear()
        stage.deploy("main", image=old.image, image_id=old.image_id)
        assert stage.outcome().ok
        assert [box.container.image for box in world.of("main")] == [old.image]


@pytest.mark.parametrize("same_daemon", [True, False])
@pytest.mark.parametrize("seen_for", [0, 0.2, 0.5, 0.8])
def test_a_main_that_crashes_faster_than_the_loop_looks_fails_the_deploy(seen_for, same_daemon):
    with DaemonOnFakes(SETTINGS) as stage:
        world = stage.world
        stage.deploy("main", "worker", **UPGRADE)
        assert stage.run(30, until=lambda: world.of("main")[-1].container.image_id == "new")
        stage.run(seen_for)
        world.defects.extend(["loop"] * 200)
        world.end(world.of("main")[-1], 1, restarting=True)
        world.sleep(3)
        if not same_daemon:
            stage.replace_daemon()
        assert stage.run(20, until=lambda: failures(stage))
        assert EventKind.WORKER_CRASHED not in {event.kind for event in stage.events}


def test_a_deploy_replaces_a_worker_that_is_stopped():
    with DaemonOnFakes(SETTINGS, replicas=2) as stage:
        world = stage.world
        world.end(world.workers[0], 0)
        stage.run(1)
        stage.deploy("worker")
        assert stage.outcome().ok
        assert [box.container.config_hash for box in world.workers] == ["second"] * 2


def test_a_surge_worker_that_fails_to_boot_ends_the_deploy_before_any_worker_is_touched():
    with DaemonOnFakes(SETTINGS, runner=True) as stage:
        world, before = stage.world, ids(stage.world, "worker", "runner")
        world.defects.extend(["exit"] * 50)
        stage.deploy("worker")
        assert "shop-worker-2 exited while booting" in stage.outcome(within=20).message
        assert (ids(world, "worker", "runner"), world.staged) == (before, {})


def test_an_old_worker_that_its_owner_starts_beside_its_replacement_is_drained_again():
    with DaemonOnFakes(SETTINGS, runner=True) as stage:
        world = stage.world
        (old,) = world.workers
        stage.restart()
        assert stage.run(30, until=lambda: len(world.workers) == 3)
        world.start(old)
        world.enqueue(6, seconds=9)
        assert stage.outcome().ok
        assert (old in world.workers, world.harm) == (False, [])

"""Single stories of the whole daemon on the pretend stack."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Drain, ScaleIn, Settings, Workers
from n8n_scaler.domain.decision import Reason
from tests.support.daemon_on_fakes import Rehearsal

SETTINGS = Settings(workers=Workers(max=3), scale_in=ScaleIn(after=3.0), drain=Drain(patience=8.0))


def bounded(**bounds):
    return replace(SETTINGS, workers=Workers(**bounds))


def stop_as_the_user(world):
    for box in world.workers:
        if box.status == "running":
            world.announce("kill", box, signal="15")
            world.end(box, 0)


@pytest.mark.parametrize("jump", [-86400, -600, 600, 86400])
@pytest.mark.parametrize("when", [0, 1, 6], ids=["idle", "booting", "busy"])
def test_scaling_goes_on_when_the_wall_clock_jumps(jump, when):
    with Rehearsal(SETTINGS) as stage:
        world = stage.world
        world.enqueue(20, seconds=3)
        stage.run(when)
        stage.clock.wall_offset += jump
        assert stage.run(20, until=lambda: len(world.serving) == 3)
        assert stage.run(300, until=lambda: len(world.workers) == 1)
        assert (world.unfinished, world.harm) == (0, [])


def test_a_restart_under_load_replaces_every_worker_and_capacity_never_dips():
    with Rehearsal(SETTINGS, replicas=3) as stage:
        world, fleet, ready = stage.world, stage.daemon.fleet, []
        before = {box.name: box.id for box in world.workers}
        world.enqueue(100, seconds=4)
        stage.after_step = lambda: ready.append(len(world.serving))
        stage.restart()
        assert stage.run(120, until=lambda: not fleet.rollout)
        after = {box.name: box.id for box in world.workers}
        assert after.keys() == before.keys()
        assert not after.items() & before.items()
        assert (min(ready), max(ready), world.harm) == (3, 4, [])


def test_a_restart_leaves_alone_a_busy_worker_whose_timeout_is_too_short():
    with Rehearsal(SETTINGS, timeout=30) as stage:
        (own,) = stage.world.workers
        stage.world.enqueue(1, seconds=45)
        stage.run(1)
        stage.restart()
        assert stage.run(40, until=lambda: not stage.daemon.fleet.rollout)
        assert own.live and own.jobs
        assert stage.world.harm == []


@pytest.mark.parametrize("first_step", [22, 92], ids=["draining", "succeeding"])
def test_a_daemon_killed_at_any_step_of_a_restart_signals_once_and_leaves_no_trace(first_step):
    for steps in range(first_step, first_step + 12):
        with Rehearsal(SETTINGS) as stage:
            world = stage.world
            world.enqueue(1, seconds=9)
            stage.restart()
            stage.run(steps / 10)
            stage.replace_daemon()
            stage.run(16)
            left = [(box.name, box.live, box.restart["Name"]) for box in world.workers]
            assert (left, world.harm) == ([("shop-worker-1", True, "unless-stopped")], [])


def test_a_parked_worker_is_not_woken_when_the_user_stops_the_service():
    with Rehearsal(bounded(min=1), replicas=2) as stage:
        stage.run(10)
        stop_as_the_user(stage.world)
        assert not stage.run(20, until=lambda: stage.world.serving)
        assert stage.decision.reason is Reason.STACK_STOPPED


def test_an_extra_that_is_the_last_of_its_service_stays():
    with Rehearsal(bounded(max=2)) as stage:
        world = stage.world
        world.enqueue(4, seconds=3)
        assert stage.run(10, until=lambda: len(world.serving) == 2)
        own = world.boxes.pop(world.workers[0].id)
        world.announce("destroy", own)
        stage.run(30)
        assert (len(world.serving), world.harm) == (1, [])


def test_restarting_a_lone_worker_of_concurrency_one_never_runs_two():
    with Rehearsal(bounded(), concurrency=1) as stage:
        world = stage.world
        world.enqueue(50, seconds=2)
        stage.run(15)
        stage.restart()
        assert not stage.run(30, until=lambda: len(world.serving) > 1)


def test_the_cover_stays_until_the_old_worker_is_back_from_a_failed_successor():
    with Rehearsal(SETTINGS) as stage:
        stage.world.dooms.extend([False, True])
        stage.restart()
        assert not stage.run(30, until=lambda: not stage.world.serving)


def test_a_worker_stopped_as_its_successor_boots_is_left_stopped_and_alone():
    with Rehearsal(SETTINGS) as stage:
        world = stage.world
        (old,) = world.workers
        stage.restart()
        assert stage.run(30, until=lambda: not old.live and sum(b.live for b in world.workers) == 2)
        stage.run(0.5)
        stop_as_the_user(world)
        stage.run(30)
        assert [(box.name, box.status) for box in world.workers] == [("shop-worker-1", "exited")]


def test_a_daemon_killed_at_any_step_of_a_failed_wake_does_not_strand_the_worker():
    for steps in range(25, 40):
        with Rehearsal(bounded(min=0)) as stage:
            stage.run(6)
            stage.world.dooms.append(True)
            stage.world.enqueue(1, seconds=1)
            stage.run(steps / 10)
            stage.replace_daemon()
            assert stage.run(60, lambda w=stage.world: not w.unfinished), stage.decision.message


def test_a_restart_that_fails_on_a_worker_being_parked_does_not_strand_it():
    with Rehearsal(bounded(min=0)) as stage:
        world = stage.world
        assert stage.run(10, until=lambda: not world.serving)
        world.dooms.append(True)
        stage.restart()
        stage.run(10)
        world.enqueue(1, seconds=1)
        assert stage.run(60, until=lambda: not world.unfinished), stage.decision.message


def test_a_failed_successor_that_a_new_daemon_finds_is_undone_and_not_also_healed():
    for steps in range(6):
        with Rehearsal(SETTINGS) as stage:
            world = stage.world
            world.dooms.extend([False, True])
            stage.restart()
            assert stage.run(30, until=lambda w=world: any(box.exit_code for box in w.workers))
            stage.run(steps / 10)
            stage.replace_daemon()
            stage.run(20)
            left = [(box.name, box.live, box.restart["Name"]) for box in world.workers]
            assert left == [("shop-worker-1", True, "unless-stopped")]

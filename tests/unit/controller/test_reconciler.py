"""Scaling and healing: single stories of the whole daemon on a fake stack."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Drain, Recycle, ScaleIn, Settings, Workers
from n8n_scaler.control.messages import Resume, Scale
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.events import EventKind
from n8n_scaler.runtime.container import Status
from n8n_scaler.runtime.interface import Change
from tests.support.daemon_on_fakes import DaemonOnFakes

SETTINGS = Settings(workers=Workers(max=3), scale_in=ScaleIn(after=3.0), drain=Drain(patience=8.0))


def bounded(**bounds):
    return replace(SETTINGS, workers=Workers(**bounds))


def with_an_extra(stage):
    stage.ask(Scale(2))
    assert stage.run(10, until=lambda: len(stage.world.serving) == 2)
    stage.run(1)
    return stage.world.serving


def kinds(stage):
    return [event.kind for event in stage.events]


@pytest.mark.parametrize("jump", [-86400, -600, 600, 86400])
@pytest.mark.parametrize("when", [0, 1, 6], ids=["idle", "booting", "busy"])
def test_scaling_goes_on_when_the_wall_clock_jumps(jump, when):
    with DaemonOnFakes(SETTINGS) as stage:
        world = stage.world
        world.enqueue(20, seconds=3)
        stage.run(when)
        world.wall_offset += jump
        assert stage.run(20, until=lambda: len(world.serving) == 3)
        assert stage.run(300, until=lambda: len(world.workers) == 1)
        assert (world.unfinished, world.harm) == (0, [])


@pytest.mark.parametrize("missing", [None, "database", "event log"])
def test_scale_in_waits_for_a_subworkflow_that_nobody_awaits(missing):
    with DaemonOnFakes(SETTINGS, runner=True) as stage:
        world = stage.world
        stage.database.reachable = missing != "database"
        stage.runtime.logs_are_readable = missing != "event log"
        _, extra = with_an_extra(stage)
        world.enqueue(2, seconds=0.2, child_seconds=45)
        stage.ask(Scale(1))
        stage.run(40)
        assert extra.live and extra.children
        assert stage.run(15, until=lambda: len(world.workers) == 1)
        assert (world.unfinished, world.harm) == (0, [])


def test_a_worker_whose_emptiness_cannot_be_known_stays_and_the_decision_says_so():
    with DaemonOnFakes(SETTINGS) as stage:
        _, extra = with_an_extra(stage)
        stage.database.reachable = stage.runtime.logs_are_readable = False
        stage.ask(Scale(1))
        stage.run(30)
        assert extra.live
        assert stage.decision.reason is Reason.DRAIN_DEFERRED
        assert "cannot be known" in stage.decision.message


def test_a_cordoned_worker_is_taken_back_instead_of_booting_another():
    with DaemonOnFakes(bounded(max=2)) as stage:
        world, workers = stage.world, with_an_extra(stage)
        world.enqueue(2, seconds=40)
        stage.ask(Scale(1))
        assert stage.run(3, until=lambda: world.cordoned)
        world.enqueue(10, seconds=5)
        stage.ask(Resume())
        assert stage.run(3, until=lambda: not world.cordoned)
        assert world.workers == world.serving == workers


def test_an_empty_worker_that_does_not_exit_is_stopped():
    with DaemonOnFakes(SETTINGS) as stage:
        _, extra = with_an_extra(stage)
        extra.never_exits = True
        stage.ask(Scale(1))
        stage.run(9)
        assert extra.container.running and not extra.live
        assert stage.run(9, until=lambda: extra not in stage.world.workers)
        assert "did not exit, and was stopped" in stage.log


def test_a_container_that_is_slow_to_follow_its_process_out_raises_no_alarm():
    with DaemonOnFakes(SETTINGS) as stage:
        _, extra = with_an_extra(stage)
        extra.never_exits = extra.n8n_has_exited = True
        stage.ask(Scale(1))
        assert stage.run(5, until=lambda: not extra.live)
        stage.runtime.logs_are_readable = stage.database.reachable = False
        stage.run(5)
        stage.world.end(extra, 0)
        stage.run(3)
        assert kinds(stage).count(EventKind.DRAIN_FINISHED) == 1
        assert EventKind.FORCED_KILL not in kinds(stage)


def test_a_bad_exit_is_not_called_a_clean_drain():
    with DaemonOnFakes(SETTINGS) as stage:
        _, extra = with_an_extra(stage)
        extra.never_exits = True
        stage.ask(Scale(1))
        assert stage.run(5, until=lambda: not extra.live)
        stage.world.end(extra, 1)
        stage.run(3)
        assert EventKind.DRAIN_FAILED in kinds(stage)
        assert EventKind.DRAIN_FINISHED not in kinds(stage)


def test_the_drain_limit_cuts_work_off_and_names_it_but_not_before_the_grace_period():
    with DaemonOnFakes(replace(SETTINGS, drain=Drain(limit=1.0))) as stage:
        _, extra = with_an_extra(stage)
        stage.world.enqueue(2, seconds=60)
        stage.ask(Scale(1))
        stage.run(12)
        (job,) = extra.jobs
        assert stage.run(8, until=lambda: f"cutting off executions {job.id}." in stage.log)


def test_one_job_wakes_one_worker():
    with DaemonOnFakes(bounded(min=0), runner=True) as stage:
        world = stage.world
        stage.run(10)
        assert not any(box.container.running for box in (*world.workers, *world.of("runner")))
        world.enqueue(1, seconds=5)
        assert not stage.run(6, until=lambda: sum(box.live for box in world.workers) > 1)
        (worker,) = world.serving
        assert worker.jobs and world.runners_of(worker)


def test_a_parked_worker_that_cannot_be_copied_is_started_as_it_is():
    with DaemonOnFakes(bounded(min=0), runner=True) as stage:
        (own,) = stage.world.workers
        stage.runtime.not_copyable = "Its image is gone."
        stage.run(40)
        stage.world.enqueue(1, seconds=5)
        assert stage.run(6, until=lambda: own.jobs)
        assert stage.world.runners_of(own)


def test_a_frozen_worker_is_replaced_and_what_it_swallowed_runs_once():
    with DaemonOnFakes(bounded(max=1, stuck_after=8.0)) as stage:
        world = stage.world
        (frozen,) = world.workers
        world.freeze(frozen)
        world.enqueue(1, seconds=1)
        stage.run(3)
        world.enqueue(1, seconds=1)
        assert stage.run(8, until=lambda: stage.decision.reason is Reason.WORKERS_STUCK)
        assert len(frozen.swallowed) == 1
        assert stage.run(40, until=lambda: not world.unfinished)
        assert frozen not in world.serving
        assert world.harm == []


def test_a_worker_that_thaws_keeps_the_jobs_that_it_swallowed():
    with DaemonOnFakes(bounded(min=2, stuck_after=60.0)) as stage:
        world, (frozen, _) = stage.world, with_an_extra(stage)
        world.freeze(frozen)
        world.enqueue(2, seconds=1)
        stage.run(30)
        frozen.frozen = False
        stage.run(10)
        assert (world.unfinished, world.harm) == (0, [])


def test_a_paused_worker_is_never_killed():
    with DaemonOnFakes(bounded(max=1, stuck_after=5.0)) as stage:
        (paused,) = stage.world.workers
        stage.world.freeze(paused)
        paused.change(status=Status.PAUSED)
        stage.world.announce(paused)
        stage.run(2)
        stage.world.enqueue(3, seconds=1)
        stage.run(60)
        assert (paused.container.status, stage.world.unfinished) == (Status.PAUSED, 0)
        assert "docker unpause" in stage.daemon.latest[1].workers.members[0].note


def test_a_parked_worker_is_not_woken_when_the_user_stops_the_service():
    with DaemonOnFakes(bounded(min=1), replicas=2) as stage:
        assert stage.run(10, until=lambda: len(stage.world.serving) == 1)
        stage.run(3)
        stage.world.stop_as_the_user("worker")
        assert not stage.run(20, until=lambda: stage.world.serving)
        assert stage.decision.reason is Reason.STACK_STOPPED


def test_an_extra_that_is_the_last_of_its_service_stays():
    with DaemonOnFakes(bounded(max=2)) as stage:
        world, (own, extra) = stage.world, with_an_extra(stage)
        stage.ask(Resume())
        world.announce(world.boxes.pop(own.container.id), Change.REMOVED)
        stage.run(30)
        assert (world.serving, world.harm) == ([extra], [])


def test_a_view_that_nothing_confirms_is_no_reading():
    with DaemonOnFakes(SETTINGS) as stage:
        stage.world.sleep(60)
        stage.daemon.tick()
        assert stage.decision.reason is Reason.DOCKER_UNREACHABLE


def test_an_extra_whose_runner_cannot_be_made_never_takes_a_job():
    with DaemonOnFakes(SETTINGS, runner=True) as stage:
        stage.runtime.refused_service = "runner"
        stage.world.enqueue(30, seconds=5)
        assert not stage.run(20, until=lambda: len(stage.world.serving) > 1)
        assert stage.decision.reason is Reason.CRASH_LOOP
        assert "no space left" in stage.decision.message


def test_a_worker_that_its_owner_stops_while_it_is_recycled_stays_stopped():
    with DaemonOnFakes(replace(SETTINGS, recycle=Recycle(age=1002.0))) as stage:
        world = stage.world
        world.enqueue(1, seconds=600)
        assert stage.run(15, until=lambda: world.cordoned)
        world.stop_as_the_user("worker")
        assert not stage.run(30, until=lambda: any(box.live for box in world.workers))
        assert not stage.daemon.busy


def test_a_worker_that_exits_before_any_tick_sees_it_earns_a_pause_before_the_next():
    with DaemonOnFakes(SETTINGS) as stage:
        stage.world.defects.extend(["instant"] * 9)
        stage.ask(Scale(2))
        stage.run(4)
        assert len(stage.world.defects) == 8
        assert kinds(stage).count(EventKind.BOOT_FAILED) == 1


def test_a_slow_boot_does_not_count_as_time_without_asking_for_jobs():
    with DaemonOnFakes(bounded(min=2, stuck_after=30.0)) as stage:
        assert stage.run(3, until=lambda: len(stage.world.workers) == 2)
        extra = stage.world.workers[1]
        extra.defect, extra.hesitates = "hang", True
        stage.run(60)
        extra.defect = None
        assert not stage.run(3, until=lambda: stage.decision.reason is Reason.WORKERS_STUCK)
        assert extra.ready

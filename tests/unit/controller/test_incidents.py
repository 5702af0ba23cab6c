"""What is said when something else costs an execution: stories on a fake stack."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import ScaleIn, Settings, Workers
from n8n_scaler.control.messages import Resume, Scale
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.events import INCIDENTS, EventKind
from n8n_scaler.domain.health import Health
from n8n_scaler.runtime.interface import Change
from tests.support.daemon_on_fakes import DaemonOnFakes

SETTINGS = Settings(workers=Workers(max=3), scale_in=ScaleIn(after=3.0))


def incidents(stage):
    return [event for event in stage.events if event.kind in (*INCIDENTS, EventKind.RECOVERED)]


def busy_worker(stage, jobs=2):
    stage.world.keeps_dead_jobs = True
    assert stage.run(60, until=lambda: stage.world.serving)
    stage.run(1)
    stage.world.enqueue(jobs, seconds=50)
    stage.run(2)
    return stage.world.serving[0]


@pytest.mark.parametrize("restarting", [False, True], ids=["stays down", "restart policy"])
def test_a_death_names_its_cause_and_what_it_cost(restarting):
    with DaemonOnFakes(replace(SETTINGS, workers=Workers(max=1))) as stage:
        stage.world.end(busy_worker(stage), 137, oom=True, restarting=restarting)
        # It may be running again before any tick sees it down.
        stage.world.sleep(1.5)
        stage.run(10)

        (death,) = incidents(stage)
        assert death.message == (
            "shop-worker-1 ran out of memory (the server had none left). "
            'That cost 2 executions, which n8n will not run again: 2 of "Orders".'
        )
        assert [each.url for each in death.executions] == [
            f"http://localhost:5678/workflow/orders/executions/{number}" for number in (1, 2)
        ]
        snapshot = stage.daemon.latest[1]
        assert (snapshot.queue.running, snapshot.queue.lost, snapshot.workflows) == (0, 2, ())


def test_without_postgres_a_death_gives_ids():
    with DaemonOnFakes(SETTINGS) as stage:
        stage.database.reachable = False
        stage.world.end(busy_worker(stage, 1), 1)
        stage.run(3)
        (death,) = incidents(stage)
        assert "crashed with status 1" in death.message
        assert "1 of workflow orders" in death.message


def test_a_workflow_that_was_running_at_two_deaths_is_pointed_out():
    with DaemonOnFakes(SETTINGS) as stage:
        for _ in range(2):
            stage.world.end(busy_worker(stage, 1), 137)
            stage.run(3)
        first, second = incidents(stage)
        assert "Look at" not in first.message
        assert 'Look at "Orders": it was running at 2 of the last 2' in second.message
        assert [each.id for each in second.executions] == [2]


@pytest.mark.parametrize("jobs", [0, 2])
def test_the_owners_stop_is_an_incident_only_if_it_cut_work_off(jobs):
    with DaemonOnFakes(SETTINGS) as stage:
        busy_worker(stage, jobs)
        stage.world.stop_as_the_user("worker")
        stage.run(30)
        told = [(event.kind, len(event.executions)) for event in incidents(stage)]
        assert told == [(EventKind.EXECUTIONS_LOST, 2)] * bool(jobs)


def test_scaling_a_restart_and_a_deploy_are_no_incidents():
    with DaemonOnFakes(SETTINGS, runner=True, webhook=True) as stage:
        stage.world.enqueue(20, seconds=3, child_seconds=2)
        stage.run(60)
        stage.restart()
        assert stage.outcome().ok
        stage.deploy("main", "webhook", "worker")
        assert stage.outcome().ok
        stage.run(30)
        assert incidents(stage) == []


@pytest.mark.parametrize(
    ("service", "kind"), [("main", EventKind.MAIN_DOWN), ("webhook", EventKind.PROCESSORS_DOWN)]
)
def test_a_hang_is_told_once_and_so_is_its_end(service, kind):
    with DaemonOnFakes(SETTINGS, webhook=True) as stage:
        (box,) = stage.world.of(service)
        box.frozen = True
        stage.run(120)
        box.frozen = False
        stage.run(30)
        hang, end = incidents(stage)
        assert (hang.kind, end.kind) == (kind, EventKind.RECOVERED)
        assert "does not answer" in hang.message


def test_a_main_that_is_slow_for_a_moment_is_no_incident():
    with DaemonOnFakes(SETTINGS) as stage:
        (main,) = stage.world.of("main")
        main.frozen = True
        assert stage.run(15, until=lambda: stage.daemon.latest[1].mains[0].health is Health.HUNG)
        main.frozen = False
        stage.run(60)
        assert incidents(stage) == []


@pytest.mark.parametrize(
    ("failed_boots", "said"), [(0, "ran out of memory"), (20, "keeps crashing")]
)
def test_a_main_that_its_restart_policy_brings_back_is_told_of_once(failed_boots, said):
    with DaemonOnFakes(SETTINGS) as stage:
        stage.world.defects.extend(["exit"] * failed_boots)
        stage.world.end(stage.world.of("main")[0], 137, oom=True, restarting=True)
        stage.run(200)
        down, end = incidents(stage)
        assert said in down.message
        assert end.kind is EventKind.RECOVERED


@pytest.mark.parametrize(("services", "told"), [(["main"], 1), (["main", "worker"], 0)])
def test_a_stopped_main_is_an_incident_unless_the_stack_went_with_it(services, told):
    with DaemonOnFakes(SETTINGS) as stage:
        stage.world.stop_as_the_user(*services)
        stage.run(60)
        assert [event.kind for event in incidents(stage)] == [EventKind.MAIN_DOWN] * told


def test_it_gives_way_to_a_tool_that_keeps_removing_its_workers():
    with DaemonOnFakes(SETTINGS) as stage:
        world = stage.world
        stage.ask(Scale(2))
        for _ in range(3):
            assert incidents(stage) == []
            assert stage.run(30, until=lambda: len(world.serving) == 2)
            stage.run(1)
            extra = world.serving[1]
            world.announce(extra, Change.STOP_REQUESTED)
            world.end(extra, 0)
            # Compose removes it before any tick has seen it stopped.
            del world.boxes[extra.container.id]
            world.announce(extra, Change.REMOVED)
            stage.run(4)
        stage.run(60)
        assert [event.kind for event in incidents(stage)] == [EventKind.OTHER_SCALER]
        assert (len(world.workers), stage.decision.reason) == (1, Reason.OTHER_SCALER)

        stage.ask(Resume())
        world.enqueue(10, seconds=20)
        assert stage.run(10, until=lambda: len(world.workers) > 1)


def test_the_snapshot_names_what_waits_and_runs():
    with DaemonOnFakes(replace(SETTINGS, workers=Workers(max=1))) as stage:
        stage.world.enqueue(1, seconds=1, child_seconds=50)
        stage.world.enqueue(5, seconds=50)
        stage.run(5)
        snapshot = stage.daemon.latest[1]
        (load,) = snapshot.workflows
        assert (load.name, load.waiting, load.jobs, load.running) == ("Orders", 3, 2, 3)
        assert {each.id for each in snapshot.workers.members[0].executions} == {2, 3, 7}


def test_a_drained_worker_is_not_blamed_for_a_job_that_a_stranger_runs():
    with DaemonOnFakes(SETTINGS) as stage:
        world = stage.world
        stage.ask(Scale(3))
        assert stage.run(30, until=lambda: len(world.serving) == 3)
        stage.runtime.read_log = lambda *_: ""
        extra = world.serving[-1]
        extra.never_exits = True
        stage.ask(Scale(2))
        assert stage.run(10, until=lambda: extra.signalled and not world.fenced)
        # As when it exits while it is being looked at.
        stage.runtime.logs_are_readable = False
        world.enqueue(1, seconds=50)
        stage.run(5)
        extra.never_exits = False
        stage.run(5)
        assert (len(world.workers), incidents(stage)) == (2, [])

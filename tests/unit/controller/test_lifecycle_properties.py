"""The whole daemon, through whatever may happen in whatever order, and killed at any step."""

import itertools
import random
from contextlib import suppress
from dataclasses import fields

import pytest

from n8n_scaler.config.schema import Drain, ScaleIn, Settings, Workers
from n8n_scaler.control.messages import Resume, Scale
from n8n_scaler.controller import reconciler
from n8n_scaler.domain.decision import Action
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.lifecycle import TRANSITIONS, Conditions, Goal, State, Step, next_step
from n8n_scaler.runtime.marks import Intent
from tests.support.daemon_on_fakes import DaemonOnFakes

MOST = 3


class Story:
    """Each event lets some time pass, so that the next lands at any point of a start or a drain."""

    def __init__(self, stage, rng, fewest):
        self.stage, self.world, self.rng, self.fewest = stage, stage.world, rng, fewest
        self.names = sorted(box.name for box in self.world.boxes.values())
        stage.after_tick = self.check

    def jobs_arrive(self):
        choose = self.rng.choice
        self.world.enqueue(choose([12, 5, 1]), choose([2, 0.2, 7]), choose([0, 0, 4]))

    def a_boot_will_fail(self):
        if not self.world.defects:
            defect = self.rng.choice(["exit", "instant", "oom", "hang"])
            self.world.defects.extend([None] * self.rng.randint(0, 2) + [defect])

    def something_dies(self):
        """By preference something new, since that is the harder case."""
        boxes = [*self.world.workers, *self.world.of("runner"), *self.world.of("main")]
        running = [
            b
            for b in boxes
            if b.container.running and (b.container.service != "main" or not b.ready)
        ]
        if running:
            box = self.rng.choice([b for b in running if not b.ready] or running)
            restarting = box.restarts and not box.container.mark and self.rng.random() < 0.3
            self.world.end(box, 137, oom=self.rng.random() < 0.4, restarting=restarting)

    def the_user_stops_and_starts_the_workers(self):
        self.world.stop_as_the_user("worker")
        self.stage.run(self.rng.choice([1, 6]))
        if self.rng.random() < 0.5:
            self.a_deploy_starts()
            self.stage.run(3)
        self.start_as_the_user("worker")

    def start_as_the_user(self, service):
        boxes = self.world.of(service)
        for box in boxes:
            container = box.container
            if not (container.running or container.temporary):
                self.world.start(box)

    def a_reading_is_missing(self):
        if self.rng.random() < 0.5:
            self.world.redis_up = False
        else:
            self.stage.host.cpu_percent = None
        self.stage.run(self.rng.choice([0.3, 3]))
        self.world.redis_up, self.stage.host.cpu_percent = True, 20.0

    def the_count_is_set(self):
        self.stage.ask(self.rng.choice([Scale(0), Scale(1), Scale(MOST), Resume()]))

    def a_restart_starts(self):
        with suppress(ScalerError):
            self.stage.restart()

    def a_deploy_starts(self):
        if not self.stage.daemon.rollouts.current:
            services = self.rng.choice([("worker",), ("main", "worker")])
            with suppress(ScalerError):
                self.stage.deploy(*services, config_hash=f"hash-{self.rng.random()}")

    def the_daemon_will_be_killed(self):
        self.stage.runtime.kill_after = self.stage.runtime.changes + self.rng.randint(1, 9)

    def check(self):
        assert not self.world.harm, self.world.harm[0]
        if not self.world.redis_up or self.stage.host.cpu_percent is None:
            assert self.stage.decision.action is not Action.SCALE_IN, "scaled in on an unknown"
        # Each daemon may add a surge worker before the last one's has been drained.
        running = {box.name for box in self.world.workers if box.container.running}
        assert len(running) <= MOST + 1 + self.stage.deaths

    def is_as_written(self):
        world = self.world
        parked = [box for box in world.workers if not box.container.running]
        return (
            not (world.unfinished or self.stage.daemon.busy)
            and sorted(box.name for box in world.boxes.values()) == self.names
            and len(world.serving) == self.fewest
            and all(box.container.mark and box.container.mark.intent == "parked" for box in parked)
            and not any(box.container.mark for box in world.boxes.values() if box.container.running)
            and all(len(world.runners_of(box)) == len(world.of("runner")) for box in world.serving)
        )

    def settle(self):
        """Left in peace, every job runs and the stack returns to what Compose made."""
        self.world.defects.clear()
        for box in self.world.boxes.values():
            box.defect = None
        self.stage.ask(Resume())
        self.stage.run(12)
        self.start_as_the_user("main")
        self.start_as_the_user("worker")
        assert self.stage.run(900, self.is_as_written), self.stage.log[-3000:]


def settings_for(fewest):
    workers = Workers(min=fewest, max=MOST, boot_timeout=5.0)
    return Settings(workers=workers, scale_in=ScaleIn(2.0, 2.0), drain=Drain(patience=8.0))


def play(seed):
    rng = random.Random(seed)
    replicas, fewest, runner = rng.choice(
        [(1, 1, True), (2, 1, False), (1, 0, True), (2, 2, False)]
    )
    with DaemonOnFakes(settings_for(fewest), replicas=replicas, runner=runner) as stage:
        story = Story(stage, rng, fewest)
        events = [
            *[story.jobs_arrive, story.something_dies, story.the_daemon_will_be_killed] * 2,
            story.a_boot_will_fail,
            story.the_user_stops_and_starts_the_workers,
            story.a_reading_is_missing,
            story.the_count_is_set,
            story.a_restart_starts,
            story.a_deploy_starts,
        ]
        for _ in range(20):
            rng.choice(events)()
            stage.run(rng.choice([0.1, 0.6, 1.5, 2.9, 4.3, 8]))
        story.settle()


def lose_a_new_main_unseen(ending):
    """Chance rarely hits the instant in which the old main is still there beside the new."""
    with DaemonOnFakes(settings_for(1)) as stage:
        world = stage.world
        stage.deploy("main", config_hash="second")
        assert stage.run(20, until=lambda: len(world.of("main")) == 2)
        new = world.of("main")[1]
        if ending is None:
            stage.runtime.mark(new.container, Intent.REPLACING)
        world.end(new, 1, **ending or {})
        stage.replace_daemon()
        stage.run(10)
        assert [box.container.config_hash for box in world.of("main")] == ["second"]


@pytest.fixture
def steps_taken(monkeypatch):
    taken = {(State.GONE, Step.START)}

    def recording(state, goal, conditions):
        step = next_step(state, goal, conditions)
        taken.add((state, step))
        return step

    monkeypatch.setattr(reconciler, "next_step", recording)
    return taken


def test_no_story_costs_an_execution_and_together_they_take_every_transition(steps_taken):
    for seed in range(45):
        try:
            play(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    for ending in ({}, {"oom": True}, {"restarting": True}, None):
        lose_a_new_main_unseen(ending)
    assert TRANSITIONS.keys() - steps_taken == set()


def scale_out_and_in(stage):
    stage.world.enqueue(8, seconds=3, child_seconds=2)


def park_and_wake(stage):
    stage.ask(Scale(0))
    stage.run(8)
    stage.world.enqueue(1, seconds=1)


def restart(stage):
    stage.world.enqueue(1, seconds=6)
    stage.restart()


def failing_restart(stage):
    stage.world.defects.extend([None, "exit"])
    stage.restart()


def deploy(stage):
    stage.deploy("main", "worker", "runner")


@pytest.mark.parametrize(
    "begin", [scale_out_and_in, park_and_wake, restart, failing_restart, deploy]
)
def test_a_daemon_killed_after_any_one_change_leaves_what_the_next_finishes(begin):
    for change in itertools.count(1):
        with DaemonOnFakes(settings_for(1), runner=True) as stage:
            story, (old,) = Story(stage, None, 1), stage.world.workers
            stage.runtime.kill_after = change
            begin(stage)
            stage.run(15)
            story.settle()
            if begin in (restart, deploy):
                assert old not in stage.world.workers, change
            if not stage.deaths:
                break
    assert change > 8


def test_every_step_that_can_be_chosen_is_in_the_table():
    chosen = set()
    for flags in itertools.product([False, True], repeat=len(fields(Conditions))):
        conditions = Conditions(*flags)
        for state, goal in itertools.product(set(State) - {State.GONE}, Goal):
            chosen.add((state, next_step(state, goal, conditions)))
    steps = {pair for pair in chosen if pair[1] not in (None, Step.REPORT_EXIT)}
    assert steps | {(State.GONE, Step.START)} == TRANSITIONS.keys()

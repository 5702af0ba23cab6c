"""Policy and fleet together, through whatever may happen in whatever order."""

from contextlib import suppress

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from n8n_scaler.config.schema import Drain, ScaleIn, Settings, Workers
from n8n_scaler.domain.decision import Action
from n8n_scaler.domain.errors import ScalerError
from tests.support.daemon_on_fakes import Rehearsal

MOST = 3
# Each rule lets some time pass, so that the next one lands at any point of a start or a drain.
moments = st.sampled_from([0.1, 0.3, 0.7, 1.5, 2.9, 4.3])
# The workers that Compose made, the minimum, and their shutdown timeout.
shapes = st.sampled_from([(1, 1, 3), (2, 1, 300), (1, 1, 300), (1, 0, 300), (2, 2, 3)])
# In the background: the seconds between jobs, and how long each runs.
streams = st.sampled_from([(5, 12), (0.3, 0.4), None])


class FleetMachine(RuleBasedStateMachine):
    stage = None

    @initialize(shape=shapes, stream=streams)
    def start(self, shape, stream):
        replicas, self.fewest, timeout = shape
        self.stream, self.next_job = stream, 0.0
        config = Settings(
            workers=Workers(min=self.fewest, max=MOST),
            scale_in=ScaleIn(after=2.0, max_after=2.0),
            drain=Drain(patience=8.0),
        )
        self.stage = Rehearsal(config, replicas=replicas, timeout=timeout)
        self.world = self.stage.world
        self.names = sorted(box.name for box in self.world.workers)
        self.stage.after_step, self.stage.after_tick = self.step, self.check_decision
        # The workers that must be ready, and the covers that may stand above the maximum.
        self.floor, self.covers = self.fewest, 0
        self.failed = False

    @rule(count=st.sampled_from([12, 5, 1]), seconds=st.sampled_from([2, 0.2, 7]), then=moments)
    def jobs_arrive(self, count, seconds, then):
        self.world.enqueue(count, seconds)
        self.wait(then)

    @rule(seconds=st.sampled_from([3, 8]))
    def time_passes(self, seconds):
        self.wait(seconds)

    @precondition(lambda self: not self.world.dooms)
    @rule(after_good_boots=st.integers(0, 1))
    def a_boot_will_fail(self, after_good_boots):
        self.world.dooms.extend([False] * after_good_boots + [True])

    @precondition(lambda self: self.world.serving)
    @rule(which=st.integers(0, MOST), then=moments)
    def a_worker_crashes(self, which, then):
        running = [box for box in self.world.workers if box.status == "running"]
        self.world.end(running[which % len(running)], 137)
        self.floor = 0
        self.wait(then)

    @rule(seconds=moments)
    def the_queue_is_unreadable(self, seconds):
        self.world.redis_up = False
        self.wait(seconds)
        self.world.redis_up = True

    @rule(seconds=moments)
    def the_cpu_is_unreadable(self, seconds):
        usual, self.stage.host.cpu_percent = self.stage.host.cpu_percent, None
        self.wait(seconds)
        self.stage.host.cpu_percent = usual

    @precondition(lambda self: not self.stage.daemon.fleet.rollout)
    @rule(then=moments)
    def a_rollout_starts(self, then):
        settled = self.settled()
        with suppress(ScalerError):
            self.stage.restart()
            self.covers += 1
            self.floor = len(self.world.serving) if settled else 0
        self.wait(then)

    @rule(mid_drain=st.booleans(), then=moments)
    def the_daemon_is_replaced(self, mid_drain, then):
        if mid_drain:
            self.wait(6, lambda: any(box.jobs and not box.live for box in self.world.workers))
        if not self.settled():
            self.floor = 0
        # One that was marked and never signalled goes back into service.
        self.covers += sum(box.live and "_" in box.name for box in self.world.workers)
        self.stage.replace_daemon()
        self.wait(then)

    def wait(self, seconds, until=lambda: False):
        self.failed = True
        reached = self.stage.run(seconds, until)
        self.failed = False
        return reached

    def settled(self):
        workers = self.world.workers
        at_rest = all(box in self.world.serving or "_parked_" in box.name for box in workers)
        unmarked = not any("_" in box.name for box in self.world.serving)
        return at_rest and unmarked and not self.stage.daemon.fleet.tasks.busy

    def check_decision(self):
        decision = self.stage.decision
        if not self.world.redis_up or self.stage.host.cpu_percent is None:
            assert decision.action is not Action.SCALE_IN, "scaled in on an unknown reading"
        self.covers += decision.action is Action.REPLACE

    def step(self):
        if self.stream and (now := self.stage.clock.monotonic()) >= self.next_job:
            self.next_job = now + self.stream[0]
            self.world.enqueue(1, self.stream[1])
        self.check_stack()

    def check_stack(self):
        world = self.world
        assert not world.harm, world.harm[0]
        live, ready = sum(box.live for box in world.workers), len(world.serving)
        rolling = self.stage.daemon.fleet.rollout
        if not rolling:
            self.floor = min(self.floor, self.fewest)
        if any(box.doomed for box in world.workers if not box.extra):
            self.floor = 0
        assert live <= MOST + self.covers, "above the maximum"
        assert not rolling or ready >= self.floor, "ready capacity dipped in a rollout"
        assert live >= self.floor, "below the minimum"
        if self.settled():
            self.floor, self.covers = min(ready, self.fewest), max(0, live - MOST)

    def as_written(self):
        workers = self.world.workers
        return (
            self.settled()
            and not self.world.unfinished
            and len(self.world.serving) == self.fewest
            and sorted(box.name.partition("_parked_")[0] for box in workers) == self.names
            and all(box.restart["Name"] == "unless-stopped" for box in self.world.serving)
        )

    def teardown(self):
        """Left in peace, every job runs and the stack returns to what Compose made."""
        if self.stage:
            with self.stage:
                if not self.failed:
                    self.stream = None
                    self.world.dooms.clear()
                    assert self.wait(400, self.as_written), self.stage.decision.message


TestFleet = FleetMachine.TestCase
TestFleet.settings = settings(
    max_examples=40,
    stateful_step_count=20,
    derandomize=True,
    database=None,
    # Shrinking takes minutes, and a story this short reads well enough as it is.
    phases=[Phase.generate],
    report_multiple_bugs=False,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

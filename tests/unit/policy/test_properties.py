"""What holds of every decision, whatever the readings."""

from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.config.schema import ScaleIn, Settings, Workers
from n8n_scaler.domain.decision import Action, Blocker, Reason
from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.snapshot import Overrides, Snapshot
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.state import PolicyState
from tests.support.policy_cases import host, pool, worker

USUAL = 10
STATES = [WorkerState.READY] * 16 + [WorkerState.CORDONED] * 3 + list(WorkerState)


def some_worker(random, number):
    state, extra = random.choice(STATES), number > 0 and random.random() < 0.8
    return worker(
        f"worker-{number}",
        state,
        extra=extra,
        concurrency=random.choice([USUAL, USUAL, 25]) if extra else USUAL,
        active_jobs=random.choice([0, 3, USUAL, None]),
        unresponsive_seconds=random.choice([0] * 19 + [9]),
        stale=extra and random.random() < 0.1,
        goal=random.choice([Goal.SERVE] * 6 + list(Goal)),
    )


def some_snapshot(random, now):
    def rarely(value, otherwise=None):
        return value if random.random() < 0.1 else otherwise

    waiting = random.choice([0, 0, 0, 3, 500])
    queue = QueueReading(waiting, random.choice([0, 4, 30]), min(waiting, 5), int(now * 3))
    reading = host(random.choice([10, 10, 99, None]), available=random.choice([1, 3, 24]) * GIB)
    return Snapshot(
        now=now,
        queue=rarely(None, queue),
        host=rarely(None, reading),
        workers=pool(*(some_worker(random, number) for number in range(random.randint(1, 6)))),
        rollout=rarely("replacing worker-0"),
        expected=rarely((ExpectedLoad(0, random.choice([-1, 9, 900]), 200, "every 5 min"),), ()),
        remote_workers=rarely(2, 0),
        database_free_connections=rarely(3),
        overrides=rarely(
            Overrides(min=random.randint(0, 2), max=random.randint(2, 7)), Overrides()
        ),
        blind=rarely(Blocker(Reason.DOCKER_UNREACHABLE, "away.")),
        no_starts=rarely(Blocker(Reason.CRASH_LOOP, "wait.")),
        no_drains=rarely(Blocker(Reason.DRAIN_DEFERRED, "wait.")),
    )


def ticks(config, snapshots):
    state = PolicyState()
    for snapshot in snapshots:
        decision, state = decide(snapshot, config, state)
        yield snapshot, decision


@st.composite
def histories(draw):
    fewest = draw(st.integers(0, 3))
    workers = Workers(
        min=fewest,
        max=draw(st.none() | st.integers(max(1, fewest), 6)),
        max_concurrency=draw(st.sampled_from([None, 25, 200])),
        spare_slots=draw(st.sampled_from([0, 0, 5, 500])),
        stuck_after=3.0,
    )
    config = Settings(workers=workers, scale_in=ScaleIn(after=draw(st.sampled_from([0.0, 2.0]))))
    random = draw(st.randoms(use_true_random=True))
    return config, [some_snapshot(random, float(second)) for second in range(40)]


def for_any_history(test):
    quick = settings(derandomize=True, max_examples=20, database=None, deadline=None)
    return quick(given(histories())(test))


@for_any_history
def test_bounds_hold(history):
    for snapshot, decision in ticks(*history):
        members, bounds = snapshot.workers.members, decision.bounds
        staying = [w for w in members if w.goal in (Goal.SERVE, Goal.REPLACE)]
        slots = sum(w.slots for w in staying if w.live)
        assert 0 <= bounds.min <= bounds.max
        if decision.add:
            assert (decision.action, decision.target) == (Action.SCALE_OUT, None)
            assert sum(w.state.running for w in members) + len(decision.add) <= bounds.max
            assert max(decision.add) <= (history[0].workers.max_concurrency or USUAL)
            assert slots + sum(decision.add) <= bounds.max * USUAL
        elif decision.action is Action.SCALE_OUT:
            (target,) = (w for w in members if w.name == decision.target)
            assert target not in staying
            assert slots + target.slots <= bounds.max * USUAL
        too_wide = sum(w.slots for w in staying) > bounds.max * USUAL
        stale = decision.reason is Reason.STALE_WORKER
        if decision.action is Action.SCALE_IN and not stale and not too_wide:
            assert sum(w.state.running for w in staying) > bounds.min


@for_any_history
def test_unknown_never_scales_in(history):
    for snapshot, decision in ticks(*history):
        cpu = snapshot.host and snapshot.host.cpu_percent
        if snapshot.queue is None or snapshot.blind or cpu is None:
            assert decision.action is not Action.SCALE_IN


@for_any_history
def test_blockers_are_obeyed_and_only_free_workers_are_chosen(history):
    for snapshot, decision in ticks(*history):
        if snapshot.no_starts:
            assert not decision.add
            assert decision.action is not Action.REPLACE
        if snapshot.no_drains:
            assert decision.action is not Action.SCALE_IN
        if decision.action in (Action.SCALE_IN, Action.REPLACE):
            (target,) = (w for w in snapshot.workers.members if w.name == decision.target)
            assert target.goal is Goal.SERVE
            assert target.state is WorkerState.READY or decision.reason is Reason.WORKER_CRASHED


@for_any_history
def test_the_same_inputs_give_the_same_decision(history):
    config, snapshots = history
    state = PolicyState()
    for snapshot in snapshots:
        decision, after = decide(snapshot, config, state)
        assert decide(snapshot, config, state) == (decision, after)
        state = after

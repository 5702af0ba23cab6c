"""Load stories, told in seconds. A worker has 10 slots and a budget of 1 GiB unless said."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Limits, ScaleIn, ScaleOut, Workers
from n8n_scaler.domain.decision import Action, Blocker, Bounds, Reason
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.lifecycle import StopCause, WorkerState
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import IDLE, Story, crew, host, jobs, outcome, stopped, worker

OUT, IN, HOLD = Action.SCALE_OUT, Action.SCALE_IN, Action.HOLD
BACKLOG = jobs(waiting=90, active=10)
FULL = crew(10)


def test_an_idle_stack_is_left_alone():
    assert {outcome(d) for d in Story().during(0, 60)} == {(HOLD, Reason.STEADY)}


@pytest.mark.parametrize(("cores", "at_once"), [(1, 1), (2, 1), (4, 2), (8, 3)])
def test_a_backlog_adds_what_it_needs_as_fast_as_the_cores_can_boot(cores, at_once):
    story = Story(workers=Workers(max=9))
    decision = story.at(0, queue=jobs(22, 10), workers=FULL, host=host(cores=cores))
    assert outcome(decision) == (OUT, Reason.BACKLOG)
    assert (decision.add, decision.wanted) == ((10,) * at_once, 4)


@pytest.mark.parametrize(
    ("age", "expected"), [(1, (HOLD, Reason.BOOTING)), (4, (OUT, Reason.BACKLOG))]
)
def test_the_next_boot_waits_until_the_last_is_nearly_done(age, expected):
    booting = worker("new", WorkerState.STARTING, extra=True, age_seconds=age)
    decision = Story().at(0, queue=BACKLOG, workers=(*FULL, booting), host=host(cores=2))
    assert outcome(decision) == expected


def computing(*percents):
    return tuple(
        worker(f"worker-{number}", extra=bool(number), active_jobs=3, cpu_percent=percent)
        for number, percent in enumerate(percents)
    )


@pytest.mark.parametrize(("cores", "running", "adds"), [(2, 3, True), (1, 3, False), (2, 1, False)])
def test_jobs_that_share_one_thread_get_another_core_though_slots_are_free(cores, running, adds):
    busy = {"queue": jobs(active=running), "workers": computing(100), "host": host(cores=cores)}
    outcomes = [outcome(decision) for decision in Story().during(0, 10, **busy)]
    assert outcomes[0] == (HOLD, Reason.STEADY)
    assert outcomes[-1] == ((OUT, Reason.WORKERS_BUSY) if adds else (HOLD, Reason.STEADY))


@pytest.mark.parametrize(("second", "reason"), [(95, Reason.CPU_PEGGED), (10, Reason.BACKLOG)])
def test_a_computing_worker_on_each_core_is_pegged_before_the_average_shows_it(second, reason):
    story = Story()
    story.during(0, 5, queue=jobs(active=6), workers=computing(95, second), host=host(cores=2))
    assert story.at(6, queue=jobs(30, 20, oldest=2)).reason is reason


def test_computing_workers_are_kept_though_their_jobs_would_fit_in_one():
    busy = {"queue": jobs(active=6), "workers": computing(60, 60), "host": host(cores=2)}
    assert Story().first(IN, 0, 90, **busy) is None


@pytest.mark.parametrize(("peak_seconds", "action"), [(1, HOLD), (2, OUT)])
def test_a_flicker_among_very_short_jobs_adds_nothing(peak_seconds, action):
    story = Story()
    for second in range(20 + peak_seconds):
        queue = replace(jobs(active=3 if second < 20 else 10), arrivals=30 * second)
        decision = story.at(second, queue=queue)
    assert decision.action is action


def test_nearly_full_slots_add_a_worker_before_anything_waits():
    story = Story()
    assert story.at(0, queue=jobs(active=5), workers=crew(5)).action is HOLD
    decision = story.at(1, queue=jobs(active=10), workers=FULL)
    assert (outcome(decision), decision.add) == ((OUT, Reason.NEARLY_FULL), (10,))


def test_a_booting_worker_is_supply():
    booting = worker("new", WorkerState.STARTING, extra=True)
    decision = Story().at(0, queue=jobs(waiting=4, active=10), workers=(*FULL, booting))
    assert outcome(decision) == (HOLD, Reason.BOOTING)


def test_a_draining_worker_is_not_supply():
    leaving = worker("old", WorkerState.DRAINING, extra=True)
    assert Story().at(0, queue=jobs(waiting=4, active=10), workers=(*FULL, leaving)).add == (10,)


def test_jobs_must_have_waited_for_as_long_as_configured():
    story = Story(scale_out=ScaleOut(after=5.0))
    early = story.during(0, 4, queue=BACKLOG, workers=FULL)
    assert {outcome(d) for d in early} == {(HOLD, Reason.BACKLOG_BRIEF)}
    assert story.at(5).action is OUT


def test_a_backlog_that_will_be_gone_before_a_boot_adds_nothing():
    story = Story(workers=Workers(max=3))
    story.at(0, queue=jobs(waiting=300, active=10), workers=FULL, overrides=Overrides(paused=True))
    story.at(1, queue=jobs(waiting=160, active=10))
    decision = story.at(2, queue=jobs(waiting=20, active=10), overrides=Overrides())
    assert outcome(decision) == (HOLD, Reason.BACKLOG_BRIEF)


def test_remote_workers_are_supply():
    busy = {"queue": jobs(waiting=2, active=30), "workers": FULL, "host": host(cores=8)}
    assert len(Story().at(0, **busy).add) == 3
    assert len(Story().at(0, **busy, remote_workers=2).add) == 1


@pytest.mark.parametrize(("count", "percent", "acts"), [(1, 90, {}), (2, 45, {}), (2, 20, {IN})])
def test_very_short_jobs_keep_the_workers_whose_cpu_they_need_and_add_none(count, percent, acts):
    story = Story()
    workers = tuple(replace(each, cpu_percent=percent) for each in crew(*[1] * count))
    queues = (replace(jobs(active=count), arrivals=15 * second) for second in range(90))
    decisions = [story.at(at, queue=queue, workers=workers) for at, queue in enumerate(queues)]
    assert {decision.action for decision in decisions} == {HOLD, *acts}


def test_pegged_cpu_holds_and_says_so_with_numbers():
    decision = Story().during(0, 20, queue=BACKLOG, workers=FULL, host=host(cpu=97))[-1]
    assert outcome(decision) == (HOLD, Reason.CPU_PEGGED)
    assert all(number in decision.message for number in ("90 jobs", "97%", "85%"))


def test_the_server_is_not_called_too_small_while_a_worker_boots():
    booting = (*FULL, worker("new", WorkerState.STARTING, extra=True, age_seconds=9))
    story = Story()
    decisions = story.during(0, 20, queue=BACKLOG, workers=booting, host=host(cpu=97))
    assert {outcome(d) for d in decisions} == {(HOLD, Reason.BOOTING)}
    assert story.at(21, workers=crew(10, 10)).reason is Reason.CPU_PEGGED


def test_a_spike_of_cpu_is_not_pegged():
    story = Story()
    story.during(0, 20)
    assert story.during(21, 22, queue=BACKLOG, workers=FULL, host=host(cpu=100))[-1].action is OUT


def test_pegged_cpu_must_fall_well_under_the_limit():
    just_under = {"queue": BACKLOG, "workers": FULL, "host": host(cpu=84)}
    assert Story().during(0, 30, **just_under)[-1].action is OUT
    story = Story()
    story.during(0, 30, host=host(cpu=100))
    assert {d.reason for d in story.during(31, 90, **just_under)} == {Reason.CPU_PEGGED}
    assert story.during(91, 120, host=host(cpu=40))[-1].action is OUT


def test_what_our_own_boots_burn_is_not_pegged():
    burning = host(cpu=100, boot_cpu=60)
    assert Story().during(0, 20, queue=BACKLOG, workers=FULL, host=burning)[-1].action is OUT


@pytest.mark.parametrize(("leaving", "reason"), [(0, Reason.BACKLOG), (20, Reason.CPU_PEGGED)])
def test_a_sudden_full_cpu_holds_only_if_it_is_finishing_jobs(leaving, reason):
    story = Story()
    story.during(0, 20)
    queue = replace(jobs(20, 10, oldest=1), arrivals=30 + leaving)
    assert story.at(21, queue=queue, workers=FULL, host=host(cpu=99)).reason is reason


def test_a_boot_that_has_to_fight_for_cpu_is_followed_by_no_other_until_there_is_room():
    story = Story()
    story.during(0, 20)
    booting = (*FULL, worker("new", WorkerState.STARTING, extra=True, age_seconds=9))
    fought = story.during(21, 23, queue=BACKLOG, workers=booting, host=host(100, boot_cpu=25))
    assert {outcome(d) for d in fought} == {(HOLD, Reason.BOOTING)}
    both_full = {"queue": jobs(90, 20, oldest=2), "workers": crew(10, 10)}
    assert story.at(24, **both_full, host=host(cpu=99)).reason is Reason.CPU_PEGGED
    assert story.at(25, host=host(cpu=50)).action is OUT


def test_the_minimum_is_restored_whatever_the_cpu():
    decision = Story(workers=Workers(min=3)).during(0, 20, host=host(cpu=100))[-1]
    assert (outcome(decision), decision.add) == ((OUT, Reason.BELOW_MIN), (10, 10))


@pytest.mark.parametrize(("available", "added"), [(1535, 0), (1536, 1), (2560, 2)])
def test_only_as_many_are_added_as_memory_holds_beyond_the_reserve(available, added):
    decision = Story().at(0, queue=BACKLOG, workers=FULL, host=host(available=available * MIB))
    assert len(decision.add) == added
    assert decision.reason is (Reason.BACKLOG if added else Reason.MEMORY_LOW)


@pytest.mark.parametrize(
    "other",
    [
        worker("new", WorkerState.STARTING, extra=True, memory_bytes=None),
        worker("new", WorkerState.STARTING, extra=True, memory_bytes=100 * MIB),
        worker("small", extra=True, active_jobs=10, memory_bytes=300 * MIB),
    ],
)
def test_memory_that_a_worker_may_yet_grow_into_is_already_spent(other):
    tight = {"queue": BACKLOG, "host": host(available=2 * GIB)}
    assert Story().at(0, **tight, workers=FULL).action is OUT
    assert Story().at(0, **tight, workers=(*FULL, other)).reason is Reason.MEMORY_LOW


def test_the_first_worker_needs_only_room_to_boot():
    asleep = {"queue": jobs(waiting=50), "workers": (stopped(StopCause.PARKED),)}
    config = Workers(min=0)
    assert Story(workers=config).at(0, **asleep, host=host(available=600 * MIB)).add == (10,)
    decision = Story(workers=config).at(0, **asleep, host=host(available=200 * MIB))
    assert decision.reason is Reason.MEMORY_LOW


@pytest.mark.parametrize(
    ("free", "booting", "added"),
    [(1, 0, 0), (2, 0, 1), (3, 0, 1), (4, 0, 2), (3, 1, 0), (None, 0, 2)],
)
def test_only_as_many_are_added_as_postgres_has_connections_for(free, booting, added):
    workers = FULL + (worker("new", WorkerState.STARTING, extra=True),) * booting
    decision = Story().at(0, queue=BACKLOG, workers=workers, database_free_connections=free)
    assert len(decision.add) == added
    assert decision.reason is (Reason.BACKLOG if added else Reason.DATABASE_FULL)


@pytest.mark.parametrize(
    ("cores", "gib", "own", "bounds"),
    [
        (2, 32, 1, (1, 5)),
        (8, 4, 1, (1, 3)),
        (1, 1, 1, (1, 1)),
        (2, 32, 2, (2, 5)),
        (1, 2, 4, (4, 4)),
    ],
)
def test_default_bounds_are_the_stacks_own_workers_and_what_the_host_holds(cores, gib, own, bounds):
    workers = tuple(worker(f"own-{number}") for number in range(own))
    decision = Story().at(0, workers=workers, host=host(cores=cores, total=gib * GIB))
    assert decision.bounds == Bounds(*bounds)


def test_a_worker_stopped_on_purpose_lowers_the_default_minimum():
    decision = Story().at(0, workers=(worker("other"), stopped(StopCause.ON_PURPOSE)))
    assert (decision.action, decision.bounds.min) == (HOLD, 1)


@pytest.mark.parametrize("config", [Workers(), Workers(max=3)])
def test_at_the_maximum_it_names_the_setting(config):
    story = Story(workers=config)
    decision = story.at(0, queue=jobs(90, 30), workers=crew(10, 10, 10), host=host(cores=1))
    assert outcome(decision) == (HOLD, Reason.AT_MAX)
    assert "workers.max" in decision.message
    assert decision.wanted > 3


def test_a_lone_worker_of_concurrency_one_is_scaled_only_on_request():
    serial = {"queue": jobs(5, 1), "workers": (worker(concurrency=1, active_jobs=1),)}
    decision = Story(concurrency=1).at(0, **serial)
    assert (decision.reason, decision.bounds) == (Reason.AT_MAX, Bounds(1, 1))
    assert Story(concurrency=1, workers=Workers(max=3)).at(0, **serial).add == (1, 1)


@pytest.mark.parametrize(
    ("most", "widest", "add"), [(5, 40, (40,)), (3, 40, (20,)), (5, 30, (30, 10))]
)
def test_wide_workers_stay_within_the_slots_of_the_maximum(most, widest, add):
    story = Story(workers=Workers(max=most, max_concurrency=widest))
    assert story.at(0, queue=BACKLOG, workers=FULL).add == add


def test_a_wide_worker_counts_for_its_slots_against_the_maximum():
    wide = worker("wide", extra=True, concurrency=40, active_jobs=40)
    story = Story(workers=Workers(max=5, max_concurrency=40))
    assert story.at(0, queue=jobs(90, 50), workers=(*FULL, wide)).reason is Reason.AT_MAX


def test_a_wide_worker_keeps_the_slots_within_the_maximum_when_the_bounds_change():
    workers = (*FULL, worker("wide", extra=True, concurrency=40))
    story = Story(workers=Workers(max=5, max_concurrency=40))
    assert story.at(0, workers=workers, overrides=Overrides(min=5)).action is HOLD
    lowered = story.at(1, overrides=Overrides(min=3, max=3))
    assert (outcome(lowered), lowered.target) == ((IN, Reason.ABOVE_MAX), "wide")


def test_work_that_burns_cpu_gets_usual_workers():
    story = Story(workers=Workers(max=3, max_concurrency=40), limits=Limits(cpu_percent=95.0))
    assert story.at(0, queue=BACKLOG, workers=FULL, host=host(cpu=90)).add == (10, 10)


def test_steering_overrides_both_bounds_and_is_named():
    story = Story(workers=Workers(min=2, max=3))
    up = story.at(0, workers=crew(0, 0), overrides=Overrides(min=5, source="the schedule 'office'"))
    assert (up.reason, len(up.add), up.bounds) == (Reason.BELOW_MIN, 2, Bounds(5, 5))
    assert "the schedule 'office'" in up.message
    down = story.at(1, overrides=Overrides(max=1, source="`scale 1`"))
    assert (outcome(down), down.bounds) == ((IN, Reason.ABOVE_MAX), Bounds(1, 1))
    assert "`scale 1`" in down.message


@pytest.mark.parametrize(
    "trouble",
    [
        {"queue": BACKLOG, "workers": FULL},
        {"workers": crew(0, 0)},
        {"workers": (stopped(StopCause.CRASHED),)},
    ],
)
@pytest.mark.parametrize("reason", [Reason.PAUSED, Reason.QUEUE_PAUSED])
def test_nothing_is_done_during_a_pause(trouble, reason):
    queue = replace(trouble.get("queue", IDLE), paused=reason is Reason.QUEUE_PAUSED)
    paused = trouble | {"queue": queue, "steering": Overrides(paused=reason is Reason.PAUSED)}
    assert {outcome(d) for d in Story().during(0, 40, **paused)} == {(HOLD, reason)}
    assert Story().during(0, 40, **trouble)[-1].action is not HOLD


def after_a_burst(**config):
    """Two workers were needed until second 100."""
    story = Story(**config)
    story.during(90, 100, queue=jobs(active=14), workers=crew(7, 7))
    return story


def test_a_worker_is_drained_once_demand_has_fitted_in_fewer_for_a_while():
    story = Story()
    story.during(0, 40, queue=jobs(active=14), workers=crew(7, 7))
    waiting = story.during(41, 69, queue=IDLE, workers=crew(0, 0))
    assert {outcome(d) for d in waiting} == {(HOLD, Reason.COOLING_DOWN)}
    assert (outcome(story.at(70)), story.at(70).target) == ((IN, Reason.SURPLUS), "extra-1")


@pytest.mark.parametrize(("longest", "drained_at"), [(None, 200), (45.0, 195), (30.0, 180)])
def test_load_that_came_back_after_a_gap_is_outwaited_next_time(longest, drained_at):
    story = after_a_burst(scale_in=ScaleIn(max_after=longest))
    story.during(101, 139, queue=IDLE, workers=crew(0, 0))
    story.during(140, 150, queue=jobs(active=14), workers=crew(7, 7))
    assert story.first(IN, 151, 400, queue=IDLE, workers=crew(0, 0)) == drained_at


def test_a_long_quiet_brings_the_usual_delay_back():
    story = after_a_burst()
    story.during(101, 139, queue=IDLE)
    story.at(140, queue=jobs(active=14))
    story.during(141, 299, queue=IDLE)
    story.at(300, queue=jobs(active=14))
    assert story.first(IN, 301, 500, queue=IDLE) == 330


def test_a_new_daemon_watches_for_the_whole_delay_first():
    assert Story().first(IN, 500, 600, workers=crew(0, 0)) == 530


@pytest.mark.parametrize(
    ("gap", "reason"),
    [
        ({"queue": None}, Reason.QUEUE_UNREADABLE),
        ({"host": None}, Reason.HOST_UNREADABLE),
        ({"host": host(cpu=None)}, Reason.HOST_UNREADABLE),
        ({"blind": Blocker(Reason.DOCKER_UNREACHABLE, "away.")}, Reason.DOCKER_UNREACHABLE),
    ],
)
def test_an_unknown_reading_holds_and_starts_the_delay_again(gap, reason):
    story = Story()
    story.during(0, 25, workers=crew(0, 0))
    assert {outcome(d) for d in story.during(26, 60, **gap)} == {(HOLD, reason)}
    assert story.first(IN, 61, 200, queue=IDLE, host=host(), blind=None) == 91


def test_an_unknown_cpu_does_not_block_scale_out():
    assert Story().at(0, queue=BACKLOG, workers=FULL, host=host(cpu=None)).action is OUT


def test_the_least_busy_extra_goes_before_an_idle_worker_of_the_users():
    decision = Story().during(0, 30, queue=jobs(active=6), workers=crew(0, 3, 1, 2))[-1]
    assert (decision.action, decision.target) == (IN, "extra-2")


def test_the_users_own_worker_is_drained_only_below_its_own_count():
    assert Story(workers=Workers(min=0)).during(0, 30)[-1].target == "own"


def test_the_only_ready_worker_stays_while_the_other_boots():
    workers = (worker(), worker("waking", WorkerState.STARTING))
    assert Story(workers=Workers(min=1)).first(IN, 0, 60, workers=workers) is None


def test_a_wide_worker_stays_while_demand_needs_its_slots():
    wide = worker("wide", extra=True, concurrency=40, active_jobs=8)
    story = Story(workers=Workers(max=5, max_concurrency=40))
    assert story.first(IN, 0, 60, queue=jobs(active=15), workers=(*crew(7), wide)) is None


@pytest.mark.parametrize(
    "reason",
    [Reason.CRASH_LOOP, Reason.VERSION_MISMATCH, Reason.STACK_STOPPED, Reason.STACK_CHANGING],
)
@pytest.mark.parametrize("workers", [FULL, (stopped(StopCause.CRASHED),)])
def test_what_forbids_starts_is_the_reason(reason, workers):
    decision = Story().at(0, queue=BACKLOG, workers=workers, no_starts=Blocker(reason, "why."))
    assert outcome(decision) == (HOLD, reason)
    assert decision.message.endswith("why.")


@pytest.mark.parametrize("reason", [Reason.ROLLOUT, Reason.DRAIN_DEFERRED])
def test_what_forbids_drains_is_the_reason_and_scale_out_goes_on(reason):
    story = Story()
    decision = story.during(0, 40, workers=crew(0, 0), no_drains=Blocker(reason, "why."))[-1]
    assert outcome(decision) == (HOLD, reason)
    assert story.at(41, queue=jobs(90, 20), workers=crew(10, 10)).action is OUT

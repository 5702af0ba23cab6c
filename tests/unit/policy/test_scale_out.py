"""Adding workers, and taking them back: stories told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Limits, ScaleOut, Workers
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.formatting import MIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import (
    BACKLOG,
    FULL,
    HOLD,
    IDLE,
    IN,
    OUT,
    Story,
    cordoned,
    crew,
    host,
    jobs,
    outcome,
    stopped,
    worker,
)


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
    leaving = worker("old", WorkerState.STOPPING, extra=True)
    assert Story().at(0, queue=jobs(waiting=4, active=10), workers=(*FULL, leaving)).add == (10,)


def test_jobs_must_have_waited_for_as_long_as_configured():
    story = Story(scale_out=ScaleOut(after=5.0))
    early = story.during(0, 4, queue=BACKLOG, workers=FULL)
    assert {outcome(d) for d in early} == {(HOLD, Reason.BACKLOG_BRIEF)}
    assert story.at(5).action is OUT


def test_remote_workers_are_supply():
    busy = {"queue": jobs(waiting=2, active=30), "workers": FULL, "host": host(cores=8)}
    assert len(Story().at(0, **busy).add) == 3
    assert len(Story().at(0, **busy, remote_workers=2).add) == 1


@pytest.mark.parametrize("config", [Workers(), Workers(max=3)])
def test_at_the_maximum_it_names_the_setting(config):
    story = Story(workers=config)
    decision = story.at(0, queue=jobs(90, 30), workers=crew(10, 10, 10), host=host(cores=1))
    assert outcome(decision) == (HOLD, Reason.AT_MAX)
    assert "workers.max" in decision.message
    assert decision.wanted > 3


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


@pytest.mark.parametrize("concurrency", [1, 10])
def test_waking_from_zero_boots_one_worker_for_one_job(concurrency):
    story = Story(concurrency, workers=Workers(min=0, max=5))
    own = stopped(WorkerState.PARKED, concurrency=concurrency)
    assert story.at(0, queue=jobs(waiting=1), workers=(own,)).add == (concurrency,)
    waking = replace(own, goal=Goal.REPLACE)
    assert outcome(story.at(1, workers=(waking,))) == (HOLD, Reason.BOOTING)
    assert story.at(2, workers=(replace(waking, state=WorkerState.STARTING),)).action is HOLD
    running = (worker(concurrency=concurrency, active_jobs=1),)
    assert story.at(6, queue=jobs(active=1), workers=running).action is HOLD


@pytest.mark.parametrize("config", [Workers(max=2), Workers(min=2, max=2)])
@pytest.mark.parametrize(
    "leaving", [worker("leaving", WorkerState.STOPPING, extra=True), cordoned(stale=True)]
)
def test_no_worker_boots_beyond_the_maximum_beside_one_that_drains(config, leaving):
    story = Story(workers=config)
    decision = story.at(0, queue=BACKLOG, workers=(*FULL, leaving))
    assert outcome(decision) == (HOLD, Reason.AT_MAX)
    assert "when leaving has finished draining" in decision.message
    assert story.at(1, workers=FULL).add == (10,)


def test_a_draining_worker_takes_one_of_the_places_left():
    leaving = worker("leaving", WorkerState.STOPPING, extra=True)
    assert Story(workers=Workers(max=3)).at(0, queue=BACKLOG, workers=(*FULL, leaving)).add == (10,)


@pytest.mark.parametrize(
    "limit",
    [
        {},
        {"host": host(cpu=100, available=100 * MIB)},
        {"database_free_connections": 0},
        {"no_starts": Blocker(Reason.CRASH_LOOP, "why.")},
    ],
)
def test_a_backlog_takes_a_cordoned_worker_back_before_any_boot_and_needs_no_room(limit):
    decision = Story().during(0, 20, queue=BACKLOG, workers=(*FULL, cordoned()), **limit)[-1]
    assert (decision.action, decision.target, decision.add) == (OUT, "leaving", ())
    assert decision.message == "Taking leaving back: 90 jobs are waiting, too many for 10 slots."


def test_the_minimum_takes_the_users_own_worker_back_first():
    workers = (cordoned(active_jobs=3), cordoned("own", extra=False, goal=Goal.PARK))
    decision = Story().at(0, workers=workers)
    assert (outcome(decision), decision.target) == ((OUT, Reason.BELOW_MIN), "own")


@pytest.mark.parametrize(
    "unfit", [{"stale": True}, {"goal": Goal.REPLACE}, {"unresponsive_seconds": 9}, {"surge": True}]
)
def test_a_cordoned_worker_that_is_unfit_is_not_taken_back(unfit):
    decision = Story().at(0, queue=jobs(4, 10), workers=(*FULL, cordoned(**unfit)))
    assert (decision.target, decision.add) == (None, (10,))


@pytest.mark.parametrize(
    ("most", "workers"), [(0, ()), (1, FULL), (3, FULL)], ids=["zero", "full", "too wide"]
)
def test_no_worker_is_taken_back_beyond_the_maximum(most, workers):
    workers = (*workers, cordoned(concurrency=40 if most == 3 else 10))
    decisions = Story().during(0, 40, queue=BACKLOG, workers=workers, overrides=Overrides(max=most))
    assert {decision.target for decision in decisions} == {None}


def test_a_worker_taken_back_is_supply_at_once_and_stays_for_the_whole_delay():
    story = Story()
    story.during(0, 100, workers=(*crew(0), cordoned()))
    assert story.at(101, queue=jobs(4, 10)).target == "leaving"
    assert story.at(102, workers=(*FULL, cordoned(goal=Goal.SERVE))).action is HOLD
    assert story.first(IN, 103, 200, queue=IDLE, workers=crew(0, 0)) == 132


def test_the_last_worker_is_taken_back_for_a_job_and_not_without_one():
    story = Story(workers=Workers(min=0))
    parking = (cordoned("own", extra=False, goal=Goal.PARK),)
    assert {decision.action for decision in story.during(0, 60, workers=parking)} == {HOLD}
    assert story.at(61, queue=jobs(active=1)).target == "own"


@pytest.mark.parametrize(("most", "action"), [(3, OUT), (1, HOLD)])
def test_a_parked_worker_is_woken_where_an_extra_makes_up_the_minimum(most, action):
    members = (stopped(WorkerState.PARKED), worker("extra", extra=True))
    assert Story(workers=Workers(min=1, max=most)).at(0, workers=members).action is action

"""Stories of workers that crash, stick, go stale or grow, told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Recycle, Workers
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import (
    FULL,
    HOLD,
    IN,
    REPLACE,
    Story,
    cordoned,
    crew,
    jobs,
    outcome,
    stopped,
    worker,
)


@pytest.mark.parametrize("cause", [WorkerState.CRASHED, WorkerState.OUT_OF_MEMORY])
def test_a_crashed_worker_of_the_users_is_replaced_and_an_extra_is_not(cause):
    decision = Story().at(0, workers=(stopped(cause),))
    assert (outcome(decision), decision.target) == ((REPLACE, Reason.WORKER_CRASHED), "own")
    assert Story().at(0, workers=(worker("other"), stopped(cause, extra=True))).action is HOLD


def test_a_worker_that_docker_is_restarting_is_left_to_it():
    assert Story().at(0, workers=(stopped(WorkerState.RESTARTING),)).action is HOLD


def test_a_last_worker_that_drains_while_its_error_workflow_waits_gets_company():
    story = Story(workers=Workers(max=1))
    leaving = (worker(state=WorkerState.STOPPING, goal=Goal.REPLACE),)
    assert story.at(0, queue=jobs(waiting=1), workers=leaving).action is HOLD
    decisions = [story.at(t, queue=jobs(waiting=1, oldest=t)) for t in range(1, 40)]
    assert decisions[-1].add == (10,)


STUCK = jobs(waiting=50, oldest=20)


@pytest.mark.parametrize("active_jobs", [0, None])
def test_stuck_workers_are_replaced_after_a_while_and_not_added_to(active_jobs):
    story = Story()
    story.during(0, 10, workers=(worker(active_jobs=active_jobs),))
    story.during(11, 13, queue=STUCK)
    assert {outcome(d) for d in story.during(14, 39)} == {(HOLD, Reason.WORKERS_STUCK)}
    decision = story.at(40)
    assert (outcome(decision), decision.target) == ((REPLACE, Reason.WORKERS_STUCK), "own")


def test_replacing_stuck_workers_slows_down_when_it_does_not_help():
    story = Story()
    story.at(0)
    decisions = enumerate(story.during(1, 250, queue=STUCK), start=1)
    assert [second for second, d in decisions if d.action is REPLACE] == [30, 60, 120, 240]


def test_full_workers_are_not_stuck():
    assert Story().first(REPLACE, 0, 70, queue=jobs(50, 10, oldest=60), workers=FULL) is None


def test_taking_a_job_clears_the_suspicion():
    story = Story()
    story.during(0, 25, queue=STUCK)
    assert story.first(REPLACE, 26, 100, workers=crew(1)) == 55


def test_one_stuck_worker_among_busy_ones_is_the_one_replaced():
    decisions = Story().during(0, 30, queue=jobs(50, 20, oldest=20), workers=crew(10, 0, 10))
    assert [d.target for d in decisions if d.action is REPLACE] == ["extra-1"]


def test_a_stale_extra_is_replaced_or_only_drained_where_none_may_start():
    workers = (worker(), worker("old", extra=True, stale=True))
    assert outcome(Story().at(0, workers=workers)) == (REPLACE, Reason.STALE_WORKER)
    decision = Story().at(0, workers=workers, no_starts=Blocker(Reason.VERSION_MISMATCH, "why."))
    assert (outcome(decision), decision.target) == ((IN, Reason.STALE_WORKER), "old")


@pytest.mark.parametrize(
    ("recycle", "grown"),
    [(Recycle(), {"memory_limit_used": 0.95}), (Recycle(memory=GIB), {"memory_bytes": 2 * GIB})],
)
def test_a_worker_that_stays_too_large_is_recycled_but_not_for_a_peak(recycle, grown):
    story = Story(recycle=recycle)
    assert story.first(REPLACE, 0, 5, workers=(worker(**grown),)) is None
    story.at(6, workers=crew(0))
    assert story.first(REPLACE, 7, 60, workers=(worker(**grown),)) == 17
    assert story.first(REPLACE, 18, 60) == 47


@pytest.mark.parametrize(
    ("recycle", "overrides"),
    [(Recycle(age=3600.0), Overrides()), (Recycle(), Overrides(recycle_age_seconds=3600))],
)
def test_old_workers_are_recycled_one_at_a_time(recycle, overrides):
    story = Story(recycle=recycle)
    assert story.at(0, workers=(worker(age_seconds=3599),), overrides=overrides).action is HOLD
    first, second = worker("first", age_seconds=3601), worker("second", age_seconds=3601)
    decision = story.at(1, workers=(first, second))
    assert (outcome(decision), decision.target) == ((REPLACE, Reason.RECYCLE), "first")
    under_way = replace(first, goal=Goal.REPLACE)
    assert story.at(2, workers=(under_way, second)).action is HOLD


def test_a_frozen_worker_is_named_and_then_replaced_with_no_backlog():
    story = Story()
    decisions = [story.at(s, workers=(worker(unresponsive_seconds=s),)) for s in range(31)]
    assert decisions[4].reason is Reason.STEADY
    assert {outcome(d) for d in decisions[5:30]} == {(HOLD, Reason.WORKERS_STUCK)}
    assert decisions[10].message == (
        "Holding at 1 worker: own has free slots but has not asked for a job in 10 s. "
        "It will be replaced in 20 s if that lasts."
    )
    assert outcome(decisions[30]) == (REPLACE, Reason.WORKERS_STUCK)


def test_jobs_get_another_worker_beside_a_frozen_one():
    story = Story()
    story.during(0, 9, queue=jobs(waiting=2, oldest=9))
    assert story.at(10, workers=(worker(unresponsive_seconds=10),)).add == (10,)


def test_the_last_worker_that_works_is_not_drained_beside_a_frozen_one():
    workers = (worker(unresponsive_seconds=10), worker("extra", extra=True))
    assert Story().first(IN, 0, 60, workers=workers) is None


def test_a_frozen_worker_that_is_being_drained_is_named_and_not_replaced():
    decision = Story().at(0, workers=(worker(), cordoned(unresponsive_seconds=90)))
    assert outcome(decision) == (HOLD, Reason.WORKERS_STUCK)
    assert "leaving has free slots" in decision.message


@pytest.mark.parametrize("due", [{"stale": True}, {"age_seconds": 9000}])
def test_stale_and_old_workers_are_left_to_a_rollout(due):
    story = Story(recycle=Recycle(age=3600.0), workers=Workers(min=2))
    workers = (worker(), worker("old", extra=True, **due))
    assert outcome(story.at(0, workers=workers, rollout="replacing main")) == (HOLD, Reason.ROLLOUT)
    assert story.at(1, rollout=None).action is REPLACE

"""Stories of workers that crash, stick, go stale or grow, told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Recycle, Workers
from n8n_scaler.domain.decision import Action, Blocker, Reason
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import StopCause, WorkerState
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import Story, crew, jobs, outcome, stopped, worker

IN, REPLACE, HOLD = Action.SCALE_IN, Action.REPLACE, Action.HOLD
FULL = crew(10)


@pytest.mark.parametrize("cause", [StopCause.CRASHED, StopCause.OUT_OF_MEMORY])
def test_a_crashed_worker_of_the_users_is_replaced_and_an_extra_is_not(cause):
    decision = Story().at(0, workers=(stopped(cause),))
    assert (outcome(decision), decision.target) == ((REPLACE, Reason.WORKER_CRASHED), "own")
    assert Story().at(0, workers=(worker("other"), stopped(cause, extra=True))).action is HOLD


def test_a_worker_that_docker_is_restarting_is_left_to_it():
    assert Story().at(0, workers=(stopped(StopCause.RESTARTING),)).action is HOLD


def test_a_last_worker_that_drains_while_its_error_workflow_waits_gets_company():
    story = Story(workers=Workers(max=1))
    leaving = (worker(state=WorkerState.DRAINING, returning=True),)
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
    ("recycle", "steering"),
    [(Recycle(age=3600.0), Overrides()), (Recycle(), Overrides(recycle_age_seconds=3600))],
)
def test_old_workers_are_recycled_one_at_a_time(recycle, overrides):
    story = Story(recycle=recycle)
    assert story.at(0, workers=(worker(age_seconds=3599),), overrides=overrides).action is HOLD
    first, second = worker("first", age_seconds=3601), worker("second", age_seconds=3601)
    decision = story.at(1, workers=(first, second))
    assert (outcome(decision), decision.target) == ((REPLACE, Reason.RECYCLE), "first")
    under_way = replace(first, returning=True, occupied=True)
    assert story.at(2, workers=(under_way, second)).action is HOLD

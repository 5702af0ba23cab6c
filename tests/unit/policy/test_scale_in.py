"""Draining workers: stories told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import ScaleIn, Workers
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from tests.support.policy_cases import (
    HOLD,
    IDLE,
    IN,
    Story,
    cordoned,
    crew,
    jobs,
    outcome,
    worker,
)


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


@pytest.mark.parametrize(("longest", "drained_at"), [(120.0, 200), (45.0, 195), (None, 180)])
def test_load_that_came_back_after_a_gap_is_outwaited_next_time(longest, drained_at):
    story = after_a_burst(scale_in=ScaleIn(30.0, longest))
    story.during(101, 139, queue=IDLE, workers=crew(0, 0))
    story.during(140, 150, queue=jobs(active=14), workers=crew(7, 7))
    assert story.first(IN, 151, 400, queue=IDLE, workers=crew(0, 0)) == drained_at


def test_a_long_quiet_brings_the_usual_delay_back():
    story = after_a_burst(scale_in=ScaleIn(30.0, 120.0))
    story.during(101, 139, queue=IDLE)
    story.at(140, queue=jobs(active=14))
    story.during(141, 299, queue=IDLE)
    story.at(300, queue=jobs(active=14))
    assert story.first(IN, 301, 500, queue=IDLE) == 330


def test_a_new_daemon_watches_for_the_whole_delay_first():
    assert Story().first(IN, 500, 600, workers=crew(0, 0)) == 530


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


@pytest.mark.parametrize("state", [WorkerState.READY, WorkerState.CORDONED])
def test_a_worker_that_is_already_leaving_does_not_make_up_the_minimum(state):
    workers = (*crew(0, 0), replace(cordoned(), state=state))
    assert Story(workers=Workers(min=2)).first(IN, 0, 60, workers=workers) is None


@pytest.mark.parametrize(
    ("state", "active", "drained_at"),
    [(WorkerState.CORDONED, 0, 30), (WorkerState.READY, 0, 30), (WorkerState.READY, 15, None)],
)
def test_scale_in_goes_on_in_a_rollout_but_counts_no_slot_twice(state, active, drained_at):
    workers = (
        worker(state=state, goal=Goal.REPLACE),
        worker("surge", extra=True, surge=True),
        worker("extra", extra=True),
    )
    rolling = {"workers": workers, "rollout": "replacing own", "queue": jobs(active=active)}
    assert Story().first(IN, 0, 60, **rolling) == drained_at

"""The minimum and the maximum: stories told in seconds."""

import pytest

from n8n_scaler.config.schema import Workers
from n8n_scaler.domain.decision import Bounds, Reason
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import HOLD, IN, Story, crew, host, jobs, outcome, stopped, worker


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
    decision = Story().at(0, workers=(worker("other"), stopped(WorkerState.STOPPED)))
    assert (decision.action, decision.bounds.min) == (HOLD, 1)


def test_a_lone_worker_of_concurrency_one_is_scaled_only_on_request():
    serial = {"queue": jobs(5, 1), "workers": (worker(concurrency=1, active_jobs=1),)}
    decision = Story(concurrency=1).at(0, **serial)
    assert (decision.reason, decision.bounds) == (Reason.AT_MAX, Bounds(1, 1))
    assert Story(concurrency=1, workers=Workers(max=3)).at(0, **serial).add == (1, 1)


def test_an_override_moves_both_bounds_and_is_named():
    story = Story(workers=Workers(min=2, max=3))
    up = story.at(0, workers=crew(0, 0), overrides=Overrides(min=5, source="the schedule 'office'"))
    assert (up.reason, len(up.add), up.bounds) == (Reason.BELOW_MIN, 2, Bounds(5, 5))
    assert "the schedule 'office'" in up.message
    down = story.at(1, overrides=Overrides(max=1, source="`scale 1`"))
    assert (outcome(down), down.bounds) == ((IN, Reason.ABOVE_MAX), Bounds(1, 1))
    assert "`scale 1`" in down.message


@pytest.mark.parametrize("goal", [Goal.PARK, Goal.REPLACE])
@pytest.mark.parametrize("state", ["cordoned", "stopping", "drained", "parked", "starting"])
def test_the_bounds_stay_while_a_worker_of_the_users_is_drained_or_replaced(state, goal):
    workers = (worker("other"), worker(state=WorkerState(state), goal=goal))
    decision = Story().at(0, workers=workers)
    assert decision.bounds == Bounds(2, 9)
    assert (decision.action is HOLD) == (goal is Goal.REPLACE)

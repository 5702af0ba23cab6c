"""Workers that compute: stories told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.domain.decision import Reason
from tests.support.policy_cases import (
    HOLD,
    IN,
    OUT,
    Story,
    crew,
    host,
    jobs,
    outcome,
    worker,
)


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


@pytest.mark.parametrize(("count", "percent", "acts"), [(1, 90, {}), (2, 45, {}), (2, 20, {IN})])
def test_very_short_jobs_keep_the_workers_whose_cpu_they_need_and_add_none(count, percent, acts):
    story = Story()
    workers = tuple(replace(each, cpu_percent=percent) for each in crew(*[1] * count))
    queues = (replace(jobs(active=count), arrivals=15 * second) for second in range(90))
    decisions = [story.at(at, queue=queue, workers=workers) for at, queue in enumerate(queues)]
    assert {decision.action for decision in decisions} == {HOLD, *acts}

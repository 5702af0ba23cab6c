from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.history.sample import DAY, HOUR, MINUTE, Sample, combine
from n8n_scaler.n8n.past_executions import PastJobs
from n8n_scaler.report.from_executions import add_up

STACK = Sample(0, concurrency=10)


def test_minutes_begin_with_the_first_job_and_demand_lasts_as_long_as_it():
    past = [
        PastJobs("a", [HOUR + 5.5, HOUR + 5.9], [1, 3], [10, 100]),
        PastJobs("b", [HOUR + 61], [], []),
        PastJobs("a", [HOUR + 7], [0], [2]),
    ]
    minutes, (a, b) = add_up(past, 30, HOUR + 150, STACK)
    assert [(m.start, m.observed_seconds, m.arrivals, m.peak_demand) for m in minutes] == [
        (HOUR, 60, 3, 3),
        (HOUR + MINUTE, 60, 1, 1),
        (HOUR + 2 * MINUTE, 30, 0, 0),
    ]
    assert minutes[0].arrivals_by_second[:8] == [0, 0, 0, 0, 0, 2, 0, 1]
    assert [(sum(m.runs), m.longest_run) for m in minutes] == [(2, 10), (1, 100), (0, 0)]
    assert (a.jobs, a.slot_seconds, a.wait_seconds, a.worst_wait, b.jobs) == (3, 112, 4, 3, 1)


@settings(derandomize=True, max_examples=40, database=None, deadline=None)
@given(st.lists(st.tuples(st.floats(30, 600), st.floats(0, 99), st.floats(0, DAY - 99))))
def test_every_job_is_counted_once_wherever_it_ends(jobs):
    minutes, _ = add_up([PastJobs("a", *([each] for each in job)) for job in jobs], 30, 600, STACK)
    total = combine(minutes, 0, 0)
    assert total.arrivals == len(jobs) >= sum(total.runs)
    assert sum(total.runs) >= sum(sum(job) <= 600 for job in jobs)

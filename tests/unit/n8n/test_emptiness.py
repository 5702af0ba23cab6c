from dataclasses import replace

import pytest

from n8n_scaler.n8n.emptiness import Evidence, assess
from n8n_scaler.n8n.event_log import EventLog, Started
from n8n_scaler.n8n.queue import Job

NOW = 1_800_000_000.0
QUIET_LOG = EventLog(last_event=NOW - 60)
IDLE = Evidence(NOW, {}, True, frozenset(), {}, QUIET_LOG, {})


def work(**changes):
    return assess(replace(IDLE, **changes))


def logging(mode="integrated", age=60):
    return replace(QUIET_LOG, unfinished={7: Started(NOW - age, mode)})


def job(age):
    return {Job("1", NOW - 99, age and NOW - age, age and "token"): 7}


def test_a_subworkflow_counts_only_on_the_worker_that_logged_it():
    running = {"subworkflows": {7: NOW - 60}, "statuses": {7: "running"}}
    assert work(log=logging(), **running).executions == {7}
    assert work(**running).empty


@pytest.mark.parametrize("statuses", [{7: "waiting"}, {7: "canceled"}, {}])
def test_an_execution_that_logged_no_end_is_over_when_postgres_says_so(statuses):
    assert work(log=logging(), statuses=statuses).empty


def test_without_postgres_the_log_decides_once_it_has_caught_up():
    unknown = {"subworkflows": None, "statuses": None}
    assert work(log=logging(), **unknown).executions == {7}
    assert work(log=logging(age=90_000), **unknown).empty
    assert work(log=logging("webhook"), **unknown).empty
    assert work(log=EventLog(last_event=NOW - 1), **unknown).unsettled


def test_a_child_that_is_not_logged_yet_may_be_the_workers_own():
    log = EventLog(last_event=NOW - 0.1)
    assert work(log=log, subworkflows={7: NOW - 0.2}).unsettled
    assert work(log=log, subworkflows={7: NOW - 0.05}).empty
    assert work(log=log, subworkflows={7: NOW - 5}).empty


def test_a_failure_is_given_time_to_queue_its_error_workflow():
    assert work(log=replace(QUIET_LOG, last_failure=NOW - 0.5)).unsettled
    assert work(log=logging("error"), statuses={7: "new"}).executions == {7}
    taken = {"statuses": {7: "running"}, "executions_elsewhere": frozenset({7})}
    assert work(log=logging("error"), **taken).empty


def test_what_the_log_does_not_reach_back_to_is_a_doubt_but_not_for_good():
    rotated = replace(QUIET_LOG, complete_since=NOW - 100)
    assert "cannot be known" in work(log=rotated, subworkflows={7: NOW - 200}).doubt
    assert "cannot be known" in work(log=None, subworkflows={7: NOW - 50}).doubt
    assert work(log=rotated, subworkflows={7: NOW - 50}).empty
    assert work(log=None, subworkflows={7: NOW - 90_000}).empty
    assert "neither" in work(log=None, subworkflows=None).doubt


def test_a_job_with_an_unknown_token_is_anothers_only_once_the_log_would_show_it():
    unknown = {"knows_token": False, "statuses": {7: "running"}}
    assert work(jobs=job(10)).jobs == {7}
    assert work(jobs=job(10), log=logging("webhook"), **unknown).jobs == {7}
    assert work(jobs=job(10), **unknown).empty
    assert work(jobs=job(1), **unknown).unsettled
    assert work(jobs=job(None), **unknown).unsettled
    assert work(jobs=job(10), knows_token=False, statuses={7: "new"}).unsettled

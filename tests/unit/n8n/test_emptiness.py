from dataclasses import replace

import pytest

from n8n_scaler.n8n.emptiness import Evidence, assess
from n8n_scaler.n8n.event_log import EventLog, Started
from n8n_scaler.n8n.queue import Job

NOW = 1_800_000_000.0
QUIET_LOG = EventLog(last_write=NOW - 60)
IDLE = Evidence(NOW, {}, True, frozenset(), {}, QUIET_LOG, {}, {})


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
    unknown = {"subworkflows": None, "statuses": None, "failures": None}
    assert work(log=logging(), **unknown).executions == {7}
    assert work(log=logging(age=90_000), **unknown).empty
    assert work(log=logging("webhook"), **unknown).empty
    assert work(log=EventLog(last_write=NOW - 1), **unknown).unsettled


def test_a_child_that_is_slow_to_begin_is_waited_for_but_not_for_good():
    def child(age, status):
        log = replace(QUIET_LOG, starting={7: NOW - age}, names_children=True)
        return work(log=log, statuses=status and {7: status})

    assert child(30, "new").subworkflows == child(30, None).subworkflows == {7}
    assert child(30, "error").empty
    assert child(90, "new").empty


def test_a_child_that_has_ended_is_waited_for_while_it_is_saved_but_not_for_good():
    unsaved = {"subworkflows": {7: NOW - 600}}
    assert work(log=replace(QUIET_LOG, ran={7: NOW - 30}), **unsaved).unsettled
    assert work(log=replace(QUIET_LOG, ran={7: NOW - 90}), **unsaved).empty


def test_where_the_log_names_no_child_any_from_before_its_last_call_may_be_its_own():
    log = replace(QUIET_LOG, last_call=NOW - 10)
    assert work(log=log, subworkflows={7: NOW - 11}).follow_up
    assert work(log=log, subworkflows=None, statuses=None).follow_up
    assert work(log=log, subworkflows={7: NOW - 9.5, 8: NOW - 90}).empty
    assert work(log=replace(log, names_children=True), subworkflows={7: NOW - 11}).empty


@pytest.mark.parametrize(
    ("failed", "queued", "owed"),
    [
        ([10], [], True),
        ([10], [9], False),
        ([10], [11], True),
        ([10, 5], [4], True),
        ([10, 5], [9, 8], True),
        ([10, 5], [9, 4], False),
    ],
)
def test_each_of_its_failures_is_given_time_to_queue_an_error_workflow(failed, queued, owed):
    def ago(ages):
        return dict(enumerate(NOW - age for age in ages))

    log = replace(QUIET_LOG, queued=ago(queued))
    assert work(log=replace(log, ran=ago([99, 99])), failures=ago(failed)).empty is not owed
    assert work(log=log, failures=ago(failed)).empty


def test_an_error_workflow_counts_until_a_worker_has_taken_it():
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
    assert work(jobs=job(10), log=replace(QUIET_LOG, ran={7: NOW - 10}), **unknown).jobs == {7}
    assert work(jobs=job(10), log=replace(QUIET_LOG, names_jobs=False), **unknown).jobs == {7}
    rotated = replace(QUIET_LOG, complete_since=NOW - 5)
    assert work(jobs=job(10), log=rotated, **unknown).jobs == {7}
    assert work(jobs=job(10), **unknown).empty
    assert work(jobs=job(1), **unknown).unsettled
    assert work(jobs=job(None), **unknown).unsettled
    assert work(jobs=job(10), knows_token=False, statuses={7: "new"}).unsettled

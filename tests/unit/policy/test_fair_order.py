from n8n_scaler.domain.queued_job import QueuedJob
from n8n_scaler.policy.fair_order import WaitingJobs


def next_ids(workflows, running, count):
    """`workflows` has a letter for each job, in order of arrival from 0."""
    waiting = WaitingJobs()
    for job_id, workflow in enumerate(workflows):
        waiting.add(QueuedJob(job_id, 100, workflow))
    return [job.id for job in waiting.next_jobs(running, count)]


def test_a_workflow_catches_up_and_then_they_take_turns():
    assert next_ids("aaaabbbb", {"a": 2}, 6) == [4, 5, 0, 6, 1, 7]


def test_the_oldest_job_stays_right_behind_those_that_go_first():
    assert next_ids("aaaabbbb", {"a": 9}, 2) == [4, 5, 0]

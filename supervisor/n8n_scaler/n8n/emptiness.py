"""Whether a worker is empty: no job from the queue, and no execution inside its process.

A sub-workflow that nobody waits for has no job, and n8n breaks it during any shutdown. Postgres
says which sub-workflows run, and the worker's event log says which of them run here. Either
alone will do, more slowly.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from n8n_scaler.domain.formatting import count
from n8n_scaler.n8n.event_log import EventLog
from n8n_scaler.n8n.queue import Job

UNFINISHED = ("new", "running")
# A job shows in the event log of the worker that took it within this time.
LOG_DELAY = 2.5
# A sub-workflow begins some database calls after its row is made, which a starved server drags out.
SLOWEST_START = 60.0
# The same worker queues a failure's error workflow. Where none is seen this soon, there is none.
ERROR_WORKFLOW_DELAY = 20.0
# What nothing but an old record says is running, and for this long, was left by a crash.
LONGEST_EXECUTION = 86400.0
# The modes of executions that a worker runs or follows without holding a job for them.
_WITHOUT_JOB = ("integrated", "error", None)


@dataclass(frozen=True)
class Evidence:
    """Read in this order: a child's row exists before its parent's job ends. Unix times."""

    now: float
    # The jobs that are not certainly another worker's, and whether its own token is known.
    jobs: Mapping[Job, int]
    knows_token: bool
    executions_elsewhere: frozenset[int]
    # When each was created, of all that have begun since the worker did; None without Postgres.
    subworkflows: Mapping[int, float] | None
    log: EventLog | None
    # Of the jobs' executions and those that the log has no end for; None without Postgres.
    statuses: Mapping[int, str] | None
    # When each failed, of those that did so lately on any worker; None without Postgres.
    failures: Mapping[int, float] | None


@dataclass(frozen=True)
class Work:
    """What a worker is doing. Executions go by their ids."""

    jobs: frozenset[int] = frozenset()
    subworkflows: frozenset[int] = frozenset()
    # When the earliest and the latest of its jobs started.
    first_start: float = math.inf
    last_start: float = 0.0
    # Something has only just begun or ended, and a moment will tell whose it is.
    unsettled: bool = False
    # An execution that has ended here may yet lead to an error workflow or a sub-workflow.
    follow_up: bool = False
    # Why it cannot be known whether the worker is empty.
    doubt: str | None = None

    @property
    def executions(self) -> frozenset[int]:
        return self.jobs | self.subworkflows

    @property
    def empty(self) -> bool:
        return not (self.executions or self.unsettled or self.follow_up or self.doubt)

    def describe(self) -> str:
        if self.executions:
            return f"waiting for {count(len(self.executions), 'execution')} to finish"
        return self.doubt or "making sure that it is empty"


def assess(seen: Evidence) -> Work:
    jobs, unsettled = _jobs(seen)
    log, follow_up = seen.log, False
    logged = {*log.unfinished, *log.starting} if log else set()
    unplaced = [at for id_, at in (seen.subworkflows or {}).items() if id_ not in logged]
    if log:
        follow_up = _owes_an_error_workflow(seen, log) or _may_start_a_child(seen, log, unplaced)
        unsettled |= _is_saving_a_child(seen, log)
        if seen.failures is None or not log.names_jobs:
            # Its last job may have failed. The log's time is rounded down to a second.
            unsettled |= seen.now - log.last_write < LOG_DELAY
    return Work(
        frozenset(jobs),
        _inside(seen, log) - jobs.keys() if log else frozenset(),
        min(jobs.values(), default=math.inf),
        max(jobs.values(), default=0.0),
        unsettled,
        follow_up,
        _doubt(seen, unplaced),
    )


def _jobs(seen: Evidence) -> tuple[dict[int, float], bool]:
    """When each of its jobs started, and whether it is too early to tell whose another one is."""
    log, jobs, unsettled = seen.log, {}, False
    for job, execution in seen.jobs.items():
        if job.started_at and (seen.knows_token or not _rules_out(log, execution, job.started_at)):
            jobs[execution] = job.started_at
        else:
            # A worker logs that it took a job before it changes the status.
            unsettled |= (seen.statuses or {}).get(execution) == "new"
            unsettled |= seen.now - (job.started_at or seen.now) < LOG_DELAY
    return jobs, unsettled


def _rules_out(log: EventLog | None, execution: int, taken_at: float) -> bool:
    if log is None or not log.names_jobs or taken_at < log.complete_since:
        return False
    return execution not in log.ran


def _inside(seen: Evidence, log: EventLog) -> frozenset[int]:
    """The executions that it runs, or is about to run, without a job."""
    now, statuses = seen.now, seen.statuses
    begun = (
        execution
        for execution, started in log.unfinished.items()
        if started.mode in _WITHOUT_JOB
        and (statuses is not None or now - started.at < LONGEST_EXECUTION)
    )
    starting = (execution for execution, at in log.starting.items() if now - at < SLOWEST_START)
    return frozenset(
        execution
        for execution in (*begun, *starting)
        if execution not in seen.executions_elsewhere
        and (statuses is None or statuses.get(execution) in UNFINISHED)
    )


def _is_saving_a_child(seen: Evidence, log: EventLog) -> bool:
    """Its end is logged first. If Postgres was away just then, the row is never changed."""
    unsaved = (seen.subworkflows or {}).keys() - log.unfinished.keys() - seen.executions_elsewhere
    return any(seen.now - log.ran.get(execution, 0) < SLOWEST_START for execution in unsaved)


def _may_start_a_child(seen: Evidence, log: EventLog, unplaced: list[float]) -> bool:
    created = [log.last_call] if seen.subworkflows is None else unplaced
    recent = (seen.now - SLOWEST_START < at <= log.last_call for at in created)
    return not log.names_children and any(recent)


def _owes_an_error_workflow(seen: Evidence, log: EventLog) -> bool:
    """The log does not say which failure each is for, so each failure needs a later one."""
    failed = sorted(at for id_, at in (seen.failures or {}).items() if id_ in log.ran)
    queued = sorted(log.queued.values())
    pairs = zip(reversed(failed), reversed(queued), strict=False)
    return len(queued) < len(failed) or any(answer < failure for failure, answer in pairs)


def _doubt(seen: Evidence, unplaced: list[float]) -> str | None:
    if seen.log is None and seen.subworkflows is None:
        return (
            "it cannot be known whether it runs a sub-workflow, since neither Postgres nor its "
            "event log can be read"
        )
    logged_since = seen.log.complete_since if seen.log else seen.now
    if unlogged := sum(seen.now - LONGEST_EXECUTION < at < logged_since for at in unplaced):
        return (
            f"it cannot be known whether it runs one of {count(unlogged, 'sub-workflow')} that "
            "n8n lists as running, since its event log does not tell"
        )
    return None

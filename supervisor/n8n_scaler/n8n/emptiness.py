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
# An execution shows in its worker's event log within this time, some database calls after it began.
LOG_DELAY = 2.5
# A failure's error workflow is queued, by the same worker, within this time.
ERROR_WORKFLOW_DELAY = 1.5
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
    # Why it cannot be known whether the worker is empty.
    doubt: str | None = None

    @property
    def executions(self) -> frozenset[int]:
        return self.jobs | self.subworkflows

    @property
    def empty(self) -> bool:
        return not (self.executions or self.unsettled or self.doubt)

    def describe(self) -> str:
        if self.executions:
            return f"waiting for {count(len(self.executions), 'execution')} to finish"
        return self.doubt or "making sure that it is empty"


def assess(seen: Evidence) -> Work:
    now, log, statuses = seen.now, seen.log, seen.statuses
    logged = log.unfinished if log else {}
    jobs, unsettled = {}, False
    for job, execution in seen.jobs.items():
        if job.started_at and (seen.knows_token or log is None or execution in logged):
            jobs[execution] = job.started_at
        elif now - (job.started_at or now) < LOG_DELAY or (statuses or {}).get(execution) == "new":
            unsettled = True
    inside = {
        execution
        for execution, started in logged.items()
        if started.mode in _WITHOUT_JOB
        and execution not in jobs
        and execution not in seen.executions_elsewhere
        and (
            now - started.at < LONGEST_EXECUTION
            if statuses is None
            else statuses.get(execution) in UNFINISHED
        )
    }
    unplaced = [at for id_, at in (seen.subworkflows or {}).items() if id_ not in logged]
    if log:
        # Its child would have been created before the parent's last event.
        created = [log.last_event] if seen.subworkflows is None else unplaced
        unsettled |= any(now - LOG_DELAY < at <= log.last_event for at in created)
        unsettled |= now - log.last_failure < ERROR_WORKFLOW_DELAY
    return Work(
        frozenset(jobs),
        frozenset(inside),
        min(jobs.values(), default=math.inf),
        max(jobs.values(), default=0.0),
        unsettled,
        _doubt(seen, unplaced),
    )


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

"""Which workflows wait and run, by name. The slow readings are taken beside the tick."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.services import Services
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.workflows import Execution, WorkflowLoad
from n8n_scaler.n8n.database import Database, DatabaseUnknown, Subworkflow
from n8n_scaler.n8n.queue import Backlog, Job, Queue

# Waiting jobs counted a second, so that a deep backlog costs Redis no more than a small one.
COUNTING_RATE = 1000
FASTEST_COUNT = 0.5
# A command that reads once counts the jobs that are next in line, and stays quick.
MOST_COUNTED, MOST_COUNTED_ONCE = 200_000, 5000
LOOKUP_PACE, FASTEST_LOOKUP = 2.0, 0.5
# A sub-workflow that nobody waits for begins while its parent's job runs.
LOOKUP_AFTER_WORK = 5.0
MOST_NAMES = 5000


@dataclass(frozen=True)
class _Lookup:
    # None for a workflow that has no name to be found.
    names: Mapping[str, str | None] = field(default_factory=dict)
    subworkflows: Mapping[int, Subworkflow] = field(default_factory=dict)


class Activity:
    def __init__(self, services: Services, once: bool) -> None:
        self._clock, self._once = services.clock, once
        self._backlog: BackgroundPoll[dict[str, Backlog]] = BackgroundPoll(services)
        self._lookup: BackgroundPoll[_Lookup] = BackgroundPoll(services)
        self._known = _Lookup()
        self._arrivals: int | None = None
        self._busy_at = -math.inf
        # A worker's death leaves their rows as they were.
        self.lost: set[int] = set()

    def read(
        self,
        queue: Queue,
        database: Database,
        reading: QueueReading,
        jobs: Sequence[Job],
        oldest_worker: float,
    ) -> tuple[WorkflowLoad, ...]:
        """The busiest first. No sub-workflow is older than the `oldest_worker`, in Unix time."""
        waiting, arrivals, now = reading.waiting, reading.arrivals, self._clock.monotonic()
        backlog: dict[str, Backlog] = {}
        if waiting:
            pace = max(FASTEST_COUNT, waiting / COUNTING_RATE)
            most = MOST_COUNTED_ONCE if self._once else MOST_COUNTED
            self._backlog.request(partial(queue.backlog, most), pace)
            backlog = self._backlog.latest() or {}
        else:
            self._backlog.record({})
        running = Counter(job.workflow_id for job in jobs if job.workflow_id)
        if waiting or jobs or self._once or self._arrivals not in (None, arrivals):
            self._busy_at = now
        self._arrivals = arrivals
        if self._known.subworkflows or now - self._busy_at < LOOKUP_AFTER_WORK:
            self._look_up(database, {*backlog, *running}, oldest_worker)
        inside = Counter(each.workflow_id for each in self._subworkflows().values())
        loads = (
            WorkflowLoad(
                id_,
                self._known.names.get(id_),
                backlog[id_].jobs if id_ in backlog else 0,
                running[id_],
                inside[id_],
                max(0.0, self._clock.time() - backlog[id_].oldest) if id_ in backlog else 0.0,
                backlog[id_].priority if id_ in backlog else 0,
            )
            for id_ in {*backlog, *running, *inside}
        )
        return tuple(sorted(loads, key=lambda load: (-load.waiting - load.running, load.id)))

    def executions(
        self, jobs: Iterable[Job], subworkflows: Collection[int] | None
    ) -> tuple[Execution, ...]:
        """Of these jobs and sub-workflows, the oldest first. None stands for every sub-workflow."""
        began = {job.execution_id: (job.workflow_id, job.started_at) for job in jobs}
        began |= {
            id_: (each.workflow_id, each.created_at)
            for id_, each in self._subworkflows().items()
            if subworkflows is None or id_ in subworkflows
        }
        now, names = self._clock.time(), self._known.names
        return tuple(
            Execution(id_, workflow, names.get(workflow or ""), running_seconds=max(0.0, now - at))
            for id_, (workflow, at) in sorted(began.items(), key=lambda item: item[1][1] or 0)
            if id_ and at
        )

    def _subworkflows(self) -> dict[int, Subworkflow]:
        return {id_: each for id_, each in self._known.subworkflows.items() if id_ not in self.lost}

    def _look_up(self, database: Database, workflows: set[str], since: float) -> None:
        known = self._known
        pace = LOOKUP_PACE if workflows <= known.names.keys() else FASTEST_LOOKUP
        self._lookup.request(partial(_look_up, database, known, workflows, since), pace)
        self._known = self._lookup.latest() or known
        if len(self.lost) > MOST_NAMES:
            self.lost &= self._known.subworkflows.keys()


def _look_up(database: Database, known: _Lookup, workflows: set[str], since: float) -> _Lookup:
    names = dict.fromkeys(workflows) | {**known.names} if len(known.names) < MOST_NAMES else {}
    with suppress(DatabaseUnknown):
        subworkflows = database.recent_subworkflows(since, known.subworkflows)
        workflows = workflows | {each.workflow_id for each in subworkflows.values()}
        return _Lookup({**names, **database.workflow_names(workflows)}, subworkflows)
    return _Lookup(names)

"""Which worker holds which job.

Every lock of one worker process has the same token. Its log ties the token to the container;
where the log is quiet, a token is known only when no other worker can have taken the job.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from n8n_scaler.n8n.queue import RESERVED, Job
from n8n_scaler.runtime.container import Container, RunId
from n8n_scaler.runtime.interface import Runtime

# A job taken longer ago may belong to a worker that has died since.
FRESH = 2.0
MOST_DEPARTED = 100
_STARTED = re.compile(r"Worker started execution \d+ \(job (\w+)\)")


@dataclass(frozen=True)
class JobOwners:
    tokens: Mapping[RunId, str] = field(default_factory=dict)
    runs: frozenset[RunId] = frozenset()
    last_departure: float = 0.0
    # The tokens of the latest runs to have ended.
    departed: Mapping[RunId, str] = field(default_factory=dict)

    def following(self, running: Sequence[Container], now: float) -> JobOwners:
        runs = frozenset(container.run_id for container in running)
        if runs == self.runs:
            return self
        tokens = {run: token for run, token in self.tokens.items() if run in runs}
        ended = [*self.departed.items(), *(self.tokens.items() - tokens.items())]
        last_departure = now if self.runs - runs else self.last_departure
        return JobOwners(tokens, runs, last_departure, dict(ended[-MOST_DEPARTED:]))

    def knowing(self, tokens: Mapping[RunId, str]) -> JobOwners:
        current = {run: token for run, token in tokens.items() if run in self.runs}
        return replace(self, tokens={**self.tokens, **current})

    def strays(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs of no known living worker."""
        known = {RESERVED, *self.tokens.values()}
        return [job for job in jobs if job.token not in known]

    def unknown(self, workers: Sequence[Container]) -> list[Container]:
        return [worker for worker in workers if worker.run_id not in self.tokens]

    def deduce(
        self, takers: Sequence[Container], jobs: Sequence[Job], now: float
    ) -> dict[RunId, str]:
        """`takers` must be every worker on the queue that can have taken a job."""
        since = max(now - FRESH, self.last_departure)
        tokens = {j.token for j in self.strays(jobs) if j.token and (j.started_at or 0) > since}
        candidates = self.unknown(takers)
        return {candidates[0].run_id: tokens.pop()} if len(tokens) == len(candidates) == 1 else {}

    def read_logs(
        self, runtime: Runtime, workers: Sequence[Container], jobs: Sequence[Job]
    ) -> dict[RunId, str]:
        strays = {job.id: job for job in self.strays(jobs) if job.token and job.started_at}
        found = {}
        for worker in self.unknown(workers) if strays else ():
            # Job ids start again when Redis does, so older lines prove nothing.
            since = max(worker.started_at, min(job.started_at or 0 for job in strays.values()) - 1)
            logged = _STARTED.findall(runtime.read_log(worker, 500, since))
            if token := next((strays[id_].token for id_ in logged if id_ in strays), None):
                found[worker.run_id] = token
        return found

    def may_hold(self, worker: Container, jobs: Sequence[Job]) -> list[Job]:
        """Every job that is not certainly another's. One just taken may be anybody's."""
        if token := self.tokens.get(worker.run_id):
            return [job for job in jobs if job.token in (token, None)]
        began = worker.started_at
        return [job for job in self.strays(jobs) if (job.started_at or began) >= began]

    def lost(self, running: Sequence[Container], jobs: Sequence[Job], alone_at: float) -> list[Job]:
        """The started jobs that no living worker holds.

        At `alone_at`, no worker but the running ones was connected to the queue.
        """
        dead = set(self.departed.values())
        earliest = min((worker.started_at for worker in self.unknown(running)), default=alone_at)
        return [
            job
            for job in self.strays(jobs)
            # A lock is set with the start, so where there is none it has run out.
            if job.started_at
            and (job.token is None or job.token in dead or job.started_at < min(earliest, alone_at))
        ]

    def assign(
        self, takers: Sequence[Container], jobs: Sequence[Job], all_here: bool
    ) -> dict[str, list[Job] | None]:
        """Started jobs by container id."""
        alone = all_here and len(self.unknown(takers)) == 1
        held: dict[str, list[Job] | None] = {}
        for worker in takers:
            possible = [job for job in self.may_hold(worker, jobs) if job.token]
            certain = worker.run_id in self.tokens or alone or not possible
            held[worker.id] = possible if certain else None
        return held

"""Which worker holds which job.

Every lock of one worker process has the same token. Its log ties the token to the container;
where the log is quiet, a token is known only when no other worker can have taken the job.
"""

import re
from collections import Counter
from collections.abc import Sequence

from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.n8n.queue import Job
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine, read_log

# A job taken longer ago may belong to a worker that has died since.
FRESH = 2.0
# Seconds between searches of the logs.
FASTEST_SEARCH, SLOWEST_SEARCH = 1.0, 30.0
_STARTED = re.compile(r"Worker started execution \d+ \(job (\w+)\)")


class JobOwners:
    def __init__(self) -> None:
        self._tokens: dict[tuple[str, float], str] = {}
        self._lives: set[tuple[str, float]] = set()
        self._last_departure = 0.0

    def follow(self, running: Sequence[Container], now: float) -> None:
        lives = {container.run_id for container in running}
        if self._lives - lives:
            self._last_departure = now
            self._tokens = {life: t for life, t in self._tokens.copy().items() if life in lives}
        self._lives = lives

    def strays(self, jobs: Sequence[Job], dead: Container | None = None) -> list[Job]:
        """The jobs of no known living worker."""
        tokens = self._tokens.copy()
        known = {token for life, token in tokens.items() if not dead or life != dead.run_id}
        return [job for job in jobs if job.token not in known]

    def knows(self, worker: Container) -> bool:
        return worker.run_id in self._tokens

    def unknown(self, workers: Sequence[Container]) -> list[Container]:
        return [worker for worker in workers if not self.knows(worker)]

    def deduce(self, takers: Sequence[Container], jobs: Sequence[Job], now: float) -> None:
        """`takers` must be every worker on the queue that can have taken a job."""
        since = max(now - FRESH, self._last_departure)
        tokens = {j.token for j in self.strays(jobs) if j.token and (j.started_at or 0) > since}
        candidates = self.unknown(takers)
        if len(tokens) == len(candidates) == 1:
            self._tokens[candidates[0].run_id] = tokens.pop()

    def read_logs(self, engine: Engine, workers: Sequence[Container], jobs: Sequence[Job]) -> None:
        for worker in self.unknown(workers):
            strays = {j.id: j for j in self.strays(jobs) if j.token and j.started_at}
            if not strays:
                return
            # Job ids start again when Redis does, so older lines prove nothing.
            since = max(worker.started_at, min(job.started_at or 0 for job in strays.values()) - 1)
            logged = _STARTED.findall(read_log(engine, worker.id, 500, since))
            if token := next((strays[id_].token for id_ in logged if id_ in strays), None):
                self._tokens[worker.run_id] = token

    def may_hold(self, worker: Container, jobs: Sequence[Job]) -> list[Job]:
        """Every job that is not certainly another's."""
        if token := self._tokens.get(worker.run_id):
            return [job for job in jobs if job.token in (token, None)]
        return self.strays(jobs)

    def count(
        self, takers: Sequence[Container], jobs: Sequence[Job], all_here: bool
    ) -> dict[str, int | None]:
        """Jobs by container id."""
        held, tokens = Counter(job.token for job in jobs), self._tokens.copy()
        alone = all_here and len(self.unknown(takers)) == 1
        counts: dict[str, int | None] = {}
        for worker in takers:
            if worker.run_id in tokens:
                counts[worker.id] = held[tokens[worker.run_id]]
            else:
                possible = sum((j.started_at or 0) >= worker.started_at for j in self.strays(jobs))
                counts[worker.id] = possible if alone or not possible else None
        return counts


class OwnerSearch:
    """Reads the logs beside the tick. Quiet logs will never tell, so it asks ever less often."""

    def __init__(self, owners: JobOwners, engine: Engine, errand: BackgroundPoll) -> None:
        self._owners, self._engine, self._errand = owners, engine, errand
        self._pace = FASTEST_SEARCH

    def keep_up(self, workers: list[Container], jobs: Sequence[Job]) -> None:
        if self._owners.unknown(workers) and self._owners.strays(jobs):
            self._errand.run(lambda: self._search(workers, jobs), self._pace)

    def _search(self, workers: list[Container], jobs: Sequence[Job]) -> None:
        self._owners.read_logs(self._engine, workers, jobs)
        in_vain = self._owners.unknown(workers) == workers
        self._pace = min(SLOWEST_SEARCH, 1.5 * self._pace) if in_vain else FASTEST_SEARCH

"""The workers as Redis sees them: which are connected, which hold jobs, and which ask for more."""

from collections.abc import Sequence
from functools import partial

from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.services import Services
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.job_owners import JobOwners
from n8n_scaler.n8n.queue import Connection, Job, Queue
from n8n_scaler.n8n.readiness import match_connections, says_it_is_ready
from n8n_scaler.runtime.container import Container, RunId, Status

# Seconds between searches of the logs. Quiet logs will never tell, so they are asked ever less.
FASTEST_SEARCH, SLOWEST_SEARCH = 1.0, 30.0


class Consumers:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.owners = JobOwners()
        self.ready: set[RunId] = set()
        # All of Redis's clients, and when they were listed; None where it hides them.
        self.listing: tuple[list[Connection] | None, float] = (None, 0.0)
        self.connections: dict[RunId, list[Connection]] = {}
        self.remote: list[Connection] = []
        # Since when each has had a free slot and not asked for a job, in monotonic and Unix time.
        self.silent_since: dict[RunId, tuple[float, float]] = {}
        self._ready_lines: BackgroundPoll[set[RunId]] = BackgroundPoll(services)
        self._token_search: BackgroundPoll[dict[RunId, str]] = BackgroundPoll(services)
        self._search_pace = FASTEST_SEARCH

    def survey(self, queue: Queue, workers: Sequence[Instance], jobs: Sequence[Job]) -> None:
        listed, now = queue.connections(), self._services.clock.time()
        running = [worker.container for worker in workers]
        self.listing = (listed, now)
        by_address = queue.sees_addresses(listed)
        self.connections, self.remote = match_connections(running, listed or [], by_address, now)
        if listed is None and (booting := [c for c in running if c.run_id not in self.ready]):
            self._ready_lines.request(partial(self._read_ready_lines, booting, now), 0.5)
        known = {*self.ready, *self.connections, *(self._ready_lines.latest() or ())}
        self.ready = known & {container.run_id for container in running}
        before, self.silent_since = self.silent_since, {}
        for worker in workers:
            run_id = worker.container.run_id
            since = before.get(run_id, (self._services.clock.monotonic(), now))
            if self._is_silent(worker, jobs, since[1], by_address):
                self.silent_since[run_id] = since

    def _is_silent(
        self, worker: Instance, jobs: Sequence[Job], since: float, by_address: bool
    ) -> bool:
        container = worker.container
        if container.status is Status.PAUSED:
            return True
        if not by_address or self.listing[0] is None or container.mark:
            return False
        starts = [j.started_at for j in self.owners.may_hold(container, jobs) if j.started_at]
        asking = any(c.blocked for c in self.connections.get(container.run_id, ()))
        return not asking and len(starts) < worker.concurrency and max(starts, default=0) < since

    def _read_ready_lines(self, booting: list[Container], now: float) -> set[RunId]:
        return {c.run_id for c in booting if says_it_is_ready(self._services.runtime, c, now)}

    def count_jobs(self, running: list[Container], jobs: Sequence[Job]) -> dict[str, int | None]:
        """By container id."""
        now = self._services.clock.time()
        owners = self.owners.following(running, now)
        takers = [worker for worker in running if worker.run_id in self.ready]
        if not self.remote and len(takers) == len(running) and self.listing[0] is not None:
            owners = owners.knowing(owners.deduce(takers, jobs, now))
        if owners.unknown(takers) and owners.strays(jobs):
            search = partial(owners.read_logs, self._services.runtime, takers, jobs)
            if self._token_search.request(search, self._search_pace):
                self._search_pace = min(SLOWEST_SEARCH, 1.5 * self._search_pace)
        owners = owners.knowing(self._token_search.latest() or {})
        if owners.runs != self.owners.runs or owners.tokens != self.owners.tokens:
            self._search_pace = FASTEST_SEARCH
        self.owners = owners
        return owners.count(takers, jobs, all_here=not self.remote)

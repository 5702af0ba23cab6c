"""The workers as Redis sees them: which are connected, which hold jobs, and which ask for more."""

import math
from collections.abc import Sequence
from functools import partial

from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.services import Services
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.job_owners import JobOwners
from n8n_scaler.n8n.queue import Connection, Job, Queue, QueueState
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
        self.lost: list[Job] = []
        # Since when each has had a free slot and not asked for a job, in monotonic and Unix time.
        self.silent_since: dict[RunId, tuple[float, float]] = {}
        # When each that is ready last proved that it holds no job which it has not started.
        self.responded_at: dict[RunId, float] = {}
        self._ready_lines: BackgroundPoll[set[RunId]] = BackgroundPoll(services)
        self._token_search: BackgroundPoll[dict[RunId, str]] = BackgroundPoll(services)
        self._search_pace = FASTEST_SEARCH

    def survey(self, queue: Queue, workers: Sequence[Instance], state: QueueState) -> None:
        jobs, backlog = state.jobs, state.reading.waiting > 0
        listed, now = queue.connections(), self._services.clock.time()
        running = [worker.container for worker in workers]
        self.listing = (listed, now)
        by_address = queue.sees_addresses(listed)
        self.connections, self.remote = match_connections(running, listed or [], by_address, now)
        if listed is None and (booting := [c for c in running if c.run_id not in self.ready]):
            self._ready_lines.request(partial(self._read_ready_lines, booting, now), 0.5)
        for just_connected in self.connections.keys() - self.ready:
            self.silent_since.pop(just_connected, None)
        known = {*self.ready, *self.connections, *(self._ready_lines.latest() or ())}
        self.ready = known & {container.run_id for container in running}
        clock, silent, proved = self._services.clock.monotonic(), {}, {}
        for worker in workers:
            container, run_id = worker.container, worker.container.run_id
            since = self.silent_since.get(run_id, (clock, now))
            starts = [j.started_at for j in self.owners.may_hold(container, jobs) if j.started_at]
            full, took_one = len(starts) >= worker.concurrency, max(starts, default=0) >= since[1]
            identified = run_id in self.owners.tokens
            asking = any(connection.blocked for connection in self.connections.get(run_id, ()))
            if asking or (identified and (full or took_one)):
                proved[run_id] = clock
            # Without its token, these may be another's jobs. Under a backlog nobody is asking.
            perhaps_busy = full or (took_one and backlog)
            visible = by_address and listed is not None and not container.mark
            mute = visible and run_id not in proved and not perhaps_busy
            if mute or container.status is Status.PAUSED:
                silent[run_id] = since
        self.silent_since = silent
        self.responded_at = {
            r: proved.get(r, self.responded_at.get(r, -math.inf)) for r in self.ready
        }

    def _read_ready_lines(self, booting: list[Container], now: float) -> set[RunId]:
        return {c.run_id for c in booting if says_it_is_ready(self._services.runtime, c, now)}

    def assign_jobs(
        self, running: list[Container], jobs: Sequence[Job]
    ) -> dict[str, list[Job] | None]:
        """The started jobs by container id, where it is known whose they are."""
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
        listed, at = self.listing
        self.lost = owners.lost(running, jobs, 0.0 if self.remote or listed is None else at)
        living = [job for job in jobs if job not in self.lost] if self.lost else jobs
        return owners.assign(takers, living, all_here=not self.remote)

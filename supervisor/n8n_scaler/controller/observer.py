"""Puts all the readings together as a snapshot."""

import math
import time
from contextlib import suppress

from n8n_scaler.config.schema import Settings
from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.controller.workload import Workload
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.formatting import MIB
from n8n_scaler.domain.lifecycle import StopCause, WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.n8n.database import Database
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.job_owners import JobOwners, OwnerSearch
from n8n_scaler.n8n.process import Role
from n8n_scaler.n8n.queue import Connection, Fault, Job, Peer, Queue, QueueError, QueueState
from n8n_scaler.n8n.queue_recovery import seconds_clear
from n8n_scaler.n8n.readiness import Readiness
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.policy.bounds import BOOT_MEMORY, DEFAULT_WORKER_MEMORY
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.usage import Meters
from n8n_scaler.runtime.host import HostProbe
from n8n_scaler.runtime.marks import REPLACES, Intent

SIDECAR_MEMORY = 256 * MIB
# Seconds between the readings that change slowly: while jobs run, and while none does.
BUSY_PACE, IDLE_PACE = 1.0, 10.0
DATABASE_PACE, DATABASE_STALE = 5.0, 30.0
_DOWN = ("created", "exited", "dead", "removing")
_CLEAN_EXITS = (0, 130, 143)


class Observer:
    def __init__(
        self, watcher: Watcher, settings: Settings, host: HostProbe, in_background: bool = True
    ) -> None:
        self.watcher, self.settings = watcher, settings
        self.engine = watcher.reader.engine
        self.queue = Queue(watcher.view.stack.redis)
        self.state: QueueState | None = None
        self.readiness, self.owners, self.workload = Readiness(), JobOwners(), Workload()
        # Set by a daemon, to tell its own announcements from its peers'.
        self.owner = ""
        self._host = host
        self._connections: tuple[list[Connection] | None, float] = (None, 0.0)
        self._in_background = in_background
        self._ready_logs, self._connection_count = (
            BackgroundPoll(in_background),
            BackgroundPoll(in_background),
        )
        self._owner_search = OwnerSearch(self.owners, self.engine, BackgroundPoll(in_background))
        self._arrivals = 0
        self._meters = Meters()
        self._surveyed: tuple[Stack | None, float] = (None, -math.inf)
        self._free_connections: tuple[int | None, float] = (None, -math.inf)

    def connect(self, strict: bool = False) -> None:
        """With `strict` a refusal is an error, since waiting will not cure a wrong password."""
        try:
            self.queue.connect()
        except QueueError as error:
            if strict and error.fault is Fault.REFUSED:
                raise

    @property
    def database(self) -> Database:
        return Database(self.engine, self.watcher.view.stack.database)

    @property
    def peers(self) -> list[Peer]:
        state = self.state
        return [peer for peer in state.peers if peer.owner != self.owner] if state else []

    def seconds_clear(self) -> float:
        """For how long no main of this project will run its queue recovery."""
        connections, read_at = self._connections
        mains = self.watcher.view.stack.mains
        clear = min((seconds_clear(main, connections, read_at) for main in mains), default=math.inf)
        return max(0.0, clear - abs(time.time() - read_at))

    def list_connections(self) -> list[Connection] | None:
        self._connections = (connections := self.queue.connections(), time.time())
        return connections

    def count_connections(self) -> None:
        self._free_connections = (self.database.free_connections(), time.monotonic())

    def free_connections(self, max_age: float = DATABASE_STALE) -> int | None:
        free, at = self._free_connections
        return free if time.monotonic() - at <= max_age else None

    def job_has_arrived(self) -> bool:
        """Since the last reading, and at a fraction of its cost."""
        with suppress(QueueError):
            return bool(self.state and self.state.reading.arrivals != self.queue.arrivals())
        return False

    def observe(self) -> Snapshot:
        view, now, clock = self.watcher.view, time.time(), time.monotonic()
        stack, unreadable = view.stack, None
        if stack.redis != self.queue.endpoint:
            self.queue = Queue(stack.redis)
        running = [w.container for w in stack.workers if w.container.running]
        booting = [worker for worker in running if worker not in self.readiness]
        self.owners.follow(running, now)
        try:
            self.state = state = self.queue.read(now)
            busy = state.reading.demand or state.reading.arrivals != self._arrivals
            pace = 0.0 if booting else BUSY_PACE if busy else IDLE_PACE
            if stack is not self._surveyed[0] or clock - self._surveyed[1] >= pace:
                self._survey(stack, running, now)
                self._arrivals = state.reading.arrivals
            finished = self.workload.follow_jobs(state.jobs, now, clock)
        except QueueError as error:
            self.state, finished = None, ()
            self.workload.forget_jobs()
            unreadable = Blocker(Reason.QUEUE_UNREADABLE, str(error))
        counts = self._count_jobs(running, self.state.jobs, now) if self.state else {}
        backlog = self.state and self.state.reading.waiting
        if backlog and self._in_background and self.free_connections(DATABASE_PACE) is None:
            self._connection_count.run(self.count_connections, DATABASE_PACE)
        workers = tuple(
            self._worker(stack, instance, counts.get(instance.container.id), now)
            for instance in stack.workers
            if not view.gone and _in_play(stack, instance.container)
        )
        self.workload.follow_workers(workers, now)
        boot_cores = sum(self._meters.cores(stack, worker) or 0.0 for worker in booting)
        cost, no_starts = self._blueprint(stack), self._no_starts(stack, workers)
        if unreadable and no_starts and no_starts.reason is not Reason.VERSION_MISMATCH:
            # Redis has gone with the rest of the stack, which is no outage.
            unreadable = no_starts
        return Snapshot(
            now=clock,
            queue=self.state.reading if self.state else None,
            host=self._host.read(boot_cores),
            workers=workers,
            cost=cost,
            processors=tuple(
                self._worker(stack, instance, None, now)
                for instance in stack.webhooks
                if not view.gone and _in_play(stack, instance.container)
            ),
            remote_slots_more=self._remote_slots_more(cost.concurrency),
            remote_workers=self.readiness.remote_workers,
            database_free_connections=self.free_connections(),
            finished_jobs=finished,
            blind=view.problem or unreadable,
            no_starts=no_starts,
        )

    def _remote_slots_more(self, usual: int) -> int:
        # A peer may announce a new connection before we have seen it.
        announced = sum(peer.connected_workers for peer in self.peers)
        counted = min(announced, self.readiness.remote_workers)
        return sum(peer.slots for peer in self.peers) - counted * usual

    def _survey(self, stack: Stack, running: list[Container], now: float) -> None:
        self._meters.read(stack)
        connections = self.list_connections()
        self.readiness.update(running, connections, self.queue.sees_addresses(connections), now)
        if connections is None and (booting := [w for w in running if w not in self.readiness]):
            self._ready_logs.run(lambda: self.readiness.read_logs(self.engine, booting), 0.5)
        self._surveyed = (stack, time.monotonic())

    def _count_jobs(
        self, running: list[Container], jobs: tuple[Job, ...], now: float
    ) -> dict[str, int | None]:
        takers = [worker for worker in running if worker in self.readiness]
        all_here = not self.readiness.remote_workers
        if all_here and len(takers) == len(running) and self._connections[0] is not None:
            self.owners.deduce(takers, jobs, now)
        if self._in_background or not all_here or len(takers) > 1:
            self._owner_search.keep_up(takers, jobs)
        return self.owners.count(takers, jobs, all_here)

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.state.jobs if self.state else ()

    def _worker(self, stack: Stack, instance: Instance, jobs: int | None, now: float) -> Worker:
        container = instance.container
        unit, cores = self._meters.unit(stack, container), self._meters.cores(stack, container)
        age = max(0.0, now - container.started_at) if container.running else 0.0
        intent = container.mark.intent if container.mark else None
        if not container.running:
            state = WorkerState.STOPPED
        elif intent not in (None, Intent.PARKED) or self.watcher.asked_to_stop(container):
            state = WorkerState.DRAINING
        elif instance.role is not Role.WORKER:
            state = WorkerState.READY
        elif container in self.readiness or age > self.settings.workers.boot_timeout + 30:
            # One that never connected is then judged like any worker that takes no jobs.
            state = WorkerState.READY
        else:
            state = WorkerState.STARTING
        shares = [u.memory_bytes / c.memory_limit for c, u in unit if c.memory_limit]
        cause = None if container.running else self.stop_cause(stack, container)
        return Worker(
            id=container.id,
            name=container.name,
            state=state,
            concurrency=self._concurrency(instance),
            extra=container.temporary,
            active_jobs=0
            if self.state and jobs is None and container not in self.readiness
            else jobs,
            memory_bytes=sum(usage.memory_bytes for _, usage in unit) if unit else None,
            memory_limit_used=max(shares, default=None),
            cpu_percent=None if cores is None else 100 * cores,
            age_seconds=age,
            stop_cause=cause,
            stale=container.temporary and stack.is_stale(instance),
            returning=intent is Intent.REPLACING and cause is not StopCause.ON_PURPOSE,
        )

    def stop_cause(self, stack: Stack, container: Container) -> StopCause:
        if container.status == "restarting":
            return StopCause.RESTARTING
        mains_down = stack.mains and all(main.container.status in _DOWN for main in stack.mains)
        if mains_down or self.watcher.asked_to_stop(container) or container.status == "created":
            return StopCause.ON_PURPOSE
        if container.mark:
            return StopCause.PARKED
        if container.raw["State"]["OOMKilled"]:
            return StopCause.OUT_OF_MEMORY
        return StopCause.ON_PURPOSE if container.exit_code in _CLEAN_EXITS else StopCause.CRASHED

    def _concurrency(self, instance: Instance) -> int:
        if instance.role is not Role.WORKER:
            return 0
        widened = instance.concurrency != instance.as_written.concurrency
        return (not widened and self.settings.workers.concurrency) or instance.concurrency

    def _blueprint(self, stack: Stack) -> WorkerCost:
        worker = stack.template.container
        budgets = [(worker, DEFAULT_WORKER_MEMORY)]
        budgets += [(sidecar, SIDECAR_MEMORY) for sidecar in stack.sidecar_models(worker)]
        memory = sum(min(budget, container.memory_limit or budget) for container, budget in budgets)
        if seen := self.workload.memory.value:
            memory = int(max(seen, min(memory, BOOT_MEMORY)))
        return WorkerCost(
            concurrency=self._concurrency(stack.template.as_written),
            memory_bytes=self.settings.workers.memory or memory,
            database_connections=stack.template.pool_size,
            boot_seconds=self.workload.boot_seconds,
        )

    def _no_starts(self, stack: Stack, workers: tuple[Worker, ...]) -> Blocker | None:
        if self.watcher.changing():
            return Blocker(
                Reason.STACK_CHANGING, "someone is stopping or recreating the stack's containers."
            )
        # A stop of the whole service leaves no trace on a worker that was parked already.
        causes = {w.stop_cause for w in workers if not w.extra and not _asleep(w)}
        if causes == {StopCause.ON_PURPOSE} or all(worker.extra for worker in workers):
            return Blocker(
                Reason.STACK_STOPPED,
                "the stack's own workers have been stopped. Scaling resumes when they are back.",
            )
        if main := stack.main_differing_from(stack.template):
            return Blocker(
                Reason.VERSION_MISMATCH,
                f"the main runs n8n {main.version} and the workers {stack.template.version}, so "
                "none is copied. Give them the same image and run `n8n-scaler deploy`.",
            )
        return None


def _asleep(worker: Worker) -> bool:
    return worker.stop_cause is StopCause.PARKED and not worker.returning


def _in_play(stack: Stack, container: Container) -> bool:
    """Of a worker and its successor, one stands for both; a copy counts once it has started."""
    successor = stack.successor(container)
    unborn = container.status == "created" and container.made_by_us
    on_trial = stack.container(container.labels.get(REPLACES, "")) and not container.running
    return not unborn and not on_trial and not (successor and successor.running)

"""Puts all the readings together as a snapshot. Used by one thread only."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from n8n_scaler.config.schema import Settings
from n8n_scaler.controller.activity import Activity
from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.consumers import Consumers
from n8n_scaler.controller.health import HealthProbes
from n8n_scaler.controller.members import Member, read_members
from n8n_scaler.controller.meters import Meters
from n8n_scaler.controller.services import Services, at_once
from n8n_scaler.controller.specs import Specs
from n8n_scaler.controller.step import Context
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.controller.workload import Workload
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.lifecycle import State
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.readings import FinishedJob, QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.domain.workflows import WorkflowLoad
from n8n_scaler.n8n.discovery import ProjectReader
from n8n_scaler.n8n.emptiness import LONGEST_EXECUTION
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.queue import Fault, Job, Peer, QueueError, QueueState
from n8n_scaler.n8n.queue_recovery import seconds_clear
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.policy.bounds import BOOT_MEMORY
from n8n_scaler.runtime.container import RunId
from n8n_scaler.runtime.host import HostProbe
from n8n_scaler.runtime.marks import Intent

# Seconds between the readings that change slowly: while jobs run, and while none does.
BUSY_PACE, IDLE_PACE = 1.0, 10.0
DATABASE_PACE, DATABASE_STALE = 5.0, 30.0
COPYABLE_PACE = 30.0
# A migration of a large database takes this long.
MAIN_BOOT_TIMEOUT = 1800.0
_REMOTE_ENGINE = Blocker(
    Reason.HOST_UNREADABLE,
    "DOCKER_HOST names another machine, whose CPU and memory cannot be read from here. "
    "Run n8n-scaler on that machine.",
)


def observe_once(reader: ProjectReader, host: HostProbe) -> tuple[Stack, Snapshot]:
    services = Services(reader.runtime, host, submit=at_once)
    observer = Observer(services, Watcher(reader, time), reader.settings)
    observer.connect(strict=True)
    snapshot = observer.observe()
    observer.queue.close()
    return observer.stack, snapshot


class Observer:
    def __init__(
        self, services: Services, watcher: Watcher, settings: Settings, owner: str | None = None
    ) -> None:
        """`owner` tells our announcements and fences from a peer's. None only watches."""
        self.services, self.watcher, self.settings, self.owner = services, watcher, settings, owner
        self.stack = watcher.view.stack
        self.queue = services.open_queue(self.stack.redis)
        self.database = services.open_database(self.stack.database)
        self.state: QueueState | None = None
        self.members: dict[Role, list[Member]] = {role: [] for role in Role}
        self.consumers, self.workload, self.specs = Consumers(services), Workload(), Specs()
        # The mains and processors of ours that have answered.
        self.serving: set[RunId] = set()
        self.free_connections: BackgroundPoll[int | None] = BackgroundPoll(services)
        self.not_copyable: BackgroundPoll[str | None] = BackgroundPoll(services)
        self.activity = Activity(services, once=services.submit is at_once)
        self._meters, self._probes = Meters(services.runtime), HealthProbes(services)
        self._surveyed: tuple[Stack | None, float, int] = (None, -math.inf, 0)

    def connect(self, strict: bool = False) -> None:
        """With `strict` a refusal is an error, since waiting will not cure a wrong password."""
        try:
            self.queue.connect()
        except QueueError as error:
            if strict and error.fault is Fault.REFUSED:
                raise

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.state.jobs if self.state else ()

    @property
    def peers(self) -> list[Peer]:
        return [peer for peer in self.state.peers if peer.owner != self.owner] if self.state else []

    def seconds_clear(self) -> float:
        """For how long no main of this project will run its queue recovery."""
        listed, at = self.consumers.listing
        clear = min(
            (seconds_clear(main, listed, at) for main in self.stack.mains), default=math.inf
        )
        return max(0.0, clear - abs(self.services.clock.time() - at))

    def context(self) -> Context:
        """For a step that starts now."""
        assert self.owner
        return Context(
            self.services,
            self.watcher,
            self.queue,
            self.database,
            self.settings,
            self.specs,
            self.consumers.owners,
            self.owner,
            frozenset(job.id for job in self.consumers.lost),
        )

    def boot_timeout(self, role: Role) -> float:
        return MAIN_BOOT_TIMEOUT if role is Role.MAIN else self.settings.workers.boot_timeout

    def job_has_arrived(self) -> bool:
        """Since the last reading, and at a fraction of its cost."""
        with suppress(QueueError):
            return bool(self.state and self.state.reading.arrivals != self.queue.arrivals())
        return False

    def observe(self, attentive: bool = False) -> Snapshot:
        """`attentive` keeps the slow readings fresh although the queue is idle."""
        view, clock = self.watcher.view, self.services.clock
        self.stack = stack = view.stack
        if stack.redis != self.queue.endpoint:
            self.queue = self.services.open_queue(stack.redis)
        if stack.database != self.database.endpoint:
            self.services.submit(self.database.close)
            self.database = self.services.open_database(stack.database)
        unreadable, finished, held = self._read_queue(attentive)
        self.members = read_members(stack, self.watcher, self._is_ready)
        if view.gone:
            self.members = {role: [] for role in Role}
        self._probes.keep_only({instance.container.run_id for instance in stack.instances})
        reading, workflows = self._read_activity()
        workers = self._pool(Role.WORKER, held)
        self.workload.follow_workers(workers.members, clock.time())
        booting = (w.cpu_percent or 0.0 for w in workers.members if w.state is State.STARTING)
        local, no_starts = self.services.runtime.is_local, self._no_starts()
        stopping = no_starts and no_starts.reason in (Reason.STACK_CHANGING, Reason.STACK_STOPPED)
        return Snapshot(
            now=clock.monotonic(),
            queue=reading,
            host=self.services.host.read(sum(booting) / 100) if local else None,
            workers=workers,
            processors=self._pool(Role.WEBHOOK, {}) if self.members[Role.WEBHOOK] else None,
            mains=tuple(self._worker(main, None) for main in self.members[Role.MAIN]),
            workflows=workflows,
            remote_slots_more=self._remote_slots_more(workers.cost.concurrency),
            remote_workers=len(self.consumers.remote),
            database_free_connections=self.free_connections.latest(DATABASE_STALE),
            finished_jobs=finished,
            # Where Redis has gone with the rest of the stack, that is no outage.
            blind=view.problem or (no_starts if unreadable and stopping else unreadable),
            no_starts=no_starts if local else _REMOTE_ENGINE,
        )

    def _read_queue(
        self, attentive: bool
    ) -> tuple[Blocker | None, tuple[FinishedJob, ...], dict[str, list[Job] | None]]:
        stack, consumers, clock = self.stack, self.consumers, self.services.clock
        running = [worker for worker in stack.workers if worker.container.running]
        surveyed, at, arrivals = self._surveyed
        try:
            self.state = state = self.queue.read(clock.time())
            busy = attentive or state.reading.demand or state.reading.arrivals != arrivals
            pace = BUSY_PACE if busy or consumers.silent_since else IDLE_PACE
            booting = any(worker.container.run_id not in consumers.ready for worker in running)
            if booting or stack is not surveyed or clock.monotonic() - at >= pace:
                self._meters.read(stack, clock.monotonic())
                consumers.survey(self.queue, running, state)
                self._meters.follow_runners(stack, consumers.ready, clock.monotonic())
                self._surveyed = (stack, clock.monotonic(), state.reading.arrivals)
        except QueueError as error:
            self.state, consumers.silent_since = None, {}
            self.workload.forget_jobs()
            return Blocker(Reason.QUEUE_UNREADABLE, str(error)), (), {}
        finished = self.workload.follow_jobs(state.jobs, clock.time(), clock.monotonic())
        held = consumers.assign_jobs([worker.container for worker in running], state.jobs)
        return None, finished, {w.container.id: held.get(w.container.id, []) for w in stack.workers}

    def _read_activity(self) -> tuple[QueueReading | None, tuple[WorkflowLoad, ...]]:
        if not self.state:
            return None, ()
        lost = set(self.consumers.lost)
        reading = replace(self.state.reading, lost=len(lost)) if lost else self.state.reading
        jobs = [job for job in self.jobs if job not in lost]
        starts = (w.container.started_at for w in self.stack.workers if w.container.running)
        # Those of another server's workers may be older than any here.
        since = (
            self.services.clock.time() - LONGEST_EXECUTION if self.consumers.remote else math.inf
        )
        since = min((since, *starts))
        return reading, self.activity.read(self.queue, self.database, reading, jobs, since)

    def poll(self, attentive: bool) -> None:
        """Starts the slow readings that only a daemon needs."""
        if attentive or (self.state and self.state.reading.waiting):
            self.free_connections.request(self.database.free_connections, DATABASE_PACE)
        else:
            self.database.close_if_idle()
        source = self.specs.for_extra(self.stack, Role.WORKER).instance.container
        ask = partial(self.services.runtime.why_not_copyable, source)
        self.not_copyable.request(ask, DATABASE_PACE if attentive else COPYABLE_PACE)
        self.serving &= {instance.container.run_id for instance in self.stack.instances}

    def _is_ready(self, member: Member) -> bool:
        container, role = member.container, member.instance.role
        if container.run_id in (self.consumers.ready if role is Role.WORKER else self.serving):
            return True
        if role is not Role.WORKER and not (container.made_by_us and self.owner):
            return True
        # One that never got there is then judged like any other that does no work.
        overdue = self.boot_timeout(role) + 30
        on_trial = member.predecessor is not None
        return not on_trial and self.services.clock.time() - container.started_at > overdue

    def _pool(self, role: Role, held: dict[str, list[Job] | None]) -> Pool:
        model = self.specs.for_extra(self.stack, role).instance
        memory = BOOT_MEMORY
        if role is Role.WORKER:
            memory = self.stack.worker_memory_budget()
            if seen := self.workload.memory.value:
                memory = int(max(seen, min(memory, BOOT_MEMORY)))
            memory = self.settings.workers.memory or memory
        concurrency = self._concurrency(model.as_written) or 1
        cost = WorkerCost(concurrency, memory, model.pool_size, self.workload.boot_seconds)
        members = (self._worker(m, held.get(m.container.id)) for m in self.members[role])
        return Pool(role, tuple(members), cost)

    def _worker(self, member: Member, jobs: list[Job] | None) -> Worker:
        container, clock = member.container, self.services.clock
        memory, limit_used, cores = self._meters.unit(self.stack, container)
        silent = member.state is State.READY and self.consumers.silent_since.get(container.run_id)
        is_worker, ready = member.instance.role is Role.WORKER, member.state is State.READY
        running = [m for m in self.members[Role.WORKER] if m.container.running]
        alone = len(running) == 1 and running[0] is member and not self.consumers.remote
        boot_timeout = self.settings.workers.boot_timeout
        return Worker(
            name=member.name,
            state=member.state,
            concurrency=self._concurrency(member.instance),
            extra=container.temporary or member.superseded,
            active_jobs=None if jobs is None else len(jobs),
            memory_bytes=memory,
            memory_limit_used=limit_used,
            cpu_percent=None if cores is None else 100 * cores,
            age_seconds=max(0.0, clock.time() - container.started_at) if container.running else 0.0,
            stale=member.superseded
            or (container.temporary and self.specs.is_stale(self.stack, member.instance)),
            goal=member.marked_goal,
            unresponsive_seconds=clock.monotonic() - silent[0] if silent else 0.0,
            executions=self.activity.executions(jobs or (), None if alone else ()),
            runner_connected=self._meters.runner_connected.get(container.run_id) if ready else None,
            health=None if is_worker else self._probes.health(member, boot_timeout),
        )

    def _concurrency(self, instance: Instance) -> int | None:
        if instance.role is not Role.WORKER:
            return None
        widened = instance.concurrency != instance.as_written.concurrency
        return (not widened and self.settings.workers.concurrency) or instance.concurrency

    def _remote_slots_more(self, usual: int) -> int:
        # A peer may announce a new connection before we have seen it.
        announced = sum(peer.connected_workers for peer in self.peers)
        counted = min(announced, len(self.consumers.remote))
        return sum(peer.slots for peer in self.peers) - counted * usual

    def _no_starts(self) -> Blocker | None:
        if self.watcher.changing():
            why = "someone is stopping or recreating the stack's containers."
            return Blocker(Reason.STACK_CHANGING, why)
        own = [member for member in self.members[Role.WORKER] if not member.container.temporary]
        # A stop of the whole service leaves no trace on a worker that was parked already.
        if not own or {m.state for m in own if not _is_asleep(m)} == {State.STOPPED}:
            why = "the stack's own workers have been stopped. Scaling resumes when they are back."
            return Blocker(Reason.STACK_STOPPED, why)
        if any(map(_is_upgrading, self.members[Role.MAIN])):
            return Blocker(Reason.ROLLOUT, "no worker starts until the new main is ready.")
        model = self.specs.for_extra(self.stack, Role.WORKER).instance
        if main := self.stack.main_differing_from(model):
            return Blocker(
                Reason.VERSION_MISMATCH,
                f"the main runs n8n {main.version} and the workers {model.version}, so "
                "none is copied. Give them the same image and run `n8n-scaler deploy`.",
            )
        # One of its own that is down needs no copy: it can be started as it is.
        if (why_not := self.not_copyable.latest()) and all(m.state.running for m in own):
            return Blocker(Reason.CANNOT_COPY, why_not)
        return None


def _is_asleep(member: Member) -> bool:
    mark = member.container.mark
    down = member.state in (State.PARKED, State.DRAINED)
    return down and mark is not None and mark.intent is not Intent.REPLACING


def _is_upgrading(main: Member) -> bool:
    return main.container.mark is not None or main.state in (State.CREATED, State.STARTING)

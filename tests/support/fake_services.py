"""The runtime, the queue and the database, answered from a fake stack."""

from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.n8n import event_log, shutdown_signal
from n8n_scaler.n8n.database import DatabaseUnknown, Subworkflow
from n8n_scaler.n8n.queue import RESERVED, Backlog, Connection, Fault, Queue, QueueError, QueueState
from n8n_scaler.runtime.container import Endpoint, Status
from n8n_scaler.runtime.errors import ContainerGone, NameTaken, RuntimeRefused
from n8n_scaler.runtime.interface import Change, Output
from n8n_scaler.runtime.marks import Kind, Mark
from tests.support.fake_stack import BOOT_SECONDS, NETWORK, STEP


class Killed(BaseException):
    """The daemon's death, which no handler of its own sees."""


class FakeRuntime:
    """Every change takes a moment, and the daemon can be killed after any."""

    identity, is_local = "0123abcd", True

    def __init__(self, world):
        self._world = world
        self.changes, self.kill_after = 0, None
        self.refused_service, self.cache_fills = None, []
        self.not_copyable, self.logs_are_readable = None, True

    @contextmanager
    def _changing(self, container=None):
        self._world.sleep(STEP)
        if container and container.id not in self._world.boxes:
            raise ContainerGone(f"{container.name} is gone")
        yield container and self._world.boxes[container.id]
        self.changes += 1
        if self.changes == self.kill_after:
            raise Killed

    def containers(self, project):
        found = (box.container for box in self._world.boxes.values())
        return sorted(found, key=lambda container: (container.service, container.number))

    def inspect(self, container_id):
        box = self._world.boxes.get(container_id)
        return box and box.container

    def listings(self, networks=()):
        return []

    def processes(self, container):
        return [" ".join(container.command)] * container.running

    def staged(self, project):
        return list(self._world.staged.values())

    def remove_staged(self, project):
        self._world.staged.clear()

    def why_not_copyable(self, container):
        return self.not_copyable

    def has_path(self, container, path):
        return False

    def read_log(self, container, lines, since=None):
        box = self._world.boxes.get(container.id)
        jobs = box.jobs if box else ()
        return "\n".join(f"Worker started execution {job.id} (job {job.id})" for job in jobs)

    def _nothing(self, *_, **__):
        return None

    usage = tcp_connections = read_file = copy_files = remove_unused_caches = _nothing

    def fill_cache(self, source, fill):
        self.cache_fills.append("started")

    def stop_filling_cache(self, project):
        self.cache_fills.append("stopped")

    def execute(self, container, command, env=None, wait=True):
        box = self._world.boxes.get(container.id)
        if box is None or box.container.status is not Status.RUNNING:
            raise RuntimeRefused(f"{container.name} is not running")
        match command[2]:
            case shutdown_signal.SEND:
                with self._changing(container):
                    self._world.signal(box)
            case shutdown_signal.ASK:
                return Output(3 if box.signalled is None else 4 * box.n8n_has_exited, "")
            case event_log.READ:
                return Output(int(not self.logs_are_readable), _as_printed(box.log))
            case _ if command[0] == "node":
                return Output(int(box.frozen or not box.ready), "")
        return Output(0, "")

    def create(self, source, copy):
        world = self._world
        with self._changing():
            if any(b.name == copy.name and not b.container.mark for b in world.boxes.values()):
                raise NameTaken(copy.name)
            if source.service == self.refused_service:
                raise RuntimeRefused("Docker refused: no space left on device")
            written, lasting = source.env_as_written(source.env), copy.kind is Kind.REPLACEMENT
            names = (copy.name, *[source.service] * lasting)
            new = replace(
                source,
                id=f"id-{next(world.numbers)}",
                name=copy.name,
                number=copy.number,
                mark=None,
                kind=copy.kind,
                role=copy.role,
                replaces=copy.replaces and copy.replaces.id,
                env=written | copy.env,
                env_originals={name: written.get(name) for name in copy.env},
                status=Status.CREATED,
                restart_count=0,
                created_at=world.time(),
                started_at=0.0,
                networks={NETWORK: Endpoint((), names)},
            )
            box = world.add(new)
            box.restarts = lasting
            world.announce(box, Change.CREATED)
        return box.container

    def start(self, container):
        with self._changing(container) as box:
            if not box.container.running:
                self._world.start(box)

    def stop(self, container, seconds):
        world = self._world
        with suppress(ContainerGone), self._changing(container) as box:
            served = [w for w in world.workers if world.runners_of(w) == [box]]
            if any(each.jobs or each.children for each in (box, *served)):
                world.harm.append(f"{box.name} was stopped in the middle of an execution")
            if box.container.status not in (Status.EXITED, Status.CREATED):
                world.announce(box, Change.STOP_REQUESTED if seconds else Change.OTHER)
                world.end(box, 143 if seconds else 137)

    def remove(self, container):
        world = self._world
        with suppress(ContainerGone), self._changing(container) as box:
            if box.container.running:
                raise RuntimeRefused(f"{box.name} is running")
            if world.of(container.service) == [box]:
                world.harm.append(f"{box.name} was removed, the last of its service")
            del world.boxes[container.id]
            world.announce(box, Change.REMOVED)

    def mark(self, container, intent):
        with self._changing(container) as box:
            box.change(mark=Mark(box.name, intent, "always"))
            self._world.announce(box)

    def unmark(self, container):
        with suppress(ContainerGone), self._changing(container) as box:
            others = (b for b in self._world.boxes.values() if b is not box)
            if any(other.name == box.name and not other.container.mark for other in others):
                raise NameTaken(box.name)
            box.change(mark=None)
            self._world.announce(box)


def _as_printed(log):
    events = (
        f'"ts":"{datetime.fromtimestamp(at, UTC).isoformat()}""eventName":"n8n.{name}"'
        f'"executionId":"{execution}"'
        for at, name, execution in log[-60:]
        if name
    )
    return f"1 {len(log)} {int(log[-1][0]) if log else 0}\n\n{''.join(events)}"


class FakeQueue(Queue):
    """Has no connection: each method that would use one is answered from the world."""

    def __init__(self, world, endpoint):
        self._world, self.endpoint = world, endpoint

    def _reach(self):
        if not self._world.redis_up:
            raise QueueError(Fault.UNREACHABLE, "Redis does not answer.")
        return self._world

    def _swallowed(self):
        return [
            e
            for e in self._reach().executions.values()
            if e.status == "new" and e.token is not None
        ]

    def read(self, now):
        world = self._reach()
        jobs = [execution.job for box in world.workers for execution in box.jobs] + world.dead_jobs
        jobs += [replace(e.job, token=e.token or None) for e in self._swallowed()]
        oldest = max(0.0, now - world.waiting[0].created_at) if world.waiting else 0.0
        waiting = len(world.waiting)
        reading = QueueReading(waiting, len(jobs), oldest, world.arrivals, fenced=world.fenced)
        return QueueState(reading, tuple(jobs))

    def connections(self):
        world = self._reach()
        return [
            Connection(
                box.connection,
                *box.container.addresses,
                age=int(world.monotonic() - BOOT_SECONDS - box.started),
                takes_jobs=box.is_worker,
                blocked=bool(box.pending_calls)
                if box.frozen
                else box.is_worker
                and box.live
                and not box.hesitates
                and len(box.jobs) < box.concurrency,
            )
            for box in world.boxes.values()
            if box.ready and box.container.service in ("main", "worker")
        ]

    def backlog(self, most):
        waiting = self._reach().waiting
        return {"orders": Backlog(len(waiting), waiting[0].created_at)} if waiting else {}

    def reserve_unstarted(self):
        for execution in self._swallowed():
            execution.token = RESERVED

    def requeue(self, jobs):
        for job in jobs:
            self._world.executions[int(job.id)].token = None
            self._world.waiting.appendleft(self._world.executions[int(job.id)])
        return len(jobs)

    def fence(self, token, seconds):
        world = self._reach()
        if free := not world.fenced:
            world.fence = (token, world.monotonic() + seconds)
        return free

    def fence_left(self, token):
        world = self._reach()
        return max(0.0, world.fence[1] - world.monotonic()) if world.fence[0] == token else 0.0

    def release(self, token_start):
        if (world := self._reach()).fence[0].startswith(token_start):
            world.fence = ("", 0.0)
        return 0


@contextmanager
def fence_watchdog(queue, token, longest):
    try:
        yield
    finally:
        with suppress(QueueError):
            queue.release(token)


class FakeCordon:
    refused = False

    def __init__(self, world):
        self._world = world

    def steer_away(self, queue, connection_ids):
        self._world.cordoned = connection_ids


class FakeDatabase:
    def __init__(self, world):
        self._world, self.endpoint, self.reachable = world, None, True

    def at(self, endpoint):
        self.endpoint = endpoint
        return self

    def _executions(self):
        if not self.reachable:
            raise DatabaseUnknown
        return self._world.executions

    def running_subworkflows(self, since):
        children = (child for box in self._world.workers for child in box.children)
        known = self._executions()
        return {c.id: c.created_at for c in children if c.created_at >= since and c.id in known}

    def recent_subworkflows(self, since, known):
        running = self.running_subworkflows(since)
        return {
            id_: Subworkflow(self._executions()[id_].workflow, at) for id_, at in running.items()
        }

    def workflows_of(self, ids):
        return {id_: self._executions()[id_].workflow for id_ in ids}

    def workflow_names(self, ids):
        self._executions()
        return {id_: id_.title() for id_ in ids}

    def statuses(self, ids):
        return {id_: self._executions()[id_].status for id_ in ids}

    def failures(self, since):
        return {}

    def starts_unawaited_subworkflows(self):
        return self._world.unawaited_published

    def has_lock_waits(self):
        return False

    def free_connections(self):
        return None

    def close(self):
        """There is no connection."""

    close_if_idle = close

"""What a step is given and what it returns. It runs beside the loop, and changes nothing in it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from n8n_scaler.config.schema import Settings
from n8n_scaler.controller.services import Clock, Services
from n8n_scaler.controller.specs import Specs
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.workflows import Execution
from n8n_scaler.n8n.database import Database
from n8n_scaler.n8n.emptiness import Work
from n8n_scaler.n8n.event_log import EventLog
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.job_owners import JobOwners
from n8n_scaler.n8n.queue import Queue
from n8n_scaler.runtime.container import Container, Status
from n8n_scaler.runtime.errors import ContainerGone, RuntimeRefused
from n8n_scaler.runtime.interface import Runtime

SIDECAR_STOP_SECONDS = 3
# Engine 26 notes a container's start only after it has begun, and so after its first lines.
START_NOTED_LATE = 5.0
LOG_LINES = 12
RETRY_AFTER = 5.0


@dataclass(frozen=True)
class DrainProgress:
    """What the steps of one drain pass on to the next. Times are Unix seconds."""

    log: EventLog = field(default_factory=EventLog)
    work: Work = field(default_factory=Work)
    # All that it was seen to run since its signal, and the token of its locks.
    at_risk: Work = field(default_factory=Work)
    token: str | None = None
    busy_at: float = 0.0
    killed: bool = False

    @property
    def rests_on_log(self) -> bool:
        """Some of its work is known from its event log alone, which other workers may share."""
        work = self.work
        unproved_jobs = work.jobs and not self.token
        return bool(work.subworkflows or work.unsettled or work.follow_up or unproved_jobs)

    def risking_work(self) -> DrainProgress:
        work, before = self.work, self.at_risk
        at_risk = Work(before.jobs | work.jobs, before.subworkflows | work.subworkflows)
        return replace(self, at_risk=at_risk)


@dataclass
class Result:
    events: list[Event] = field(default_factory=list)
    retry_after: float = 0.0
    note: str | None = None
    # It could not go on, for the reason in the note.
    deferred: bool = False
    drain: DrainProgress | None = None
    ready: bool = False
    signal_missing: bool = False
    free_connections: int | None = None


@dataclass(frozen=True)
class Context:
    services: Services
    watcher: Watcher
    queue: Queue
    database: Database
    settings: Settings
    specs: Specs
    owners: JobOwners
    # Starts the token of every fence, and tells this stack's fences from another host's.
    owner: str
    # The ids of the jobs that no living worker holds.
    lost_jobs: frozenset[str]
    result: Result = field(default_factory=Result)

    @property
    def runtime(self) -> Runtime:
        return self.services.runtime

    @property
    def clock(self) -> Clock:
        return self.services.clock

    def report(
        self,
        kind: EventKind,
        about: Container,
        message: str,
        level: Level = Level.INFO,
        log_of: Instance | None = None,
        lost: tuple[Execution, ...] = (),
    ) -> None:
        tail: list[str] = []
        if log_of:
            # Where it runs again, the lines that matter are those of the run before.
            since = None if about.restart_count else about.started_at - START_NOTED_LATE
            log = log_of.redact(self.runtime.read_log(about, LOG_LINES, since))
            tail = [line[:300] for line in log.splitlines() if line.strip()][-LOG_LINES:]
        at = self.clock.time()
        event = Event(
            kind, message, level, about.name, log_tail=tuple(tail), executions=lost, at=at
        )
        self.result.events.append(event)

    def fail(self, name: str, message: str) -> None:
        self.result.events.append(Event(EventKind.BOOT_FAILED, message, Level.ERROR, name))

    def stop(self, container: Container, seconds: int = SIDECAR_STOP_SECONDS) -> None:
        self.watcher.expect(container)
        self.runtime.stop(container, seconds)

    def remove(self, container: Container) -> None:
        """Only for a container in which no execution can be running."""
        if container.running or container.status is Status.RESTARTING:
            self.stop(container)
        self.watcher.expect(container)
        self.runtime.remove(container)


def carry_out(work: Callable[[Context], None], context: Context) -> Result:
    """A step that fails is taken again. An error that nobody expected ends the daemon."""
    result = context.result
    try:
        work(context)
    except ScalerError as error:
        result.note, result.deferred, result.retry_after = str(error).rstrip("."), True, RETRY_AFTER
        if isinstance(error, RuntimeRefused) and not isinstance(error, ContainerGone):
            result.events.append(Event(EventKind.NOTICE, str(error), Level.WARNING))
    if not result.retry_after or (result.drain and result.drain.killed):
        # The loop must not choose the next step from a reading older than this one.
        with suppress(ScalerError):
            context.watcher.refresh()
    return result

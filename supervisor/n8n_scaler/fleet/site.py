"""What the fleet's tasks share: the engine, the readings, and who is working on what."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from docker.errors import NotFound

from n8n_scaler.config.schema import Settings
from n8n_scaler.controller.observer import Observer
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine
from n8n_scaler.runtime.marks import Intent, Mark

SIDECAR_STOP_SECONDS = 3


class Closing(Exception):
    """The daemon is stopping. The marks on the containers let the next one carry on."""


class Cancelled(ScalerError):
    pass


@dataclass(eq=False)
class Claim:
    """One task's hold on a worker, from before its container exists."""

    note: str
    container_id: str | None = None
    # Set while the worker is to be counted as booting, though its container may not run yet.
    arriving: int | None = None
    # Its sidecars are still being started.
    booting: bool = False
    returning: bool = False
    cover: bool = False


@dataclass(frozen=True)
class Repair:
    # What its claim holds: a container's id, or a name for a sidecar that does not exist yet.
    key: str
    work: Callable[[Claim], None]


@dataclass
class Site:
    observer: Observer
    emit: Callable[[Event], None]
    # Starts every hold's token, and tells this stack's holds from another host's.
    owner: str
    closing: threading.Event = field(default_factory=threading.Event)
    claims: list[Claim] = field(default_factory=list)
    # One hold at a time; and the daemon does not exit inside one.
    fence_lock: threading.Lock = field(default_factory=threading.Lock)
    snapshot: Snapshot | None = None

    @property
    def engine(self) -> Engine:
        return self.observer.engine

    @property
    def settings(self) -> Settings:
        return self.observer.settings

    @property
    def stack(self) -> Stack:
        return self.observer.watcher.view.stack

    def refresh(self) -> Stack:
        return self.observer.watcher.refresh()

    def sleep(self, seconds: float) -> None:
        if self.closing.wait(seconds):
            raise Closing

    def report(
        self, kind: EventKind, about: Container, message: str, level: Level = Level.INFO
    ) -> None:
        self.emit(Event(kind, message, level, about.name))

    def claim_on(self, container_id: str) -> Claim | None:
        return next((c for c in tuple(self.claims) if c.container_id == container_id), None)

    @contextmanager
    def holding(self, claim: Claim) -> Iterator[Claim]:
        self.claims.append(claim)
        try:
            yield claim
        finally:
            self.claims.remove(claim)

    def inspect(self, container_id: str) -> Container | None:
        with suppress(NotFound):
            return Container(self.engine.inspect_container(container_id))
        return None

    def stop(self, container: Container, seconds: int = SIDECAR_STOP_SECONDS) -> None:
        """Only for a container in which no execution can be running."""
        self.observer.watcher.expect(container)
        with suppress(NotFound):
            self.engine.stop(container.id, timeout=seconds)

    def remove(self, container: Container) -> None:
        """Fails on a running container. Anonymous volumes pass to a successor, so they stay."""
        self.observer.watcher.expect(container)
        with suppress(NotFound):
            self.engine.remove_container(container.id, v=container.temporary)

    def mark(self, container: Container, intent: Intent) -> None:
        """The name goes first, because it records the restart policy that is then cleared."""
        name = str(Mark(container.name, intent, *container.restart_policy))
        if name != container.docker_name:
            self.engine.rename(container.id, name)
        if container.restart_policy[0] != "no":
            self.set_restart_policy(container, "no")

    def set_restart_policy(self, container: Container, name: str, retries: int = 0) -> None:
        policy: Any = {"Name": name, "MaximumRetryCount": retries}
        self.engine.update_container(container.id, restart_policy=policy)

    def unmark(self, container_id: str) -> None:
        container = self.inspect(container_id)
        if container and container.mark:
            self.set_restart_policy(container, *container.restart_policy)
            self.engine.rename(container.id, container.name)

"""Keeps the stack up to date from the runtime's events, so that a tick never calls it."""

import contextlib
import math
import threading
from dataclasses import dataclass, replace

from n8n_scaler.controller.services import Clock
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.health import Exit
from n8n_scaler.n8n.discovery import ProjectReader
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.errors import RuntimeFailure
from n8n_scaler.runtime.interface import Change, ContainerEvent

PING_EVERY = 10.0
REREAD_EVERY = 120.0
RETRY_AFTER = 2.0
# A view that nothing has confirmed for this long is no reading.
STALE_AFTER = 40.0
# Compose works in steps; this long without one means that it has finished.
QUIET = 3.0
# A container may ignore a stop signal for good.
LONGEST_STOP = 120.0
_DOCKER_AWAY = Blocker(Reason.DOCKER_UNREACHABLE, "Docker does not answer.")


@dataclass(frozen=True)
class View:
    """The stack as last read, and why it cannot be trusted, if so."""

    stack: Stack
    # Monotonic seconds.
    confirmed_at: float
    problem: Blocker | None = None

    @property
    def gone(self) -> bool:
        """Whether the workers that it lists no longer exist."""
        return self.problem is not None and self.problem.reason is Reason.STACK_STOPPED


class Watcher:
    """Safe to call from any thread."""

    def __init__(self, reader: ProjectReader, clock: Clock) -> None:
        self.reader, self._clock = reader, clock
        self._view = View(reader.read(), clock.monotonic())
        self._reading = threading.Lock()
        self._changed = threading.Event()
        self._threads: list[threading.Thread] = []
        self._closed = False
        self._ours: set[str] = set()
        # By container id: when someone else asked it to stop, in Unix and monotonic time.
        self._stops: dict[str, tuple[float, float]] = {}
        self._last_foreign_step = -math.inf
        # Counts up, so that a reader can tell whether there were more since it last looked.
        self.extras_stopped_by_others = 0
        # By container id. Docker forgets both when its restart policy starts it again.
        self._exits: dict[str, Exit] = {}
        self._out_of_memory_at: dict[str, float] = {}

    @property
    def view(self) -> View:
        view = self._view
        stale = self._clock.monotonic() - view.confirmed_at > STALE_AFTER
        return replace(view, problem=_DOCKER_AWAY) if stale else view

    @property
    def alive(self) -> bool:
        return self._closed or all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        # The engine keeps its latest events, which tell a stop from a crash after the fact.
        started = self._clock.time()
        for event in self.reader.runtime.events(self.reader.project, since=1, follow=False):
            self.note(event)
        self._threads = [
            threading.Thread(target=self._follow, args=(started - 1,), daemon=True),
            threading.Thread(target=self._keep_fresh, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def reread_soon(self) -> None:
        self._changed.set()

    def refresh(self) -> Stack:
        with self._reading:
            stack, problem = self._view.stack, None
            try:
                stack = self.reader.read()
            except ScalerError as error:
                away = isinstance(error, RuntimeFailure)
                problem = _DOCKER_AWAY if away else Blocker(Reason.STACK_STOPPED, str(error))
                self._view = View(stack, self._clock.monotonic(), problem)
                raise
            self._view = View(stack, self._clock.monotonic())
            return stack

    def expect(self, container: Container) -> None:
        """We are about to stop or remove it."""
        self._ours.add(container.id)

    def asked_to_stop(self, container: Container, after: float = 0.0) -> bool:
        """Whether someone else has asked this run of the container to stop."""
        stop = self._stops.get(container.id)
        return stop is not None and stop[0] > max(after, container.started_at)

    def last_exit(self, container: Container) -> Exit:
        shown = Exit(container.exit_code, container.oom_killed)
        return self._exits.get(container.id, shown) if container.running else shown

    def changing(self) -> bool:
        """Whether someone else is stopping or recreating containers of the project."""
        now, stops = self._clock.monotonic(), self._stops.copy()
        return now - self._last_foreign_step < QUIET or any(
            container.running
            and self.asked_to_stop(container)
            and now - stops.get(container.id, (0, now))[1] < LONGEST_STOP
            for container in self._view.stack.containers
        )

    def note(self, event: ContainerEvent) -> None:
        seen = self._clock.monotonic() - max(0.0, self._clock.time() - event.at)
        foreign = event.container_id not in self._ours
        stop = event.change is Change.STOP_REQUESTED
        made = event.change is Change.CREATED and not event.made_by_us
        if foreign and stop:
            self._stops[event.container_id] = (event.at, seen)
            known = self._view.stack.instance(event.container_id)
            self.extras_stopped_by_others += bool(known and known.container.temporary)
        if foreign and (stop or made or event.change is Change.REMOVED):
            self._last_foreign_step = max(seen, self._last_foreign_step)
        if event.change in (Change.REMOVED, Change.STARTED):
            self._ours.discard(event.container_id)
            self._stops.pop(event.container_id, None)
        self._note_exit(event)

    def _note_exit(self, event: ContainerEvent) -> None:
        id_ = event.container_id
        if event.change is Change.OUT_OF_MEMORY:
            self._out_of_memory_at[id_] = event.at
        elif event.change is Change.EXITED:
            # The kernel may have killed only a child, long ago.
            since = event.at - self._out_of_memory_at.pop(id_, -math.inf)
            self._exits[id_] = Exit(event.exit_code, since < QUIET)
        elif event.change is Change.REMOVED:
            self._exits.pop(id_, None)

    def _follow(self, since: float) -> None:
        while not self._closed:
            with contextlib.suppress(RuntimeFailure):
                for event in self.reader.runtime.events(self.reader.project, since, follow=True):
                    since = event.at
                    self.note(event)
                    self._changed.set()
            # An engine that shuts down stops everything, as a user would. It starts again all
            # but those whose restart policy we had cleared, so they are still ours to finish.
            for container in self._view.stack.containers:
                if container.mark:
                    self._stops.pop(container.id, None)
            self._changed.set()
            self._clock.sleep(RETRY_AFTER)
            since = min(since + 0.001, self._clock.time())

    def _keep_fresh(self) -> None:
        read_at = self._clock.monotonic()
        while not self._closed:
            doubtful = self._view.problem is not None or self.reader.unsure
            changed = self._changed.wait(RETRY_AFTER if doubtful else PING_EVERY)
            self._changed.clear()
            if changed or doubtful or self._clock.monotonic() - read_at > REREAD_EVERY:
                read_at = self._clock.monotonic()
                with contextlib.suppress(ScalerError):  # it is in the view
                    self.refresh()
            else:
                self._ping()
            # Events come in bunches.
            self._clock.sleep(0.05)

    def _ping(self) -> None:
        problem = None
        try:
            self.reader.runtime.ping()
        except RuntimeFailure:
            problem = _DOCKER_AWAY
        with self._reading:
            view = self._view
            self._view = View(view.stack, self._clock.monotonic(), problem or view.problem)

"""Keeps the stack up to date from Docker's events, so that a tick never calls Docker."""

import contextlib
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.discovery import ProjectReader
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS

PING_EVERY = 10.0
REREAD_EVERY = 120.0
RETRY_AFTER = 2.0
# Compose works in steps; this long without one means that it has finished.
QUIET = 3.0
# A container may ignore a stop signal for good.
LONGEST_STOP = 120.0
_EVENTS = "create start kill die stop destroy rename pause unpause health_status"
_STOP_SIGNALS = ("2", "3", "15")
_DOCKER_AWAY = Blocker(Reason.DOCKER_UNREACHABLE, "Docker does not answer.")


@dataclass(frozen=True)
class View:
    """The stack as last read, and why it cannot be trusted, if so."""

    stack: Stack
    problem: Blocker | None = None

    @property
    def gone(self) -> bool:
        """Whether the workers that it lists no longer exist."""
        return self.problem is not None and self.problem.reason is Reason.STACK_STOPPED


class Watcher:
    def __init__(self, reader: ProjectReader, stack: Stack) -> None:
        self.reader = reader
        self.view = View(stack)
        self._reading = threading.Lock()
        self._changed = threading.Event()
        self._closed = False
        self._ours: set[str] = set()
        # By container id: when someone else asked it to stop, in Unix and monotonic time.
        self._stops: dict[str, tuple[float, float]] = {}
        self._last_foreign_step = -QUIET

    def start(self) -> None:
        # The engine keeps its latest events, which tell a stop from a crash after the fact.
        started = int(time.time())
        for event in self._events(since=1, until=started):
            self._note(event)
        threading.Thread(target=self._follow, args=(started,), daemon=True).start()
        threading.Thread(target=self._keep_fresh, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def reread_soon(self) -> None:
        self._changed.set()

    def refresh(self) -> Stack:
        with self._reading:
            try:
                stack = self.reader.read()
            except ENGINE_ERRORS:
                self.view = View(self.view.stack, _DOCKER_AWAY)
                raise
            except ScalerError as error:
                self.view = View(self.view.stack, Blocker(Reason.STACK_STOPPED, str(error)))
                raise
            self.view = View(stack)
            return stack

    def expect(self, container: Container) -> None:
        """We are about to stop or remove it."""
        self._ours.add(container.id)

    def asked_to_stop(self, container: Container, after: float = 0.0) -> bool:
        """Whether someone else has asked this run of the container to stop."""
        stop = self._stops.get(container.id)
        return stop is not None and stop[0] > max(after, container.started_at)

    def changing(self) -> bool:
        """Whether someone else is stopping or recreating containers of the project."""
        now, stops = time.monotonic(), self._stops.copy()
        return now - self._last_foreign_step < QUIET or any(
            container.running
            and self.asked_to_stop(container)
            and now - stops.get(container.id, (0, now))[1] < LONGEST_STOP
            for container in self.view.stack.containers
        )

    def _events(self, **period: int) -> Any:
        label = f"{marks.PROJECT}={self.reader.project}"
        filters = {"type": "container", "label": label, "event": _EVENTS.split()}
        return self.reader.engine.events(filters=filters, decode=True, **period)

    def _follow(self, since: int) -> None:
        while not self._closed:
            with contextlib.suppress(*ENGINE_ERRORS):
                for event in self._events(since=since):
                    since = event["time"]
                    self._note(event)
                    self._changed.set()
            # An engine that shuts down stops everything, as a user would. It starts again all
            # but those whose restart policy we had cleared, so they are still ours to finish.
            for container in self.view.stack.containers:
                if container.mark:
                    self._stops.pop(container.id, None)
            self._changed.set()
            time.sleep(RETRY_AFTER)
            since = min(since, int(time.time()))

    def _note(self, event: Mapping[str, Any]) -> None:
        action, actor = event["Action"], event["Actor"]
        attributes, container_id = actor["Attributes"], actor["ID"]
        at = event["timeNano"] / 1e9
        seen = time.monotonic() - max(0.0, time.time() - at)
        ours = container_id in self._ours or attributes.get(marks.ONE_OFF) == "True"
        stop = action == "stop" or (action == "kill" and attributes["signal"] in _STOP_SIGNALS)
        if stop and not ours:
            self._stops[container_id] = (at, seen)
        made = action == "create" and marks.KIND not in attributes
        if not ours and (stop or made or action == "destroy"):
            self._last_foreign_step = max(seen, self._last_foreign_step)
        if action in ("destroy", "start"):
            self._ours.discard(container_id)
            self._stops.pop(container_id, None)

    def _keep_fresh(self) -> None:
        read_at = time.monotonic()
        while not self._closed:
            doubtful = self.view.problem is not None or self.reader.unsure
            changed = self._changed.wait(RETRY_AFTER if doubtful else PING_EVERY)
            self._changed.clear()
            try:
                if changed or doubtful or time.monotonic() - read_at > REREAD_EVERY:
                    read_at = time.monotonic()
                    self.refresh()
                else:
                    self.reader.engine.ping()
            except ENGINE_ERRORS:
                self.view = View(self.view.stack, _DOCKER_AWAY)
            except ScalerError:
                pass  # refresh has put it in the view
            # Events come in bunches.
            time.sleep(0.05)

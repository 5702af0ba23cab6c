"""The tick: observe, decide, act, record."""

import os
import queue
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from n8n_scaler.config import paths, values
from n8n_scaler.config.schema import MOST_WORKERS, Settings
from n8n_scaler.control.client import Message
from n8n_scaler.controller import status
from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.peers import Peers
from n8n_scaler.controller.state import State
from n8n_scaler.daemon.rollouts import Rollouts
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.fleet.manager import Fleet
from n8n_scaler.fleet.site import Site
from n8n_scaler.policy.boots import BUSY_TICK, IDLE_TICK, schedule_lead
from n8n_scaler.policy.calendar import Calendar
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.processors import ProcessorState, decide_processors
from n8n_scaler.policy.state import PolicyState
from n8n_scaler.telemetry.announcer import Announcer
from n8n_scaler.telemetry.listener import Listener

# Ticks stay quick for this long after the last job.
AFTERGLOW = 10.0
SAVE_EVERY = 60.0


class Mode(Enum):
    SCALE = auto()
    DRY_RUN = auto()
    # Serves one command while no daemon runs: mends and rolls out, but does not scale.
    ASSIST = auto()


def hold_owner(socket_name: str) -> str:
    """Starts the token of this stack's holds. A second server's daemon has another."""
    return f"{uuid.uuid5(uuid.NAMESPACE_DNS, socket_name).hex[:12]}:"


class Daemon:
    def __init__(self, observer: Observer, socket_name: str, mode: Mode) -> None:
        self.observer, self.mode = observer, mode
        self.listeners: list[Listener] = []
        self.project = observer.watcher.view.stack.project
        self.latest: tuple[Snapshot, Decision] | None = None
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self.fleet = Fleet(Site(observer, self.emit, hold_owner(socket_name)))
        observer.owner = self.fleet.site.owner
        self._peers, self._processor_memory = Peers(observer, observer.owner), ProcessorState()
        self._rollouts = Rollouts(self.fleet)
        self.state = State(paths.state_root() / self.project, observer.workload, self.warn)
        self._calendar = Calendar(observer.settings)
        self._memory, self._announcer = PolicyState(), Announcer(mode is Mode.DRY_RUN)
        self._saving = BackgroundPoll(in_background=True)
        self._began = self._last_work = time.monotonic()
        self._ticks = 0

    def configure(self, settings: Settings) -> None:
        self._calendar = Calendar(settings)
        self.observer.settings = self.observer.watcher.reader.settings = settings
        self.observer.watcher.reread_soon()

    def emit(self, event: Event) -> None:
        """From any thread."""
        self._rollouts.hear(event)
        self._events.put(event)

    def warn(self, message: str) -> None:
        self.emit(Event(EventKind.NOTICE, message, Level.WARNING))

    def wake(self) -> None:
        """Safe in a signal handler."""
        self._events.put(None)

    def tick(self) -> None:
        observer, now = self.observer, time.time()
        snapshot = observer.observe()
        lead = schedule_lead(snapshot.cost.boot_seconds)
        overrides = self.state.steer(self._calendar.overrides(now, lead), now)
        snapshot = self.fleet.annotate(replace(snapshot, overrides=overrides))
        decision, self._memory = decide(snapshot, observer.settings, self._memory)
        if self.latest is None:
            found = status.findings(observer.watcher.view.stack, snapshot, decision.bounds)
            self._tell(Event(EventKind.NOTICE, found))
        self.latest = (snapshot, decision)
        if self.mode is not Mode.SCALE or self._peers.agree(snapshot, decision):
            if event := self._announcer.event(snapshot, decision):
                self._tell(event)
            if self.mode is Mode.SCALE:
                self.fleet.act(decision, snapshot)
        if self.mode is Mode.SCALE:
            self._scale_processors(snapshot)
            self._saving.run(self.state.save, SAVE_EVERY)
        if self.mode is not Mode.DRY_RUN:
            self.fleet.upkeep.tick(snapshot)
        for listener in self.listeners:
            listener.tick(snapshot, decision)
        if decision.wanted or self.fleet.tasks.busy:
            self._last_work = snapshot.now
        self._ticks += 1

    def _scale_processors(self, snapshot: Snapshot) -> None:
        decision, self._processor_memory = decide_processors(
            snapshot, self.observer.settings, self._processor_memory, self._memory.cpu.pegged
        )
        if decision:
            self._tell(
                Event(EventKind.DECISION, decision.message, decision=decision, snapshot=snapshot)
            )
            self.fleet.act_on_processors(decision)

    def rest(self) -> None:
        """Passes events on until the next tick is due. A new job makes it due."""
        began = due = self.latest[0].now if self.latest else 0.0
        while True:
            due += BUSY_TICK
            with suppress(queue.Empty):
                while event := self._events.get(timeout=max(0.0, due - time.monotonic())):
                    self._tell(event)
                return
            busy = began - self._last_work < AFTERGLOW
            if busy or time.monotonic() >= began + IDLE_TICK or self.observer.job_has_arrived():
                return

    def _tell(self, event: Event) -> None:
        for listener in self.listeners:
            listener.event(event)

    def close(self) -> None:
        self.fleet.tasks.close()
        self.observer.watcher.close()
        if self.mode is Mode.SCALE:
            self.state.save()
        while not self._events.empty():
            if event := self._events.get():
                self._tell(event)
        for listener in self.listeners:
            listener.close()

    def handle(self, request: Message) -> Message:
        """Answers the control socket, on its threads."""
        match request["command"]:
            case "status":
                return self._status()
            case "roll_out":
                return self._rollouts.start(request)
            case "follow":
                return self._rollouts.follow(request)
            case "pause" | "resume" | "scale":
                return self._obey(request)
        raise KeyError(request["command"])

    def _status(self) -> Message:
        assert self.latest, "the socket is served only after the first tick"
        (snapshot, decision), rollout = self.latest, self.fleet.rollout
        about = {
            "running": self.mode is Mode.SCALE,
            "pid": os.getpid(),
            "uptime_seconds": round(time.monotonic() - self._began),
            "reading_age_seconds": round(time.monotonic() - snapshot.now, 1),
            "rollout": rollout.progress if rollout else None,
        }
        stack = self.observer.watcher.view.stack
        return status.document(stack, snapshot, decision, self.observer.settings, about)

    def _obey(self, request: Message) -> Message:
        if self.mode is not Mode.SCALE:
            raise ScalerError("The daemon is not running; only a restart or deploy is.")
        state = self.state
        if request["command"] == "pause":
            state.paused = True
            message = "Scaling is paused; watching goes on. `n8n-scaler resume` ends that."
        elif request["command"] == "resume":
            state.paused, state.pin = False, None
            message = "Scaling follows the load again."
        else:
            count = values.whole(0, MOST_WORKERS)(request["count"])
            seconds = None if request["seconds"] is None else values.duration(request["seconds"])
            state.paused, state.pin = False, (count, seconds and time.time() + seconds)
            until = f"for {formatting.span(seconds)}" if seconds else "until `n8n-scaler resume`"
            message = f"Keeping {formatting.count(count, 'worker')} {until}."
        if not state.save():
            message += " This could not be saved, and will not survive a restart."
        self.emit(Event(EventKind.NOTICE, message))
        self._await_tick()
        return {"message": message}

    def _await_tick(self) -> None:
        """So that a `status` right after an order shows it."""
        enough, deadline = self._ticks + 2, time.monotonic() + 3
        while self._ticks < enough and time.monotonic() < deadline:
            self.wake()
            time.sleep(0.02)

"""The tick: observe, decide, reconcile, record. Only its thread changes the daemon's state."""

import math
import queue
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from n8n_scaler.config import paths
from n8n_scaler.config.schema import Settings
from n8n_scaler.controller import status
from n8n_scaler.controller.compile_cache import CompileCache
from n8n_scaler.controller.fair_order import FairOrder
from n8n_scaler.controller.fair_order_advice import FairOrderAdvice
from n8n_scaler.controller.forecasts import Forecasts
from n8n_scaler.controller.leftovers import Leftovers
from n8n_scaler.controller.loss_watch import LossWatch
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.other_scaler import OtherScaler
from n8n_scaler.controller.other_stacks import OtherStacks
from n8n_scaler.controller.outages import Outages
from n8n_scaler.controller.peers import Peers
from n8n_scaler.controller.queue_repairs import QueueRepairs
from n8n_scaler.controller.reconciler import Reconciler
from n8n_scaler.controller.rollouts import Rollouts
from n8n_scaler.controller.services import Services, settle
from n8n_scaler.controller.state import State
from n8n_scaler.controller.surge import why_it_must_stay
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.decision import Blocker, Decision, Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import INCIDENTS, Event, EventKind, Level
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.n8n.queue import QueueError
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.policy.boots import BUSY_TICK, IDLE_TICK, schedule_lead
from n8n_scaler.policy.calendar import Calendar
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.processors import ProcessorState, decide_processors
from n8n_scaler.policy.state import PolicyState
from n8n_scaler.telemetry.announcer import Announcer
from n8n_scaler.telemetry.listener import Listener

# Ticks stay quick for this long after the last job.
STAY_BUSY = 10.0
SAVE_EVERY = 60.0
INCIDENTS_SHOWN = 3
# No step is cut short by a stop: a fence takes 10 s at most.
CLOSING_PATIENCE = 13.0


class Mode(Enum):
    SCALE = auto()
    DRY_RUN = auto()
    # Serves one command while no daemon runs: mends and rolls out, but does not scale.
    ASSIST = auto()


def fence_owner(runtime_identity: str, project: str) -> str:
    """Starts the token of this stack's fences. A second server's daemon has another."""
    name = f"n8n-scaler/{runtime_identity}/{project[:80]}"
    return f"{uuid.uuid5(uuid.NAMESPACE_DNS, name).hex[:12]}:"


class Daemon:
    def __init__(
        self, services: Services, watcher: Watcher, settings: Settings, mode: Mode
    ) -> None:
        self.mode, self.project, self._clock = mode, watcher.reader.project, services.clock
        self.listeners: list[Listener] = []
        # Set by the service: reads the config again, and returns what to tell the caller.
        self.reload: Callable[[], str]
        # Set once it holds the stack's lock.
        self.other_stacks: OtherStacks | None = None
        self.latest: tuple[Stack, Snapshot, Decision] | None = None
        # What other threads ask of the loop; None only wakes it.
        self._inbox: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        owner = fence_owner(services.runtime.identity, self.project)
        acting = mode is not Mode.DRY_RUN
        self.observer = observer = Observer(services, watcher, settings, owner if acting else None)
        self.pools = {role: Reconciler(role, observer, self._tell, self.wake) for role in Role}
        self.state = State(paths.state_root() / self.project, observer.workload, self.warn)
        self.rollouts = Rollouts(observer, self.pools, self.state, self._tell, mode is Mode.SCALE)
        self.queue_repairs = QueueRepairs(observer, self.emit)
        self._leftovers, self._peers = Leftovers(observer, self._tell), Peers(observer, owner)
        self.other_scaler = OtherScaler(observer, self._tell)
        self.forecasts = Forecasts(observer, self._tell)
        self._losses, self._cache = LossWatch(observer, self._tell), CompileCache(observer)
        self._outages = [Outages(role, observer, self._tell) for role in (Role.MAIN, Role.WEBHOOK)]
        # The latest, for `status`.
        self.incidents: tuple[Event, ...] = ()
        self._fair_order, self._advice = FairOrder(self.warn), FairOrderAdvice()
        self._calendar, self._announcer = Calendar(settings), Announcer(not acting)
        self._policy, self._processor_policy = PolicyState(), ProcessorState()
        self.began = self._last_work = self._clock.monotonic()
        self._saved_at = -math.inf
        self._after_tick: list[Future[None]] = []

    def take_over(self) -> None:
        """From whoever acted on this stack before. Needs the lock."""
        if resumed := self.rollouts.resume():
            self.emit(Event(EventKind.NOTICE, resumed))
        with suppress(QueueError):
            self.queue_repairs.release()

    def configure(self, settings: Settings) -> None:
        self._calendar = Calendar(settings)
        self.observer.settings = self.observer.watcher.reader.settings = settings
        self.observer.watcher.reread_soon()

    def emit(self, event: Event) -> None:
        """From any thread."""
        self._inbox.put(partial(self._tell, event))

    def warn(self, message: str) -> None:
        self.emit(Event(EventKind.NOTICE, message, Level.WARNING))

    def call[T](self, work: Callable[[], T]) -> Future[T]:
        """From any thread: has the loop's own do it."""
        future: Future[T] = Future()
        self._inbox.put(partial(settle, future, work))
        return future

    def await_tick(self) -> None:
        """From any other thread."""
        ticked: Future[None] = Future()
        self._inbox.put(partial(self._after_tick.append, ticked))
        self.wake()
        ticked.result()

    def wake(self) -> None:
        """Safe in a signal handler."""
        self._inbox.put(None)

    @property
    def busy(self) -> bool:
        pools = any(pool.busy for pool in self.pools.values())
        return pools or self.queue_repairs.busy or self.rollouts.current is not None

    def tick(self) -> None:
        self._read_inbox()
        snapshot = self._observe()
        if self.other_stacks:
            snapshot = self.other_stacks.share(snapshot)
        stack, settings = self.observer.stack, self.observer.settings
        decision, self._policy = decide(snapshot, settings, self._policy)
        decision = self.other_scaler.restrain(snapshot, decision)
        if self.latest is None and self.mode is not Mode.ASSIST:
            self._tell(Event(EventKind.NOTICE, status.findings(stack, snapshot, decision.bounds)))
        self.latest = (stack, snapshot, decision)
        if self.mode is Mode.SCALE:
            self._scale(snapshot, decision)
            self._order_queue(snapshot)
            self._cache.tick(snapshot, decision, self.busy)
        elif self.mode is Mode.DRY_RUN:
            self._announce(snapshot, decision)
        if self.mode is not Mode.DRY_RUN:
            self._reconcile(snapshot)
            self._losses.tick(snapshot)
        for outages in self._outages:
            outages.tick(snapshot)
        for listener in self.listeners:
            listener.tick(snapshot, decision)
        if decision.wanted or self.busy:
            self._last_work = snapshot.now
        while self._after_tick:
            self._after_tick.pop().set_result(None)

    def _observe(self) -> Snapshot:
        observer, busy = self.observer, self.busy
        if not observer.watcher.alive:
            raise ScalerError("The thread that follows Docker has died, so the daemon ends.")
        for pool in self.pools.values():
            pool.collect()
        snapshot, now = observer.observe(attentive=busy), self._clock.time()
        observer.poll(attentive=busy)
        for pool in self.pools.values():
            pool.follow()
        workers, processors = self.pools[Role.WORKER], self.pools[Role.WEBHOOK]
        lead, rollout = schedule_lead(snapshot.workers.cost.boot_seconds), self.rollouts.current
        return replace(
            snapshot,
            workers=workers.annotate(snapshot.workers),
            processors=snapshot.processors and processors.annotate(snapshot.processors),
            overrides=self.state.overrides(self._calendar.overrides(now, lead), now),
            expected=() if self.mode is Mode.ASSIST else self.forecasts.follow(snapshot, now),
            rollout=rollout.step if rollout else None,
            no_starts=snapshot.no_starts or workers.start_blocker(snapshot.now),
            no_drains=self._no_drains(snapshot),
        )

    def _no_drains(self, snapshot: Snapshot) -> Blocker | None:
        if snapshot.no_starts and snapshot.no_starts.reason is Reason.STACK_CHANGING:
            return snapshot.no_starts
        pool = self.pools[Role.WORKER]
        extras = any(member.container.temporary for member in pool.members)
        for member in pool.members:
            run = pool.operations[member.name].run
            why = None if extras else why_it_must_stay(self.observer.stack, member)
            if why := why or (
                run.note if run.state is WorkerState.CORDONED and run.deferred_since else None
            ):
                return Blocker(
                    Reason.DRAIN_DEFERRED, f"{member.name} cannot be stopped now: {why}."
                )
        return None

    def _announce(self, snapshot: Snapshot, decision: Decision) -> None:
        if event := self._announcer.event(snapshot, decision):
            self._tell(event)

    def _scale(self, snapshot: Snapshot, decision: Decision) -> None:
        has_room = not self.other_stacks or self.other_stacks.agree(snapshot, decision)
        if has_room and self._peers.agree(snapshot, decision):
            self._announce(snapshot, decision)
            self.pools[Role.WORKER].act(decision)
        processors = self.pools[Role.WEBHOOK]
        seen = replace(
            snapshot, no_starts=snapshot.no_starts or processors.start_blocker(snapshot.now)
        )
        change, self._processor_policy = decide_processors(
            seen, self.observer.settings, self._processor_policy, self._policy.cpu.pegged
        )
        if change:
            self._tell(
                Event(EventKind.DECISION, change.message, decision=change, snapshot=snapshot)
            )
            processors.act(change)
        if snapshot.now - self._saved_at > SAVE_EVERY:
            self._saved_at = snapshot.now
            self.state.save()

    def _order_queue(self, snapshot: Snapshot) -> None:
        fair = self.observer.settings.queue.fair
        backlog = snapshot.queue and snapshot.queue.waiting > 1
        self._fair_order.keep(self.observer.queue if fair and backlog else None)
        if event := self._advice.event(() if fair else snapshot.workflows, snapshot.now):
            self._tell(event)

    def _reconcile(self, snapshot: Snapshot) -> None:
        if not snapshot.blind:
            self.rollouts.advance()
            pools = {pool.role: pool for pool in snapshot.pools}
            for role, reconciler in self.pools.items():
                reconciler.reconcile(snapshot, pools.get(role))
        workers = self.pools[Role.WORKER]
        states = (
            (m.instance, workers.operations[m.name])
            for m in workers.members
            if m.state is WorkerState.READY
        )
        cordoned = [(instance, op.run.drain) for instance, op in states if op.run.cordoned_at]
        self.queue_repairs.tick(
            [instance for instance, _ in cordoned],
            [instance for instance, drain in cordoned if drain.rests_on_log],
        )
        self._leftovers.tick()

    def rest(self) -> None:
        """Until the next tick is due. A new job makes it due, as does a step's end or an order."""
        began = due = self.latest[1].now if self.latest else 0.0
        while True:
            due += BUSY_TICK
            with suppress(queue.Empty):
                while work := self._inbox.get(timeout=max(0.0, due - self._clock.monotonic())):
                    work()
                return
            busy = began - self._last_work < STAY_BUSY
            if (
                busy
                or self._clock.monotonic() >= began + IDLE_TICK
                or self.observer.job_has_arrived()
            ):
                return

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            if work := self._inbox.get():
                work()

    def _tell(self, event: Event) -> None:
        if event.kind in INCIDENTS:
            event = self._losses.hear(event)
            self.incidents = (*self.incidents, event)[-INCIDENTS_SHOWN:]
        self.rollouts.hear(event)
        for listener in self.listeners:
            listener.event(event)

    def close(self) -> None:
        self._fair_order.keep(None)
        deadline = self._clock.monotonic() + CLOSING_PATIENCE
        for pool in self.pools.values():
            while any(op.task for op in pool.operations.values()):
                if self._clock.monotonic() > deadline:
                    break
                self._clock.sleep(0.05)
                pool.collect()
        self.observer.services.cordon.steer_away(self.observer.queue, frozenset())
        self.observer.watcher.close()
        if self.mode is Mode.SCALE:
            self.state.save()
        self._read_inbox()
        for listener in self.listeners:
            listener.close()

"""Turns decisions into tasks, and tells the policy what is under way."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from n8n_scaler import words
from n8n_scaler.errors import ScalerError
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.drain import Terms, drain, park, pause_after_attempt
from n8n_scaler.fleet.fence import LONGEST_HOLD, NotNow
from n8n_scaler.fleet.launch import BootFailed
from n8n_scaler.fleet.rollout import Rollout, add_extra, remove_extra, take_over
from n8n_scaler.fleet.setbacks import Setbacks
from n8n_scaler.fleet.site import Claim, Closing, Site
from n8n_scaler.fleet.upkeep import Upkeep
from n8n_scaler.model import (
    Action,
    Decision,
    Event,
    EventKind,
    Level,
    Obstacle,
    Reason,
    Snapshot,
    StopCause,
    Worker,
    WorkerState,
)
from n8n_scaler.policy.boots import gap_between_boots, still_wanted
from n8n_scaler.probes.queue import QueueError
from n8n_scaler.stack.engine import ENGINE_ERRORS, explain
from n8n_scaler.stack.instance import Instance
from n8n_scaler.stack.marks import Intent
from n8n_scaler.stack.topology import Stack

UNNAMED = "(new)"
UPKEEP_PACE = 2.0
DEFERRAL = 3.0
CLOSING_PATIENCE = 3.0
# How long a container is left alone after a repair, or a replacement that was refused.
REPAIR_PAUSE, REFUSAL_PAUSE = 5.0, 300.0


class Fleet:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.rollout: Rollout | None = None
        self._setbacks, self._upkeep = Setbacks(site), Upkeep(site)
        self._tasks: list[threading.Thread] = []
        self._decision: Decision | None = None
        self._next_boot = self._next_upkeep = -math.inf
        self._upkept: Stack | None = None
        self._signalling: Claim | None = None
        self._new_processor: Claim | None = None
        self._deferred: tuple[float, str] = (-math.inf, "")
        # By container id: until when it is left alone, and why.
        self._resting: dict[str, tuple[float, str]] = {}

    @property
    def busy(self) -> bool:
        self._tasks = [task for task in self._tasks if task.is_alive()]
        return bool(self._tasks)

    def close(self) -> None:
        self.site.closing.set()
        self.site.fence_lock.acquire(timeout=LONGEST_HOLD)
        # Each stops at its next wait, so that no worker is left started without its runner.
        deadline = time.monotonic() + CLOSING_PATIENCE
        while self.busy and time.monotonic() < deadline:
            time.sleep(0.05)

    def annotate(self, snapshot: Snapshot) -> Snapshot:
        """Adds what the containers cannot show."""
        site, now = self.site, snapshot.now
        for key, rest in self._resting.copy().items():
            if rest[0] <= now:
                self._resting.pop(key, None)
        self._setbacks.follow(snapshot)
        claims = tuple(site.claims)
        arriving = {claim.container_id for claim in claims if claim.arriving}
        workers = [self._annotated(w) for w in snapshot.workers if w.live or w.id not in arriving]
        shown = {worker.id for worker in workers}
        workers += [
            Worker(f"new-{id(c)}", UNNAMED, WorkerState.STARTING, c.arriving, True, 0, note=c.note)
            for c in claims
            if c.arriving and c.container_id not in shown
        ]
        processors = [self._annotated(processor) for processor in snapshot.processors]
        new = self._new_processor
        if new in claims and new and all(p.id != new.container_id for p in processors):
            processors.append(Worker("new", UNNAMED, WorkerState.STARTING, 0, True, occupied=True))
        site.snapshot = replace(
            snapshot,
            processors=tuple(processors),
            workers=tuple(workers),
            no_starts=snapshot.no_starts or self._setbacks.obstacle(now),
            no_drains=self._no_drains(snapshot),
        )
        return site.snapshot

    def _annotated(self, worker: Worker) -> Worker:
        if claim := self.site.claim_on(worker.id):
            return replace(
                worker,
                state=WorkerState.STARTING
                if claim.booting and not worker.concurrency
                else worker.state,
                occupied=True,
                note=claim.note,
                cover=claim.cover,
                returning=worker.returning or claim.returning,
            )
        rest = self._resting.get(worker.id)
        return replace(worker, occupied=True, note=rest[1]) if rest and rest[1] else worker

    def _no_drains(self, snapshot: Snapshot) -> Obstacle | None:
        if self.rollout:
            return Obstacle(Reason.ROLLOUT, f"replacing {self.rollout.step or 'workers'}.")
        if snapshot.no_starts and snapshot.no_starts.reason is Reason.STACK_CHANGING:
            return snapshot.no_starts
        if snapshot.now < self._deferred[0]:
            return Obstacle(Reason.DRAIN_DEFERRED, self._deferred[1])
        claim = self._signalling
        if claim and claim in self.site.claims:
            for worker in snapshot.workers:
                if worker.id == claim.container_id and worker.live:
                    return Obstacle(Reason.SURPLUS, f"{worker.name} is about to drain.")
        return None

    def act(self, decision: Decision, snapshot: Snapshot) -> None:
        self._decision = decision
        site = self.site
        target = site.stack.instance(decision.target or "")
        if decision.action is Action.SCALE_OUT:
            self._scale_out(decision, snapshot)
        elif target and decision.action is Action.SCALE_IN:
            self._signalling = Claim("looking for a safe moment", target.container.id)
            self.spawn(self._signalling, partial(self._scale_in, target))
        elif target and decision.action is Action.REPLACE:
            # Until the rollout has its own claim, the policy must not choose the worker again.
            self._resting[target.container.id] = (math.inf, "about to be replaced")
            self.spawn(Claim(""), lambda _: self._heal(target))

    def keep_up(self, snapshot: Snapshot) -> None:
        site, state = self.site, self.site.observer.state
        if state and state.stranded:
            self.release_queue()
        stack, unchanged = site.stack, site.stack is self._upkept
        if (unchanged and snapshot.now < self._next_upkeep) or site.observer.watcher.changing():
            return
        self._upkept = stack
        self._next_upkeep = snapshot.now + UPKEEP_PACE
        for repair in self._upkeep.repairs(stack, snapshot):
            if not site.claim_on(repair.key) and repair.key not in self._resting:
                self.spawn(Claim("", repair.key), partial(self._repair, repair.key, repair.work))

    def release_queue(self) -> None:
        try:
            freed = self.site.observer.queue.release(self.site.owner)
        except QueueError:
            return
        if freed:
            message = f"Released {words.count(freed, 'job')} that an interrupted drain had held."
            self.site.emit(Event(EventKind.REPAIRED, message, Level.WARNING))

    def spawn(self, claim: Claim, work: Callable[[Claim], None]) -> None:
        """The claim is in place before the next tick."""

        def run() -> None:
            try:
                work(claim)
            except Closing:
                pass
            except BootFailed as failure:
                self._setbacks.boot_failed(failure)
            except (ScalerError, *ENGINE_ERRORS) as error:
                message = self.site.stack.template.redact(explain(error))
                self.site.emit(Event(EventKind.NOTICE, message, Level.WARNING))
            finally:
                self.site.claims.remove(claim)

        self.site.claims.append(claim)
        task = threading.Thread(target=run, daemon=True)
        self._tasks = [*(task for task in self._tasks if task.is_alive()), task]
        task.start()

    def _repair(self, key: str, work: Callable[[Claim], None], claim: Claim) -> None:
        try:
            work(claim)
            if not self.site.observer.watcher.view.gone:
                self.site.refresh()
        finally:
            self._resting[key] = (time.monotonic() + REPAIR_PAUSE, "")

    def _scale_out(self, decision: Decision, snapshot: Snapshot) -> None:
        parked = [w for w in snapshot.workers if w.stop_cause is StopCause.PARKED and not w.extra]
        parked = [worker for worker in parked if not worker.occupied and not worker.returning]
        cores = snapshot.host.cores if snapshot.host else 1
        for concurrency in decision.add:
            if parked and (sleeper := self.site.stack.instance(parked.pop().id)):
                claim = Claim("waking", sleeper.container.id, arriving=sleeper.concurrency)
                self.spawn(claim, partial(self._wake, sleeper))
                continue
            delay = max(0.0, self._next_boot - snapshot.now)
            self._next_boot = snapshot.now + delay + gap_between_boots(cores)
            claim = Claim("waiting for its turn to boot", arriving=concurrency)
            self.spawn(claim, partial(self._add, delay))

    def _add(self, delay: float, claim: Claim) -> None:
        site = self.site
        site.sleep(delay)
        if delay and not self._still_wanted():
            self._next_boot = min(self._next_boot, time.monotonic())
            return
        # The policy may have decided on a count that was old, or not yet known.
        if site.observer.free_connections(max_age=2.0) is None:
            site.observer.count_connections()
        free, stack = site.observer.free_connections(), site.stack
        if free is not None and free < stack.template.pool_size:
            return
        self._boot(stack.template, claim)

    def _boot(self, model: Instance, claim: Claim) -> None:
        try:
            add_extra(self.site, launch.design_of(self.site.stack, model), claim)
        except ENGINE_ERRORS as error:
            self._setbacks.add(model.redact(explain(error)))
            raise
        self._setbacks.booted()

    def act_on_processors(self, decision: Decision) -> None:
        stack = self.site.stack
        if target := stack.instance(decision.target or ""):
            self.spawn(Claim("", target.container.id), partial(self._scale_in, target))
        elif decision.add:
            self._new_processor = Claim("booting")
            own = (i for i in stack.webhooks if not i.container.temporary)
            model = max(own, key=lambda i: (i.container.running, i.container.created_at))
            self.spawn(self._new_processor, partial(self._boot, model))

    def _still_wanted(self) -> bool:
        snapshot, decision = self.site.snapshot, self._decision
        if not snapshot or not decision or snapshot.no_starts:
            return False
        started = [w.concurrency for w in snapshot.workers if w.live and w.name != UNNAMED]
        return still_wanted(decision, started, snapshot.blueprint.concurrency)

    def _wake(self, sleeper: Instance, claim: Claim) -> None:
        site = self.site
        design = launch.design_of(site.stack, sleeper)
        claim.note, claim.arriving, claim.returning = "its successor is booting", None, True
        take_over(site, sleeper.container, design, revert=False)

    def _scale_in(self, instance: Instance, claim: Claim) -> None:
        began = time.monotonic()
        try:
            if instance.container.temporary:
                remove_extra(self.site, instance, Terms(), claim)
            else:
                drain(self.site, instance, Intent.PARKING, Terms(), claim)
                park(self.site, instance.container.id)
        except NotNow as obstacle:
            pause = max(DEFERRAL, pause_after_attempt(time.monotonic() - began))
            self._deferred = (time.monotonic() + pause, str(obstacle))
        except (ScalerError, *ENGINE_ERRORS) as error:
            self._deferred = (time.monotonic() + DEFERRAL, instance.redact(explain(error)))
            raise

    def _heal(self, instance: Instance) -> None:
        container_id = instance.container.id
        terms = Terms(self.site.settings.drain.patience)
        try:
            Rollout(self.site, [container_id], terms, keep_cover=True).run()
        except NotNow as obstacle:
            self._resting[container_id] = (time.monotonic() + REFUSAL_PAUSE, str(obstacle))
            raise
        except BaseException:
            self._resting[container_id] = (time.monotonic() + REPAIR_PAUSE, "to be tried again")
            raise
        del self._resting[container_id]

"""Turns decisions into tasks, and tells the policy what is under way."""

import math
import time
from dataclasses import replace
from functools import partial

from n8n_scaler.controller.crash_backoff import CrashBackoff
from n8n_scaler.controller.fence import NotNow
from n8n_scaler.domain.decision import Action, Blocker, Decision, Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.lifecycle import StopCause, WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.drain import Terms, drain, park, pause_after_attempt
from n8n_scaler.fleet.rollout import Rollout, add_extra, remove_extra, take_over
from n8n_scaler.fleet.site import Claim, Site
from n8n_scaler.fleet.tasks import REPAIR_PAUSE, Tasks
from n8n_scaler.fleet.upkeep import Upkeep
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS, explain
from n8n_scaler.runtime.marks import Intent

UNNAMED = "(new)"
DEFERRAL = 3.0
# How long a worker is left alone after its replacement was refused.
REFUSAL_PAUSE = 300.0


class Fleet:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.rollout: Rollout | None = None
        self._setbacks = CrashBackoff(site)
        self.tasks = Tasks(site, self._setbacks)
        self.upkeep = Upkeep(site, self.tasks)
        self._signalling: Claim | None = None
        self._new_processor: Claim | None = None
        self._deferred: tuple[float, str] = (-math.inf, "")

    def annotate(self, snapshot: Snapshot) -> Snapshot:
        """Adds what the containers cannot show."""
        site, now = self.site, snapshot.now
        self.tasks.end_rests(now)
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
            no_starts=snapshot.no_starts or self._setbacks.blocker(now),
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
        rest = self.tasks.resting.get(worker.id)
        return replace(worker, occupied=True, note=rest[1]) if rest and rest[1] else worker

    def _no_drains(self, snapshot: Snapshot) -> Blocker | None:
        if self.rollout:
            return Blocker(Reason.ROLLOUT, f"replacing {self.rollout.step or 'workers'}.")
        if snapshot.no_starts and snapshot.no_starts.reason is Reason.STACK_CHANGING:
            return snapshot.no_starts
        if snapshot.now < self._deferred[0]:
            return Blocker(Reason.DRAIN_DEFERRED, self._deferred[1])
        claim = self._signalling
        if claim and claim in self.site.claims:
            for worker in snapshot.workers:
                if worker.id == claim.container_id and worker.live:
                    return Blocker(Reason.SURPLUS, f"{worker.name} is about to drain.")
        return None

    def act(self, decision: Decision, snapshot: Snapshot) -> None:
        site = self.site
        target = site.stack.instance(decision.target or "")
        if decision.action is Action.SCALE_OUT:
            self._scale_out(decision, snapshot)
        elif target and decision.action is Action.SCALE_IN:
            self._signalling = Claim("looking for a safe moment", target.container.id)
            self.tasks.spawn(self._signalling, partial(self._scale_in, target))
        elif target and decision.action is Action.REPLACE:
            # Until the rollout has its own claim, the policy must not choose the worker again.
            self.tasks.rest(target.container.id, math.inf, "about to be replaced")
            self.tasks.spawn(Claim(""), lambda _: self._heal(target))

    def _scale_out(self, decision: Decision, snapshot: Snapshot) -> None:
        parked = [w for w in snapshot.workers if w.stop_cause is StopCause.PARKED and not w.extra]
        parked = [worker for worker in parked if not worker.occupied and not worker.returning]
        for concurrency in decision.add:
            if parked and (sleeper := self.site.stack.instance(parked.pop().id)):
                claim = Claim("waking", sleeper.container.id, arriving=sleeper.concurrency)
                self.tasks.spawn(claim, partial(self._wake, sleeper))
            else:
                self.tasks.spawn(Claim("booting", arriving=concurrency), self._add)

    def _add(self, claim: Claim) -> None:
        site = self.site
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
            self.tasks.spawn(Claim("", target.container.id), partial(self._scale_in, target))
        elif decision.add:
            self._new_processor = Claim("booting")
            own = (i for i in stack.webhooks if not i.container.temporary)
            model = max(own, key=lambda i: (i.container.running, i.container.created_at))
            self.tasks.spawn(self._new_processor, partial(self._boot, model))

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
        except NotNow as blocker:
            pause = max(DEFERRAL, pause_after_attempt(time.monotonic() - began))
            self._deferred = (time.monotonic() + pause, str(blocker))
        except (ScalerError, *ENGINE_ERRORS) as error:
            self._deferred = (time.monotonic() + DEFERRAL, instance.redact(explain(error)))
            raise

    def _heal(self, instance: Instance) -> None:
        container_id = instance.container.id
        terms = Terms(self.site.settings.drain.patience)
        try:
            Rollout(self.site, [container_id], terms, keep_cover=True).run()
        except NotNow as blocker:
            self.tasks.rest(container_id, REFUSAL_PAUSE, str(blocker))
            raise
        except BaseException:
            self.tasks.rest(container_id, REPAIR_PAUSE, "to be tried again")
            raise
        del self.tasks.resting[container_id]

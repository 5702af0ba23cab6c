"""Fills the extras' compile cache in a quiet moment, so that the first burst gains from it too."""

import math
from functools import partial

from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.observer import Observer
from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.n8n import copies
from n8n_scaler.policy import admission

QUIET_FOR, QUIET_CPU_PERCENT = 5.0, 40.0
LONGEST_FILL = 60.0


class CompileCache:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._work: BackgroundPoll[None] = BackgroundPoll(observer.services)
        self._quiet_since: float | None = None
        # Each image gets one try. Failing that, the first extra fills the cache as it exits.
        self._tried: str | None = None
        self._began = -math.inf

    def tick(self, snapshot: Snapshot, decision: Decision, busy: bool) -> None:
        observer, now, host = self._observer, snapshot.now, snapshot.host
        runtime = observer.services.runtime
        needed = busy or not snapshot.queue or snapshot.queue.waiting > 0
        if needed and now - self._began < LONGEST_FILL:
            # Its CPU would count against adding a worker.
            stop = partial(runtime.stop_filling_cache, observer.stack.project)
            self._began = -math.inf if self._work.request(stop, 0) else self._began
        worker = observer.specs.for_extra(observer.stack, Role.WORKER).instance
        if worker.container.image_id == self._tried:
            return
        calm = host and host.cpu_percent is not None and host.cpu_percent < QUIET_CPU_PERCENT
        self._quiet_since = (self._quiet_since or now) if calm and not needed else None
        if not self._quiet_since or now - self._quiet_since < QUIET_FOR:
            return
        may_add = decision.bounds.max > 1 and not snapshot.no_starts
        room = admission.room(snapshot, snapshot.workers, observer.settings)
        if may_add and room.members and (fill := copies.cache_fill(worker)):
            self._tried, self._began = worker.container.image_id, now
            self._work.request(partial(runtime.fill_cache, worker.container, fill), 0)

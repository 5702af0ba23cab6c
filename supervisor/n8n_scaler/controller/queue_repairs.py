"""Keeps jobs away from workers that are leaving or frozen, and frees those that got stuck."""

from collections.abc import Callable, Collection
from contextlib import suppress

from n8n_scaler.controller.observer import Observer
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.formatting import count
from n8n_scaler.n8n import event_log
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.queue import RESERVED, QueueError

# A worker starts a job within milliseconds of being given it.
SWALLOWED_AFTER = 1.0
# By then a frozen worker has been told from the rest.
REQUEUE_AFTER = 4.0


class QueueRepairs:
    def __init__(self, observer: Observer, tell: Callable[[Event], None]) -> None:
        self._observer, self._tell = observer, tell
        # By job id: since when it has been in `active` without a start.
        self._unstarted: dict[str, float] = {}

    @property
    def busy(self) -> bool:
        return bool(self._unstarted)

    def tick(self, cordoned: Collection[Instance], with_log_sharers: Collection[Instance]) -> None:
        observer, now = self._observer, self._observer.services.clock.monotonic()
        unstarted = (job.id for job in observer.jobs if job.started_at is None)
        self._unstarted = {id_: self._unstarted.get(id_, now) for id_ in unstarted}
        ages = [now - since for since in self._unstarted.values() if now - since > SWALLOWED_AFTER]
        # Sub-workflows in a shared log cannot be told apart, so all that write to it must empty.
        logs = set(map(event_log.location, with_log_sharers))
        sharers = [w for w in observer.stack.workers if logs and event_log.location(w) in logs]
        runs = {worker.container.run_id for worker in (*cordoned, *sharers)}
        connections = observer.consumers.connections
        # Ending every worker's waits uses up a frozen one's pending calls; the rest ask again.
        flushing = any(age < REQUEUE_AFTER for age in ages)
        runs |= connections.keys() if flushing else observer.consumers.silent_since.keys()
        ids = frozenset(c.id for run in runs for c in connections.get(run, ()))
        observer.services.cordon.steer_away(observer.queue, ids if observer.state else frozenset())
        with suppress(QueueError):
            if observer.state and observer.state.reading.stranded:
                self.release()
            if ages:
                self._rescue(min(ages))

    def release(self) -> None:
        assert self._observer.owner
        if freed := self._observer.queue.release(self._observer.owner):
            message = f"Released {count(freed, 'job')} that an interrupted drain had stranded."
            self._tell(Event(EventKind.REPAIRED, message, Level.WARNING))

    def _rescue(self, youngest: float) -> None:
        """A job goes back only once no worker that could still start it is left."""
        observer, consumers = self._observer, self._observer.consumers
        observer.queue.reserve_unstarted()
        # Until the flush was over, a frozen worker still seemed to be asking for jobs.
        flushed = observer.services.clock.monotonic() - youngest + REQUEUE_AFTER
        listed, here = consumers.listing[0], consumers.responded_at.values()
        visible = listed and observer.queue.sees_addresses(listed) and youngest > REQUEUE_AFTER + 1
        if (
            visible
            and all(at > flushed for at in here)
            and all(c.blocked for c in consumers.remote)
        ):
            reserved = [job for job in observer.jobs if job.token == RESERVED]
            if requeued := observer.queue.requeue(reserved):
                message = (
                    f"Queued {count(requeued, 'job')} again that a frozen or dead worker had "
                    "taken and never started."
                )
                self._tell(Event(EventKind.REPAIRED, message, Level.WARNING))

"""Keeps the front of the queue in fair order, on a thread that lives only while jobs wait.

Each move is whole in itself, so nothing is left to mend if the daemon dies.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from n8n_scaler.domain.queued_job import QueuedJob
from n8n_scaler.n8n.fair_order import Front, describe, promote, read_front, waiting_ids
from n8n_scaler.n8n.queue import Fault, Queue, QueueError
from n8n_scaler.policy.fair_order import WaitingJobs

INTERVAL = 0.05
RETRY_AFTER = 1.0
# The jobs that are put in order: enough for those that start within an interval.
AHEAD = 20


class Sorter:
    """Follows one queue through one backlog."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self._waiting = WaitingJobs()
        self._last_id: int | None = None
        # The jobs at the front and in the workers.
        self._in_view: dict[int, QueuedJob] = {}
        self._sorted: Front | None = None

    def step(self) -> bool:
        """Returns whether there is more to do at once."""
        front = read_front(self.queue)
        if front == self._sorted or not front.waiting:
            return False
        self._follow(front)
        running = Counter(self._in_view[job_id].workflow_id for job_id in front.active)
        jobs = self._waiting.next_jobs(running, AHEAD)
        again = False
        if tuple(job.id for job in jobs) != front.waiting[: len(jobs)]:
            again, gone = promote(self.queue, front, jobs)
            for job in gone:
                self._waiting.discard(job)
        self._sorted = None if again else front
        return again

    def _follow(self, front: Front) -> None:
        # The ids start again when Redis loses its data.
        if self._last_id is None or front.last_id < self._last_id:
            self._waiting, self._in_view = WaitingJobs(), {}
            self._learn(sorted(waiting_ids(self.queue)))
        else:
            self._learn(range(self._last_id + 1, front.last_id + 1))
        self._last_id = front.last_id
        in_view, known = (*front.waiting, *front.active), self._in_view
        new = describe(self.queue, [job_id for job_id in in_view if job_id not in known])
        known |= {job.id: job for job in new}
        self._in_view = {job_id: known[job_id] for job_id in in_view}
        # A job can come back, when a frozen worker had taken it.
        for job_id in front.waiting:
            self._waiting.add(known[job_id])
        for job_id in front.active:
            self._waiting.discard(known[job_id])

    def _learn(self, ids: Sequence[int]) -> None:
        for job in describe(self.queue, ids):
            if job.priority:
                self._waiting.add(job)


class FairOrder:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._warned = warn, False
        self._queue: Queue | None = None
        self._thread: threading.Thread | None = None

    def keep(self, queue: Queue | None) -> None:
        """Until the next call; None stops. A thread that has ended is started again by a call."""
        self._queue = queue
        if queue and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(
                target=self._run, args=(queue,), name="fair-order", daemon=True
            )
            self._thread.start()

    def _run(self, queue: Queue) -> None:
        sorter = Sorter(queue)
        try:
            while self._queue is queue:
                began = time.monotonic()
                again = sorter.step()
                # Even with much to do, Redis is n8n's for most of the time.
                time.sleep(min(INTERVAL, 2 * (time.monotonic() - began)) if again else INTERVAL)
        except QueueError as error:
            # The tick reports an outage by itself.
            refused = error.fault is Fault.REFUSED
            if refused and not self._warned:
                self._warned = True
                self._warn(
                    "queue.fair is on, but jobs start in order of arrival. It needs Redis 6.2 or "
                    f"later, and a user that may change the queue. {error}"
                )
            time.sleep(RETRY_AFTER)

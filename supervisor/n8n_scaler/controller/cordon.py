"""Steers new jobs away from some workers, with Redis commands alone.

Redis gives a job to the client that has waited longest, so a worker whose wait is ended again and
again gets one only when no other has a free slot. Nothing is left behind if the daemon dies.
"""

import threading
import time

from n8n_scaler.n8n.queue import Fault, Queue, QueueError

INTERVAL = 0.01
RETRY_AFTER = 1.0


class Cordon:
    def __init__(self) -> None:
        # Some providers and ACLs forbid CLIENT UNBLOCK.
        self.refused = False
        self._order: tuple[Queue, frozenset[int]] | None = None
        self._thread: threading.Thread | None = None

    def steer_away(self, queue: Queue, connection_ids: frozenset[int]) -> None:
        """Until the next call. A thread that has ended is started again by that call."""
        self._order = (queue, connection_ids) if connection_ids else None
        if self._order and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, name="cordon", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while order := self._order:
            try:
                order[0].unblock(order[1])
            except QueueError as error:
                self.refused = error.fault is Fault.REFUSED
                time.sleep(RETRY_AFTER)
            else:
                self.refused = False
                time.sleep(INTERVAL)

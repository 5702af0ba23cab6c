"""The fence's watchdog for a daemon in a container, where no child outlives a kill.

It runs in a container of its own, which Compose does not know and so never stops or removes.
"""

import dataclasses
import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from n8n_scaler.controller.fence_watchdog import RETRY_FOR, SIGNAL_IN_FLIGHT, release_patiently
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.queue import Queue, QueueError
from n8n_scaler.runtime.contained import Contained

POLL = 0.25
DISMISSED = b"\n"


@contextmanager
def watched(runtime: Contained, queue: Queue, token: str, _longest: float) -> Iterator[None]:
    """Releases the fence on leaving, or has it released if this container dies or hangs."""
    with runtime.helper([sys.executable, "-P", "-m", __name__]) as watchdog:
        # Not as a variable, where `docker inspect` would show Redis's password.
        watchdog.send(pickle.dumps((dataclasses.replace(queue.endpoint, container=None), token)))
        if not watchdog.answers():
            raise ScalerError(
                "the container that releases the queue if the scaler dies did not start, or "
                "could not reach Redis"
            )
        try:
            yield
        finally:
            with suppress(QueueError):
                queue.release(token)
                watchdog.send(DISMISSED)


def _guard() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    endpoint, token = pickle.load(sys.stdin.buffer)
    queue = Queue(endpoint)
    queue.connect()
    print(flush=True)
    # A slow engine may hold that answer up, so no timer here can tell when the fence began.
    give_up_at = time.monotonic() + RETRY_FOR
    while not select.select([sys.stdin], [], [], POLL)[0] and time.monotonic() < give_up_at:
        with suppress(QueueError):
            # No fence has this token, so it only frees the jobs of one that has run out.
            queue.release(f"{token}-expired")
    os.set_blocking(sys.stdin.fileno(), False)
    if sys.stdin.buffer.read(1) != DISMISSED:
        time.sleep(SIGNAL_IN_FLIGHT)
        release_patiently(queue, token)


if __name__ == "__main__":
    _guard()

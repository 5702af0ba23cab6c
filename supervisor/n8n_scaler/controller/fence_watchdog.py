"""A process that outlives the daemon just long enough to release its fence.

The fence's flag expires by itself, but the jobs that it held would stay in `paused`.
"""

import dataclasses
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.queue import Queue, QueueError

# A signal sent as the daemon died may still be on its way.
SIGNAL_IN_FLIGHT = 2.5
RETRY_FOR = 600


@contextmanager
def watched(queue: Queue, token: str, longest: float) -> Iterator[None]:
    """Releases the fence on leaving, or has it released if this process dies or hangs."""
    watchdog = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert watchdog.stdin and watchdog.stdout
    try:
        # Through the pipe, because the endpoint holds Redis's password.
        endpoint = dataclasses.replace(queue.endpoint, container=None)
        with suppress(BrokenPipeError):
            watchdog.stdin.write(pickle.dumps((endpoint, token, longest)))
        if not watchdog.stdout.read(1):
            raise ScalerError(
                "the process that releases the queue if the daemon dies could not be started"
            )
        try:
            yield
        finally:
            with suppress(QueueError):
                queue.release(token)
                watchdog.kill()
    finally:
        watchdog.stdin.close()
        watchdog.stdout.close()
        threading.Thread(target=watchdog.wait, daemon=True).start()


def _guard() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    endpoint, token, longest = pickle.load(sys.stdin.buffer)
    queue = Queue(endpoint)
    print(flush=True)
    if select.select([sys.stdin], [], [], longest)[0]:
        time.sleep(SIGNAL_IN_FLIGHT)
    release_patiently(queue, token)


def release_patiently(queue: Queue, token: str) -> None:
    for _ in range(RETRY_FOR):
        with suppress(QueueError):
            queue.release(token)
            return
        time.sleep(1)


if __name__ == "__main__":
    _guard()

"""Delivers messages in the background, in order, with retries.

Each URL has its own queue, so that a dead one neither delays the others nor makes them repeat.
"""

import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from n8n_scaler.telemetry import sender
from n8n_scaler.telemetry.sender import Message

RETRY_DELAYS = (5.0, 15.0, 60.0, 240.0, 600.0)
MOST_QUEUED = 20
# Each sender is a process, and some alerts are about a lack of memory.
MOST_SENDERS = 3
CLOSE_PATIENCE = 2.0


class _Channel(threading.Thread):
    def __init__(self, url: str, position: int, problems: deque[str], turn: threading.Semaphore):
        super().__init__(name="alerts", daemon=True)
        self.position = position
        self._url, self._problems, self._turn = url, problems, turn
        self._messages: deque[Message] = deque(maxlen=MOST_QUEUED)
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self.start()

    def post(self, message: Message) -> None:
        if self.is_alive():
            if len(self._messages) == MOST_QUEUED:
                self._report(f"is {MOST_QUEUED} messages behind. The oldest was dropped.")
            self._messages.append(message)
            self._wake.put(None)

    def close(self) -> None:
        """What is queued gets one more try."""
        self._closing.set()
        self._wake.put(None)

    def run(self) -> None:
        # A mistyped URL should show at the start, not during the first outage.
        if (failure := self._send(None)) and failure.permanent:
            self._report(failure.text)
            return
        while self._messages or not self._closing.is_set():
            if not self._messages:
                self._wake.get()
            elif not self._deliver(self._messages.popleft()) and self._closing.is_set():
                return

    def _deliver(self, message: Message) -> bool:
        for attempt, delay in enumerate((0.0, *RETRY_DELAYS)):
            last_try = self._closing.wait(delay)
            if not (failure := self._send(message)):
                return True
            if last_try:
                break
            if not attempt:
                self._report(f"{failure.text} Trying again.")
        self._report(f"never took the alert {message.title!r}. It was dropped.")
        return False

    def _send(self, message: Message | None) -> sender.Failure | None:
        with self._turn:
            return sender.send(self._url, message)

    def _report(self, text: str) -> None:
        self._problems.append(f"{sender.label(self.position)} {text}")


class Outbox:
    def __init__(self) -> None:
        self._channels: dict[str, _Channel] = {}
        self._problems: deque[str] = deque(maxlen=100)
        self._turn = threading.Semaphore(MOST_SENDERS)

    def configure(self, urls: Sequence[str]) -> None:
        """A URL that stays keeps its queue."""
        for url in self._channels.keys() - set(urls):
            self._channels.pop(url).close()
        for position, url in enumerate(urls, 1):
            if url in self._channels and self._channels[url].is_alive():
                self._channels[url].position = position
            else:
                self._channels[url] = _Channel(url, position, self._problems, self._turn)

    def post(self, message: Message) -> None:
        for channel in self._channels.values():
            channel.post(message)

    def problems(self) -> Iterator[str]:
        while self._problems:
            yield self._problems.popleft()

    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_PATIENCE
        for channel in self._channels.values():
            channel.close()
        for channel in self._channels.values():
            channel.join(max(0.0, deadline - time.monotonic()))

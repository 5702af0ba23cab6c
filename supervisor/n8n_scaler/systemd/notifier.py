"""Tells systemd that the daemon is ready and alive, and what it is doing: see sd_notify(3).

Docker restarts no container for hanging, so in one the daemon is its own watchdog.
"""

import faulthandler
import math
import os
import socket
import time

from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.events import Event
from n8n_scaler.domain.formatting import printable
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.runtime.contained import LONGEST_TICK, is_inside

# systemd drops a datagram of over 4,096 bytes whole, and the watchdog's ping with it.
_LONGEST_STATUS = 800
# Setting the timer starts a thread, so not every tick does.
REARM_EVERY = 10


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._message: str | None = None
        # systemd's queue can be full at boot. What it did not take goes with the next datagram.
        self._unsent: dict[str, object] = {}
        self._rearm_at = -math.inf if is_inside() else math.inf

    def ready(self) -> None:
        """Also ends a reload."""
        self._unsent.pop("RELOADING", None)
        self._send(READY=1)

    def reloading(self) -> None:
        self._send(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)

    def waiting(self, message: str) -> None:
        if message != self._message:
            self._message = message
            self._unsent["STATUS"] = printable(" ".join(message.split()))[:_LONGEST_STATUS]
        self._send(WATCHDOG=1)
        if (now := time.monotonic()) >= self._rearm_at:
            self._rearm_at = now + REARM_EVERY
            faulthandler.dump_traceback_later(LONGEST_TICK + REARM_EVERY, exit=True)

    def tick(self, snapshot: Snapshot, decision: Decision) -> None:
        self.waiting(decision.message)

    def event(self, event: Event) -> None:
        """Drains go on emitting events while the loop hangs, so an event is no sign of life."""

    def close(self) -> None:
        self._send(STOPPING=1)

    def _send(self, **fields: object) -> None:
        if not self._address:
            return
        self._unsent |= fields
        text = "\n".join(f"{key}={value}" for key, value in self._unsent.items())
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(text.encode(), socket.MSG_DONTWAIT, self._address)
        except OSError:
            return
        self._unsent.clear()

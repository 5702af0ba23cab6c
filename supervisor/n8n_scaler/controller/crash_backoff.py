"""Crashes and failed boots, and the pause that they earn before the next start."""

import threading
import time
from contextlib import suppress

from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.domain.lifecycle import StopCause
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.fleet.launch import BootFailed, log_tail
from n8n_scaler.fleet.site import Site
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 300.0
# Setbacks are forgotten after this long without one.
MEMORY = 600.0
_CRASHES = (StopCause.CRASHED, StopCause.OUT_OF_MEMORY, StopCause.RESTARTING)


class CrashBackoff:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._running: dict[str, Container] = {}
        self._failed_boots = self._crashes = 0
        self._last = (-MEMORY, "")

    def add(self, what: str, crash: bool = False) -> None:
        now = time.monotonic()
        if now - self._last[0] > MEMORY:
            self._failed_boots = self._crashes = 0
        self._crashes += crash
        self._failed_boots += not crash
        self._last = (now, what)

    def boot_failed(self, failure: BootFailed) -> None:
        self.add(f"{failure.container.name} failed to boot")
        self._site.report(EventKind.BOOT_FAILED, failure.container, str(failure), Level.ERROR)

    def booted(self) -> None:
        self._failed_boots = 0

    def blocker(self, now: float) -> Blocker | None:
        # One crash is mended at once.
        doublings = self._failed_boots + max(0, self._crashes - 1) - 1
        left = self._last[0] + min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(doublings, 10)) - now
        if doublings < 0 or left <= 0:
            return None
        failures = formatting.count(self._failed_boots + self._crashes, "failure")
        return Blocker(
            Reason.CRASH_LOOP,
            f"{self._last[1].rstrip('.')} ({failures} lately; the log has the details). "
            f"The next start is in {formatting.span(max(1, round(left)))}.",
        )

    def follow(self, snapshot: Snapshot) -> None:
        """Notices workers that were running at the last tick and have died since."""
        site, stack = self._site, self._site.stack
        before = self._running
        self._running = {w.container.id: w.container for w in stack.workers if w.container.running}
        for instance in stack.workers:
            container = instance.container
            was = before.get(container.id)
            if was is None or container.mark or site.claim_on(container.id):
                continue
            cause = None if container.running else site.observer.stop_cause(stack, container)
            if cause in _CRASHES or container.raw["RestartCount"] > was.raw["RestartCount"]:
                what = "ran out of memory" if cause is StopCause.OUT_OF_MEMORY else "crashed"
                # Workers exit when Redis is away, which says nothing about the next start.
                if snapshot.queue:
                    self.add(f"{container.name} {what}", crash=True)
                threading.Thread(target=self._tell, args=(instance, what), daemon=True).start()

    def _tell(self, instance: Instance, what: str) -> None:
        message = f"{instance.container.name} {what}."
        with suppress(*ENGINE_ERRORS):
            message += log_tail(self._site.engine, instance, instance.container)
        self._site.report(EventKind.WORKER_CRASHED, instance.container, message, Level.ERROR)

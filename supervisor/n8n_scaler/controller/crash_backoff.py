"""Crashes and failed boots, and the pause that they earn before the next start."""

import math

from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.formatting import count, span

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 300.0
# Failures are forgotten after this long without one.
FORGET_AFTER = 600.0


class CrashBackoff:
    def __init__(self) -> None:
        self._failed_boots = self._crashes = 0
        self._last = (-math.inf, "")

    def add(self, now: float, what: str, crash: bool) -> None:
        if now - self._last[0] > FORGET_AFTER:
            self._failed_boots = self._crashes = 0
        self._crashes += crash
        self._failed_boots += not crash
        self._last = (now, what)

    def booted(self) -> None:
        self._failed_boots = 0

    def blocker(self, now: float) -> Blocker | None:
        # One crash is mended at once.
        doublings = self._failed_boots + max(0, self._crashes - 1) - 1
        left = self._last[0] + min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(doublings, 10)) - now
        if doublings < 0 or left <= 0:
            return None
        failures = count(self._failed_boots + self._crashes, "failure")
        return Blocker(
            Reason.CRASH_LOOP,
            f"{self._last[1].rstrip('.')} ({failures} lately; the log has the details). "
            f"The next start is in {span(max(1, round(left)))}.",
        )

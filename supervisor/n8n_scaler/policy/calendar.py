"""What the schedule asks for at a given time.

The answer depends on that time alone, so a start mid-window or a clock that jumps needs no care.
"""

import math

from n8n_scaler.config.cron import Cron
from n8n_scaler.config.schema import Settings, Window
from n8n_scaler.domain.snapshot import Overrides


class _Openings:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.name = repr(window.name or window.cron)
        self._cron = Cron(window.cron, window.timezone)
        self._asked, self._opening = math.inf, -math.inf

    def opens_in(self, now: float) -> float:
        """Seconds until the window opens: zero or less while it is open."""
        closed_before = now - self.window.duration
        if not self._asked <= closed_before < self._opening:
            self._asked, self._opening = closed_before, self._cron.next_after(closed_before)
        return self._opening - now


class _LastFiring:
    def __init__(self, cron: Cron) -> None:
        self._cron = cron
        self._last: float | None = None
        self._next = -math.inf

    def age(self, now: float) -> float | None:
        if not (self._last or 0) <= now < self._next:
            self._last, self._next = self._cron.last_until(now), self._cron.next_after(now)
        return None if self._last is None else now - self._last


class Calendar:
    def __init__(self, settings: Settings) -> None:
        self._windows = [_Openings(window) for window in settings.schedule]
        self._usual_min = settings.workers.min or 0
        recycle = settings.recycle
        self._recycle = _LastFiring(Cron(recycle.cron, recycle.timezone)) if recycle.cron else None

    def overrides(self, now: float, lead_seconds: float) -> Overrides:
        """`now` is Unix time. A window that raises the minimum does so `lead_seconds` early."""
        mins: list[tuple[int, str]] = []
        maxes: list[tuple[int, str]] = []
        for openings in self._windows:
            window, opens_in = openings.window, openings.opens_in(now)
            if window.min is not None:
                lead = lead_seconds if window.min > self._usual_min else 0
                if opens_in <= lead:
                    mins.append((window.min, openings.name))
            if window.max is not None and opens_in <= 0:
                maxes.append((window.max, openings.name))
        lowest, min_from = max(mins, default=(None, ""))
        highest, max_from = max(maxes, default=(None, ""))
        if lowest is not None and highest is not None and lowest > highest:
            highest, max_from = lowest, min_from
        names = [name for name in dict.fromkeys((min_from, max_from)) if name]
        return Overrides(
            min=lowest,
            max=highest,
            source=" and ".join(f"the schedule {name}" for name in names),
            recycle_age_seconds=self._recycle.age(now) if self._recycle else None,
        )

"""Keeps the daemon's forecast up to date, and tells of its hits and misses."""

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from n8n_scaler.controller import child_process
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.n8n.endpoints import DatabaseEndpoint
from n8n_scaler.n8n.schedule_triggers import instance_timezone
from n8n_scaler.policy.forecast.forecaster import Forecaster, Outcome
from n8n_scaler.policy.forecast.patterns import Timetable
lazy from n8n_scaler.controller.observer import Observer
lazy from n8n_scaler.controller.past_load import study

TRIGGERS_EVERY = 6 * 3600.0
# After a reboot the daemon may be up before Postgres is.
RETRY_AFTER, RETRIES = 60.0, 3
TIMEOUT = 300
# Readings further apart than this, by the wall clock, may have had a burst between them.
LONGEST_GAP = 10.0


@dataclass(frozen=True, slots=True)
class Sources:
    now: float
    concurrency: int
    timezone: str
    database: DatabaseEndpoint | None
    # None asks for the triggers alone.
    history: Path | None


@dataclass(frozen=True, slots=True)
class Findings:
    # None if Postgres could not be asked.
    timetables: Mapping[str, Timetable] | None = None
    forecaster: Forecaster | None = None


class Forecasts:
    def __init__(self, observer: Observer, tell: Callable[[Event], None]) -> None:
        # Its file, which also turns on the reading of all that is stored.
        self.history: Path | None = None
        self._observer, self._tell = observer, tell
        self._forecaster = Forecaster()
        self._read_at = -math.inf
        self._study: Future[Findings] | None = None
        self._studied_at, self._tries_left = -math.inf, 1 + RETRIES

    def follow(self, snapshot: Snapshot, now: float) -> tuple[ExpectedLoad, ...]:
        """`now` is Unix time."""
        queue = snapshot.queue
        if not self._observer.settings.forecast.enabled or not queue or queue.paused:
            return ()
        self._take_findings(now)
        self._study_if_due(snapshot, now)
        if not 0 <= now - self._read_at <= LONGEST_GAP:
            self._forecaster.resume(now)
        self._read_at, concurrency = now, snapshot.workers.cost.concurrency
        for outcome in self._forecaster.observe(now, queue.demand, concurrency, queue.fenced):
            self._tell(_event(outcome))
        return self._forecaster.expected(now)

    def _study_if_due(self, snapshot: Snapshot, now: float) -> None:
        if self._study or not self.history:
            return
        pause = RETRY_AFTER if self._tries_left else TRIGGERS_EVERY
        # Without bursts, triggers are of no use.
        wanted = self._tries_left or self._forecaster.last_burst > -math.inf
        if wanted and snapshot.now - self._studied_at >= pause:
            stack, history = self._observer.stack, self.history if self._tries_left else None
            zone = instance_timezone(next(iter(stack.mains), stack.template))
            sources = Sources(now, snapshot.workers.cost.concurrency, zone, stack.database, history)
            self._studied_at, self._tries_left = snapshot.now, max(0, self._tries_left - 1)
            ask = partial(child_process.call, partial(_study, sources), TIMEOUT)
            self._study = self._observer.services.submit(ask)

    def _take_findings(self, now: float) -> None:
        if self._study and self._study.done():
            # If it has failed, the live queue is still learnt from.
            findings = Findings() if self._study.exception() else self._study.result()
            self._study = None
            if findings.forecaster:
                self._forecaster = findings.forecaster.succeeding(self._forecaster)
            if findings.timetables is not None:
                self._forecaster.follow(findings.timetables, now)
                self._tries_left = 0


def _study(sources: Sources) -> Findings:
    os.nice(10)
    return study(sources)


def _event(outcome: Outcome) -> Event:
    burst = f"burst of about {outcome.jobs:,} jobs that comes {outcome.recurs}"
    if outcome.hit:
        return Event(EventKind.FORECAST_HIT, f"The {burst} came as forecast.")
    more = " It is no longer expected." if outcome.given_up else ""
    return Event(EventKind.FORECAST_MISSED, f"The {burst} did not come.{more}")

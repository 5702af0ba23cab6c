"""Finds what is known of a past period, for `report` and `simulate`."""

import time
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.history import reader
from n8n_scaler.history.period import start_of
from n8n_scaler.history.sample import Sample
from n8n_scaler.n8n.database import Database, DatabaseUnknown
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.sizing import measure
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.report import from_executions
from n8n_scaler.report.recording import Recording
from n8n_scaler.report.report import EVENT_KINDS
from n8n_scaler.runtime.docker import connect
from n8n_scaler.runtime.interface import Runtime

MOST_EVENTS = 100_000


class Past:
    """Needs Docker only where the history has nothing."""

    def __init__(self, settings: Settings, since: str) -> None:
        self._settings, self._end = settings, time.time()
        self._start = start_of(since, self._end)

    def read(self) -> Recording:
        start, end = self._start, self._end
        try:
            history = reader.find(self._settings.project)
        except reader.NoHistory as missing:
            try:
                return self._from_executions(Recording("", start, end))
            except UsageError:
                raise
            except ScalerError as error:
                raise ScalerError(f"{missing} {error}") from None
        self._settings = replace(self._settings, project=history.project)
        recording = Recording(
            history.project,
            start,
            end,
            samples=history.samples(start, end),
            usage=history.usage(start, end),
            boots=history.boots(),
            events=history.entries(start, MOST_EVENTS, EVENT_KINDS),
        )
        if any(sample.observed_seconds for sample in recording.samples):
            return recording
        try:
            instead = self._from_executions(recording)
        except ScalerError as error:
            return replace(recording, caveat=str(error))
        return instead if instead.samples else recording

    def workers(self) -> list[Instance]:
        """Those that Compose made, as written; none if Docker cannot tell."""
        if isinstance(self._live, ScalerError):
            return []
        return [w.as_written for w in self._live[1].workers if not w.container.temporary]

    @cached_property
    def _live(self) -> tuple[Runtime, Stack] | ScalerError:
        try:
            runtime = connect()
            return runtime, discover(runtime, self._settings)
        except ScalerError as error:
            return error

    def _from_executions(self, empty: Recording) -> Recording:
        neither = "n8n's execution table cannot be read in its place"
        if isinstance(self._live, UsageError):
            raise self._live
        if isinstance(self._live, ScalerError):
            raise ScalerError(f"{neither}. {self._live}")
        runtime, stack = self._live
        empty = replace(empty, project=stack.project)
        try:
            with closing(Database(stack.database)) as database:
                return from_executions.read(database, empty, self._figures(runtime, stack))
        except DatabaseUnknown as error:
            raise ScalerError(
                f"{neither}: n8n's database cannot be asked, since {error}. "
                "`n8n-scaler doctor` checks it."
            ) from None

    def _figures(self, runtime: Runtime, stack: Stack) -> Sample:
        settings, capacity = self._settings, measure(runtime, stack, self._settings)
        return Sample(
            0,
            max_workers=capacity.most,
            compose_workers=len(self.workers()),
            concurrency=settings.workers.concurrency or stack.template.as_written.concurrency,
            cores=capacity.host.cores if capacity.host else 0,
            memory_total_bytes=capacity.host.memory_total_bytes if capacity.host else 0,
            memory_spare_bytes=capacity.memory + settings.limits.memory_reserve,
            worker_budget_bytes=capacity.budget,
        )

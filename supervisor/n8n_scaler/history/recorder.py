"""The daemon's listener that keeps the history. Scaling never waits for it or depends on it."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.events import Event
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.history import database, schema, writer
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import Sample
from n8n_scaler.history.sampler import Sampler
from n8n_scaler.history.usage import Usage

# Beyond this many unwritten records, the oldest are dropped.
MOST_PENDING = 2000
# Apart from those, which a minute of many workflows would push out.
MOST_PENDING_USAGE = 10_000
GATHER_SECONDS = 1.0
RETRY_SECONDS = 30.0
CLOSE_SECONDS = 3.0
# Two hours of an idle daemon.
PRUNE_AFTER_RECORDS = 120
PRUNE_AT_MOST_EVERY = 600.0
CLOCK_JUMP_SECONDS = 30.0


class Recorder:
    """`warn` is only ever called from within the listener's own methods, on the loop's thread."""

    def __init__(
        self, folder: Path, warn: Callable[[str], None], clock: Callable[[], float] = time.time
    ) -> None:
        self._file = folder / database.FILE_NAME
        self._warn = warn
        self._clock = clock
        self._sampler = Sampler()
        self._clock_offset: float | None = None
        self._clock_jumped = False
        self._pending: deque[writer.Record] = deque(maxlen=MOST_PENDING)
        self._pending_usage: deque[Usage] = deque(maxlen=MOST_PENDING_USAGE)
        self._warnings: deque[str] = deque()
        self._work = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._write_until_closed, name="history", daemon=True
        )
        self._thread.start()

    def tick(self, snapshot: Snapshot, decision: Decision) -> None:
        at = self._clock()
        self._watch_clock(at, snapshot.now)
        self._enqueue_minute(self._sampler.add(at, snapshot, decision))
        self._pass_warnings_on()

    def event(self, event: Event) -> None:
        self._enqueue(Entry.of(event))

    def close(self) -> None:
        self._enqueue_minute(self._sampler.take())
        self._closing.set()
        self._work.set()
        self._thread.join(CLOSE_SECONDS)
        self._pass_warnings_on()

    def _enqueue_minute(self, sample: Sample | None) -> None:
        if sample:
            self._pending_usage += self._sampler.ended_usage
            self._enqueue(sample)

    def _enqueue(self, record: writer.Record | None) -> None:
        if record:
            self._pending.append(record)
            self._work.set()

    def _pass_warnings_on(self) -> None:
        while self._warnings:
            self._warn(self._warnings.popleft())

    def _watch_clock(self, at: float, now: float) -> None:
        offset = at - now
        jump = 0.0 if self._clock_offset is None else offset - self._clock_offset
        self._clock_offset = offset
        if abs(jump) <= CLOCK_JUMP_SECONDS:
            return
        self._sampler.clock_jumped(now)
        if not self._clock_jumped:
            self._clock_jumped = True
            self._warnings.append(
                f"The system clock jumped {span(abs(jump))} {'ahead' if jump > 0 else 'back'}. "
                "History follows the clock; scaling does not depend on it."
            )

    def _write_until_closed(self) -> None:
        batch: deque[writer.Record] = deque(maxlen=MOST_PENDING)
        usage: deque[Usage] = deque(maxlen=MOST_PENDING_USAGE)
        failing = False
        unpruned = PRUNE_AFTER_RECORDS
        prune_from = time.monotonic()
        while True:
            self._work.clear()
            last = self._closing.is_set()
            while self._pending:
                batch.append(self._pending.popleft())
            while self._pending_usage:
                usage.append(self._pending_usage.popleft())
            prune = unpruned >= PRUNE_AFTER_RECORDS and time.monotonic() >= prune_from
            problem = self._write([*batch, *usage], writer.Retention() if prune else None)
            if not problem:
                unpruned = 0 if prune else unpruned + len(batch)
                prune_from = time.monotonic() + PRUNE_AT_MOST_EVERY if prune else prune_from
                batch.clear()
                usage.clear()
            elif not failing:
                self._warnings.append(f"{problem} Scaling goes on without a history.")
            failing = bool(problem)
            if last:
                return
            self._work.wait()
            self._closing.wait(RETRY_SECONDS if failing else GATHER_SECONDS)

    def _write(self, batch: list[writer.Record], retention: writer.Retention | None) -> str | None:
        """Returns what is wrong."""
        try:
            try:
                writer.append(self._file, batch, retention)
            except writer.DamagedError:
                self._set_aside()
                writer.append(self._file, batch, None)
        except schema.NewerHistoryError as error:
            return str(error)
        except (OSError, sqlite3.Error, writer.DamagedError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            return (
                f"Cannot write {self._file}: {cause or 'it is damaged'}. Free some disk space, "
                "make the folder writable, or set N8N_SCALER_STATE_DIR to another."
            )
        return None

    def _set_aside(self) -> None:
        aside = self._file.rename(f"{self._file}.damaged-{time.time_ns()}")
        # Logs that an earlier release quoted in it can no longer be erased.
        aside.chmod(0o600)
        self._warnings.append(f"The history was damaged. It is kept as {aside}; a new one begins.")

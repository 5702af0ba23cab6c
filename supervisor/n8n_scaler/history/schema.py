"""The stored format's tables, as the steps that lead from an empty file to today's."""

import re
import sqlite3
from pathlib import Path

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.history.sample import HOUR, MINUTE

# How format 1 gave a boot's length.
_READY = re.compile(r" is ready after (\d+(?:\.\d+)?) (s|min)\.$")


class NewerHistoryError(ScalerError):
    pass


def _to_format_1(connection: sqlite3.Connection) -> None:
    connection.execute(
        """CREATE TABLE samples (
  id INTEGER PRIMARY KEY, start INTEGER NOT NULL, span INTEGER NOT NULL,
  observed_seconds REAL, arrivals INTEGER, job_seconds REAL, waiting_seconds REAL,
  worker_seconds REAL, max_worker_seconds REAL, measured_worker_seconds REAL,
  memory_byte_seconds REAL, worker_cpu_seconds REAL, worker_core_seconds REAL,
  backlog_core_seconds REAL, backlog_cpu_seconds REAL, backlog_worker_cpu_seconds REAL,
  peak_demand INTEGER, peak_waiting INTEGER, peak_workers INTEGER, worst_wait REAL,
  longest_run REAL, max_workers INTEGER, compose_workers INTEGER, concurrency INTEGER,
  cores INTEGER, memory_total_bytes INTEGER, memory_spare_bytes INTEGER,
  worker_budget_bytes INTEGER, waits TEXT, runs TEXT, holds TEXT, arrivals_by_second TEXT
)"""
    )
    connection.execute("CREATE INDEX samples_by_span ON samples (span)")
    connection.execute(
        """CREATE TABLE events (
  id INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, level TEXT NOT NULL,
  message TEXT NOT NULL, worker TEXT, action TEXT, reason TEXT, readings TEXT
)"""
    )


def _to_format_2(connection: sqlite3.Connection) -> None:
    for column in (
        "host_cpu_seconds REAL DEFAULT 0",
        "host_core_seconds REAL DEFAULT 0",
        "peak_host_memory_bytes INTEGER DEFAULT 0",
        "peak_worker_memory_bytes INTEGER DEFAULT 0",
        "boot_seconds REAL DEFAULT 0",
        "running_at_peak TEXT DEFAULT '{}'",
    ):
        connection.execute(f"ALTER TABLE samples ADD COLUMN {column}")
    connection.execute("ALTER TABLE events ADD COLUMN executions TEXT")
    connection.execute(
        """CREATE TABLE usage (
  span INTEGER, start INTEGER, workflow_id TEXT,
  jobs INTEGER, wait_seconds REAL, worst_wait REAL, slot_seconds REAL,
  PRIMARY KEY (span, start, workflow_id)
) WITHOUT ROWID"""
    )
    connection.execute("CREATE TABLE workflows (id TEXT PRIMARY KEY, name TEXT) WITHOUT ROWID")
    _take_boots_from_events(connection)


def _take_boots_from_events(connection: sqlite3.Connection) -> None:
    rows = {
        (span, start): row
        for row, span, start in connection.execute("SELECT id, span, start FROM samples")
    }
    events = connection.execute(
        "SELECT CAST(at AS INTEGER), CAST(message AS TEXT) FROM events WHERE kind = 'worker_ready'"
    )
    for at, message in events.fetchall():
        row = rows.get((MINUTE, at - at % MINUTE)) or rows.get((HOUR, at - at % HOUR))
        if said := _READY.search(message):
            connection.execute(
                "UPDATE samples SET boot_seconds = max(boot_seconds, ?) WHERE id = ?",
                (float(said[1]) * (MINUTE if said[2] == "min" else 1), row),
            )


_STEPS = (_to_format_1, _to_format_2)
VERSION = len(_STEPS)


def version(connection: sqlite3.Connection, file: Path) -> int:
    """0 for a file with no tables yet."""
    found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if found > VERSION:
        raise NewerHistoryError(
            f"{file} has format {found}, from a newer n8n-scaler; this one knows format "
            f"{VERSION}. Upgrade n8n-scaler, or move the file away to begin anew."
        )
    return found


def migrate(connection: sqlite3.Connection, file: Path) -> None:
    """All or nothing."""
    if version(connection, file) == VERSION:
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Read again, since another process may have had the lock first.
        for step in _STEPS[version(connection, file) :]:
            step(connection)
        connection.execute(f"PRAGMA user_version = {VERSION}")

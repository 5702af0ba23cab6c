"""The stored format: its tables, its version, and values to and from rows."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import FIELDS, Sample

FILE_NAME = "history.sqlite3"
VERSION = 1

# SQLite's default journal, not WAL, whose readers need to write in the folder.
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS samples (
  id INTEGER PRIMARY KEY, start INTEGER NOT NULL, span INTEGER NOT NULL,
  observed_seconds REAL, arrivals INTEGER, job_seconds REAL, waiting_seconds REAL,
  worker_seconds REAL, max_worker_seconds REAL, measured_worker_seconds REAL,
  memory_byte_seconds REAL, worker_cpu_seconds REAL, worker_core_seconds REAL,
  backlog_core_seconds REAL, backlog_cpu_seconds REAL, backlog_worker_cpu_seconds REAL,
  peak_demand INTEGER, peak_waiting INTEGER, peak_workers INTEGER, worst_wait REAL,
  longest_run REAL, max_workers INTEGER, compose_workers INTEGER, concurrency INTEGER,
  cores INTEGER, memory_total_bytes INTEGER, memory_spare_bytes INTEGER,
  worker_budget_bytes INTEGER, waits TEXT, runs TEXT, holds TEXT, arrivals_by_second TEXT
);
CREATE INDEX IF NOT EXISTS samples_by_span ON samples (span);
CREATE TABLE IF NOT EXISTS events (
  id INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, level TEXT NOT NULL,
  message TEXT NOT NULL, worker TEXT, action TEXT, reason TEXT, readings TEXT
);
PRAGMA user_version = {VERSION};
COMMIT;
"""

_ENTRY_FIELDS = tuple(each.name for each in fields(Entry))
_FIRST_JSON = FIELDS.index("waits")
_numbers = attrgetter(*FIELDS[:_FIRST_JSON])
_json = json.JSONEncoder(separators=(",", ":")).encode


class NewerHistoryError(ScalerError):
    pass


def version(connection: sqlite3.Connection, file: Path) -> int:
    """0 for a file with no tables yet."""
    found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if found > VERSION:
        raise NewerHistoryError(
            f"{file} has format {found}, from a newer n8n-scaler; this one knows format "
            f"{VERSION}. Upgrade n8n-scaler, or move the file away to begin anew."
        )
    return found


def insert_samples(connection: sqlite3.Connection, samples: Iterable[Sample]) -> None:
    _insert(connection, "samples", FIELDS, map(_sample_row, samples))


def insert_entries(connection: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    rows = ((*astuple(entry)[:-1], entry.readings and _json(entry.readings)) for entry in entries)
    _insert(connection, "events", _ENTRY_FIELDS, rows)


def select_samples(connection: sqlite3.Connection, clause: str, *values: float) -> list[Sample]:
    numbers, lists = ", ".join(FIELDS[:_FIRST_JSON]), " || ',' || ".join(FIELDS[_FIRST_JSON:])
    # One JSON text for each row parses in half the time of four.
    query = f"SELECT {numbers}, '[' || {lists} || ']' FROM samples {clause}"
    rows = connection.execute(query, values).fetchall()
    return [Sample(*row[:-1], *json.loads(row[-1])) for row in rows]


def select_entries(connection: sqlite3.Connection, clause: str, *values: float) -> list[Entry]:
    query = f"SELECT {', '.join(_ENTRY_FIELDS)} FROM events {clause}"
    rows = connection.execute(query, values).fetchall()
    return [Entry(*(*row[:-1], row[-1] and json.loads(row[-1]))) for row in rows]


def _sample_row(sample: Sample) -> tuple[Any, ...]:
    holds = {reason: round(seconds, 2) for reason, seconds in sample.holds.items()}
    texts = map(_json, (sample.waits, sample.runs, holds, sample.arrivals_by_second))
    return (*_numbers(sample), *texts)


def _insert(
    connection: sqlite3.Connection, table: str, names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    marks = ", ".join("?" * len(names))
    connection.executemany(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks})", rows)

"""The stored format: its tables, its version, and values to and from rows."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.history import histogram
from n8n_scaler.history.entry import QUOTED_LOG_LINE, Entry, without_log
from n8n_scaler.history.sample import FIELDS, HOUR, MINUTE, Sample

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

# SQLite lets any column hold anything. NULL, text and blobs are all outside these ranges.
_LARGEST, _LATEST_TIME = 10**18, 10**11
_SOUND_SAMPLES = (
    f"SELECT * FROM samples WHERE span IN ({MINUTE}, {HOUR}) AND start <= {_LATEST_TIME}"
    + "".join(f" AND {name} BETWEEN 0 AND {_LARGEST}" for name in FIELDS[:_FIRST_JSON])
)
_SAMPLE_COLUMNS = ", ".join(
    [
        f"CAST({f.name} AS {'INTEGER' if f.type is int else 'REAL'})"
        for f in fields(Sample)[:_FIRST_JSON]
    ]
    # One JSON text for each row parses in half the time of four.
    + ["'[' || " + " || ',' || ".join(FIELDS[_FIRST_JSON:]) + " || ']'"]
)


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
    """A row that is no sample is left out, so that its time counts as not observed."""
    rows = _select(connection, f"SELECT {_SAMPLE_COLUMNS} FROM ({_SOUND_SAMPLES}) {clause}", values)
    return [Sample(*row[:-1], *counts) for row in rows if (counts := _counts(row[-1]))]


def select_entries(connection: sqlite3.Connection, clause: str, *values: float) -> list[Entry]:
    texts = ", ".join(f"CAST({name} AS TEXT)" for name in _ENTRY_FIELDS[1:])
    dated = f"SELECT * FROM events WHERE at BETWEEN 0 AND {_LATEST_TIME}"
    rows = _select(connection, f"SELECT at, {texts} FROM ({dated}) {clause}", values)
    return [
        Entry(at, kind, level, without_log(message or ""), worker, action, reason, _readings(text))
        for at, kind, level, message, worker, action, reason, text in rows
    ]


def erase_quoted_logs(connection: sqlite3.Connection) -> None:
    """From the messages, which stay, and from the file's free space."""
    query = "SELECT id, CAST(message AS TEXT) FROM events WHERE instr(message, ?)"
    if rows := _select(connection, query, [QUOTED_LOG_LINE]):
        connection.execute("PRAGMA secure_delete = ON")
        cleaned = [(without_log(message), row) for row, message in rows]
        connection.executemany("UPDATE events SET message = ? WHERE id = ?", cleaned)
        connection.commit()
        connection.execute("VACUUM")


def _select(connection: sqlite3.Connection, query: str, values: Sequence[object]) -> list[Any]:
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection.execute(query, values).fetchall()


def _counts(text: str) -> list[Any] | None:
    """A sample's three lists and its holds, if that is what the text holds."""
    try:
        waits, runs, holds, arrivals = parsed = json.loads(text)
        sound = (
            all(type(each) is list and type(sum(each)) is int for each in (waits, runs, arrivals))
            and all(
                0 <= min(each) <= sum(each) <= _LARGEST for each in (waits, runs, arrivals) if each
            )
            and max(len(waits), len(runs)) <= histogram.LAST_BUCKET + 1
            and all(0 <= seconds <= _LARGEST for seconds in holds.values())
        )
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    return parsed if sound else None


def _readings(text: str) -> dict[str, float | None] | None:
    try:
        readings: dict[str, float | None] = json.loads(text)
        sound = all(value is None or abs(value) <= _LARGEST for value in readings.values())
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    return readings if sound else None


def _sample_row(sample: Sample) -> tuple[Any, ...]:
    holds = {reason: round(seconds, 2) for reason, seconds in sample.holds.items()}
    texts = map(_json, (sample.waits, sample.runs, holds, sample.arrivals_by_second))
    return (*_numbers(sample), *texts)


def _insert(
    connection: sqlite3.Connection, table: str, names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    marks = ", ".join("?" * len(names))
    connection.executemany(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks})", rows)

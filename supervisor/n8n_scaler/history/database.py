"""Samples and entries to and from rows."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from n8n_scaler.domain.events import EventKind
from n8n_scaler.domain.workflows import Execution
from n8n_scaler.history import histogram
from n8n_scaler.history.entry import EXECUTION_KEYS, QUOTED_LOG_LINE, Entry, without_log
from n8n_scaler.history.sample import FIELDS, HOUR, MINUTE, Sample

FILE_NAME = "history.sqlite3"

_ENTRY_FIELDS = tuple(each.name for each in fields(Entry))
_FIRST_JSON = FIELDS.index("waits")
_numbers = attrgetter(*FIELDS[:_FIRST_JSON])
_json = json.JSONEncoder(separators=(",", ":")).encode

# SQLite lets any column hold anything. NULL, text and blobs are all outside these ranges.
LARGEST, _LATEST_TIME = 10**18, 10**11
_SOUND_SAMPLES = (
    f"SELECT * FROM samples WHERE span IN ({MINUTE}, {HOUR}) AND start <= {_LATEST_TIME}"
    + "".join(f" AND {name} BETWEEN 0 AND {LARGEST}" for name in FIELDS[:_FIRST_JSON])
)
_SAMPLE_COLUMNS = ", ".join(
    [
        f"CAST({f.name} AS {'INTEGER' if f.type is int else 'REAL'})"
        for f in fields(Sample)[:_FIRST_JSON]
    ]
    # One JSON text for each row parses in half the time of five.
    + ["'[' || " + " || ',' || ".join(FIELDS[_FIRST_JSON:]) + " || ']'"]
)


def connect(address: Path | str) -> sqlite3.Connection:
    """With SQLite's default journal, not WAL, whose readers need to write in the folder."""
    connection = sqlite3.connect(address, uri=isinstance(address, str))
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection


def kind_among(kinds: Iterable[EventKind]) -> str:
    """A condition on events."""
    return "kind IN ({})".format(", ".join(f"'{kind}'" for kind in kinds))


def insert_samples(connection: sqlite3.Connection, samples: Iterable[Sample]) -> None:
    _insert(connection, "samples", FIELDS, map(_sample_row, samples))


def insert_entries(connection: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    _insert(connection, "events", _ENTRY_FIELDS, map(_entry_row, entries))


def select_samples(connection: sqlite3.Connection, clause: str, *values: float) -> list[Sample]:
    """A row that is no sample is left out, so that its time counts as not observed."""
    query = f"SELECT {_SAMPLE_COLUMNS} FROM ({_SOUND_SAMPLES}) {clause}"
    rows = connection.execute(query, values).fetchall()
    return [Sample(*row[:-1], *counts) for row in rows if (counts := _counts(row[-1]))]


def select_entries(connection: sqlite3.Connection, clause: str, *values: float) -> list[Entry]:
    texts = ", ".join(f"CAST({name} AS TEXT)" for name in _ENTRY_FIELDS[1:])
    dated = f"SELECT * FROM events WHERE at BETWEEN 0 AND {_LATEST_TIME}"
    rows = connection.execute(f"SELECT at, {texts} FROM ({dated}) {clause}", values)
    return [
        Entry(
            at,
            kind,
            level,
            without_log(message or ""),
            worker,
            action,
            reason,
            _readings(readings),
            _executions(executions),
        )
        for at, kind, level, message, worker, action, reason, readings, executions in rows
    ]


def erase_quoted_logs(connection: sqlite3.Connection) -> None:
    """From the messages, which stay, and from the file's free space."""
    query = "SELECT id, CAST(message AS TEXT) FROM events WHERE instr(message, ?)"
    if rows := connection.execute(query, [QUOTED_LOG_LINE]).fetchall():
        connection.execute("PRAGMA secure_delete = ON")
        cleaned = [(without_log(message), row) for row, message in rows]
        connection.executemany("UPDATE events SET message = ? WHERE id = ?", cleaned)
        connection.commit()
        connection.execute("VACUUM")


def _counts(text: str) -> list[Any] | None:
    """A sample's lists and objects, if that is what the text holds."""
    try:
        waits, runs, holds, running, arrivals = parsed = json.loads(text)
        sound = (
            all(type(each) is list and type(sum(each)) is int for each in (waits, runs, arrivals))
            and all(
                0 <= min(each) <= sum(each) <= LARGEST for each in (waits, runs, arrivals) if each
            )
            and max(len(waits), len(runs)) <= histogram.LAST_BUCKET + 1
            and all(0 <= seconds <= LARGEST for seconds in holds.values())
            and all(type(number) is int for number in running.values())
        )
    except ValueError, TypeError, AttributeError, RecursionError:
        return None
    return parsed if sound else None


def _readings(text: str) -> dict[str, float | None] | None:
    try:
        readings: dict[str, float | None] = json.loads(text)
        sound = all(value is None or abs(value) <= LARGEST for value in readings.values())
    except ValueError, TypeError, AttributeError, RecursionError:
        return None
    return readings if sound else None


def _executions(text: str) -> tuple[Execution, ...] | None:
    try:
        rows = json.loads(text)
        sound = type(rows) is list and all(
            type(number) is int and all(isinstance(each, str | None) for each in (key, name, url))
            for number, key, name, url in rows
        )
    except ValueError, TypeError, RecursionError:
        return None
    return tuple(Execution(*row) for row in rows) if sound else None


def _entry_row(entry: Entry) -> tuple[Any, ...]:
    *plain, readings, executions = attrgetter(*_ENTRY_FIELDS)(entry)
    rows = None if executions is None else _json(list(map(attrgetter(*EXECUTION_KEYS), executions)))
    return (*plain, readings and _json(readings), rows)


def _sample_row(sample: Sample) -> tuple[Any, ...]:
    holds = {reason: round(seconds, 2) for reason, seconds in sample.holds.items()}
    texts = map(
        _json, (sample.waits, sample.runs, holds, sample.running_at_peak, sample.arrivals_by_second)
    )
    return (*_numbers(sample), *texts)


def _insert(
    connection: sqlite3.Connection, table: str, names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    marks = ", ".join("?" * len(names))
    connection.executemany(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks})", rows)

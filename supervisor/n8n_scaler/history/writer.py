"""Appends to the history file and keeps it small."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from n8n_scaler.domain.events import INCIDENTS
from n8n_scaler.history import database, schema, usage_table
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import HOUR, MINUTE, Sample, coarsen
from n8n_scaler.history.usage import Usage

Record = Sample | Entry | Usage
BUSY_MINUTE_BYTES = 500


@dataclass(frozen=True)
class Retention:
    """Amounts, not ages: that bounds the file's size, and a wrong clock can erase nothing."""

    minutes: int = 15 * 24 * 60
    hours: int = 400 * 24
    event_bytes: int = 12_000_000
    # Apart, so that a busy week of decisions pushes out no incident.
    incident_bytes: int = 2_000_000
    # Rows by the minute, the hour and the day.
    usage_rows: tuple[int, int, int] = (10_000, 30_000, 62_000)
    # Beyond this, fewer minutes are kept. It leaves room under 50 MB until the next pruning.
    file_bytes: int = 47_000_000


class DamagedError(Exception):
    pass


def append(file: Path, records: Sequence[Record], retention: Retention | None) -> None:
    """All or nothing. With a `retention`, also checks the whole file and prunes it.

    Connects anew each time, so a file that was moved or deleted is simply made again.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(database.connect(file)) as connection, connection:
            schema.migrate(connection, file)
            if retention and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise DamagedError
            if retention:
                database.erase_quoted_logs(connection)
            database.insert_samples(connection, (r for r in records if isinstance(r, Sample)))
            database.insert_entries(connection, (r for r in records if isinstance(r, Entry)))
            if usages := [r for r in records if isinstance(r, Usage)]:
                usage_table.add(connection, usages)
                # Each time, since a minute can bring thousands of rows.
                usage_table.roll_up(connection, *(retention or Retention()).usage_rows)
            if retention:
                _roll_up(connection, retention.minutes)
                _prune(connection, retention)
                _fit(connection, retention.file_bytes)
    except sqlite3.DatabaseError as error:
        # The low byte is the primary code. SQLITE_ERROR is a table or column that is missing.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise DamagedError from error
        raise
    except (ValueError, TypeError) as error:
        raise DamagedError from error


_BEYOND = """
WHERE span = ?1
AND id <= (SELECT id FROM samples WHERE span = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)
"""


def _fit(connection: sqlite3.Connection, most_bytes: int) -> None:
    """Busy minutes are large. Rolled up early, they lose only their detail."""
    size, minutes = connection.execute(
        "SELECT (page_count - freelist_count) * page_size,"
        f" (SELECT count(*) FROM samples WHERE span = {MINUTE})"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    if size > most_bytes:
        _roll_up(connection, max(0, minutes - (size - most_bytes) // BUSY_MINUTE_BYTES))


def _roll_up(connection: sqlite3.Connection, minutes_kept: int) -> None:
    minutes = database.select_samples(connection, _BEYOND, MINUTE, minutes_kept)
    if not minutes:
        return
    connection.execute(f"DELETE FROM samples {_BEYOND}", (MINUTE, minutes_kept))
    # The last roll-up may have stopped in the middle of an hour.
    same_hour = "WHERE span = ? AND start = ?"
    first_hour = (HOUR, minutes[0].start // HOUR * HOUR)
    begun = database.select_samples(connection, same_hour, *first_hour)
    connection.execute(f"DELETE FROM samples {same_hour}", first_hour)
    database.insert_samples(connection, coarsen(begun + minutes, HOUR))


def _prune(connection: sqlite3.Connection, retention: Retention) -> None:
    connection.execute(f"DELETE FROM samples {_BEYOND}", (HOUR, retention.hours))
    usage_table.forget_unused_names(connection)
    incidents = database.kind_among(INCIDENTS)
    _prune_events(connection, incidents, retention.incident_bytes)
    _prune_events(connection, f"NOT {incidents}", retention.event_bytes)


def _prune_events(connection: sqlite3.Connection, which: str, room: int) -> None:
    sizes = connection.execute(
        # 100 bytes cover the other columns.
        "SELECT id, 100 + length(CAST(message AS BLOB)) + ifnull(length(readings), 0)"
        f" + ifnull(length(executions), 0) FROM events WHERE {which} ORDER BY id DESC"
    )
    for row, size in sizes:
        if (room := room - size) < 0:
            sizes.close()
            connection.execute(f"DELETE FROM events WHERE id <= ? AND {which}", (row,))
            return

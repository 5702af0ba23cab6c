"""Stores each workflow's usage, in a number of rows that does not grow with the workflows."""

import sqlite3
from collections.abc import Sequence

from n8n_scaler.history.database import LARGEST
from n8n_scaler.history.sample import DAY, HOUR, MINUTE
from n8n_scaler.history.usage import Usage

_NUMBERS = ("jobs", "wait_seconds", "worst_wait", "slot_seconds")
_SOUND = " AND ".join(f"{name} BETWEEN 0 AND {LARGEST}" for name in ("span", "start", *_NUMBERS))
_ADD_UP = """ON CONFLICT (span, start, workflow_id) DO UPDATE SET
  jobs = jobs + excluded.jobs, wait_seconds = wait_seconds + excluded.wait_seconds,
  worst_wait = max(worst_wait, excluded.worst_wait),
  slot_seconds = slot_seconds + excluded.slot_seconds"""
# Whole minutes, hours or days, so that every workflow's figures cover the same time.
_BEYOND = """span = ?1
AND start <= (SELECT start FROM usage WHERE span = ?1 ORDER BY start DESC LIMIT 1 OFFSET ?2)"""


def add(connection: sqlite3.Connection, usages: Sequence[Usage]) -> None:
    connection.executemany(
        f"INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) {_ADD_UP}",
        (
            (u.span, u.start, u.workflow_id, u.jobs, u.wait_seconds, u.worst_wait, u.slot_seconds)
            for u in usages
        ),
    )
    connection.executemany(
        "INSERT OR REPLACE INTO workflows VALUES (?, ?)",
        ((usage.workflow_id, usage.name) for usage in usages if usage.name is not None),
    )


def roll_up(connection: sqlite3.Connection, minutes: int, hours: int, days: int) -> None:
    """Keeps that many rows of each span."""
    for span, rows, coarser in ((MINUTE, minutes, HOUR), (HOUR, hours, DAY), (DAY, days, None)):
        if coarser:
            connection.execute(
                f"INSERT INTO usage SELECT {coarser}, start / {coarser} * {coarser}, workflow_id,"
                f" {', '.join(_NUMBERS)} FROM usage WHERE {_BEYOND} AND {_SOUND} {_ADD_UP}",
                (span, rows),
            )
        connection.execute(f"DELETE FROM usage WHERE {_BEYOND}", (span, rows))


def forget_unused_names(connection: sqlite3.Connection) -> None:
    connection.execute("DELETE FROM workflows WHERE id NOT IN (SELECT workflow_id FROM usage)")


def totals(connection: sqlite3.Connection, start: float, end: float) -> list[Usage]:
    """One for each workflow. An hour or a day counts by the share of it that is in the period."""
    rows = connection.execute(
        f"""SELECT CAST(workflow_id AS TEXT), CAST(name AS TEXT), total(jobs * share),
  total(wait_seconds * share), max(worst_wait), total(slot_seconds * share)
FROM (
  SELECT *, min(1, 1.0 * (start + span - ?1) / span) AS share
  FROM usage WHERE start + span > ?1 AND start <= ?2 AND {_SOUND}
) LEFT JOIN workflows ON id = workflow_id GROUP BY workflow_id""",
        (start // MINUTE * MINUTE, end),
    )
    return [
        Usage(workflow, int(start), int(end - start), name, round(jobs), *times)
        for workflow, name, jobs, *times in rows
    ]

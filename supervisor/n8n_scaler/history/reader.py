"""Finds a project's history and reads it, without writing anything and without Docker."""

import glob
import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from n8n_scaler.config import paths
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.domain.events import EventKind
from n8n_scaler.history import database, schema, usage_table
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import Sample
from n8n_scaler.history.usage import Usage

LATEST_BOOTS = 20


class NoHistory(ScalerError):
    pass


@dataclass(frozen=True)
class History:
    file: Path

    @property
    def project(self) -> str:
        return self.file.parent.name

    def samples(self, start: float, end: float) -> list[Sample]:
        """Those that overlap the period, oldest first."""
        clause = "WHERE start + span > ? AND start <= ? ORDER BY start"
        with self._connect() as connection:
            return database.select_samples(connection, clause, start, end)

    def boots(self) -> list[float]:
        """How long the latest took, whenever they were."""
        clause = "WHERE boot_seconds > 0 ORDER BY start DESC LIMIT ?"
        with self._connect() as connection:
            return [
                s.boot_seconds for s in database.select_samples(connection, clause, LATEST_BOOTS)
            ]

    def usage(self, start: float, end: float) -> list[Usage]:
        """Each workflow's total."""
        with self._connect() as connection:
            return usage_table.totals(connection, start, end)

    def entries(self, start: float, limit: int, kinds: Collection[EventKind] = ()) -> list[Entry]:
        """The latest, in the order in which they happened, whatever the clock said."""
        which = f"AND {database.kind_among(kinds)}" if kinds else ""
        clause = f"WHERE at >= ? {which} ORDER BY id DESC LIMIT ?"
        with self._connect() as connection:
            return database.select_entries(connection, clause, start, limit)[::-1]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.file.absolute().as_uri()}?mode=ro"
        try:
            with closing(database.connect(address)) as connection:
                if schema.version(connection, self.file) == schema.VERSION:
                    yield connection
                    return
                # Only the daemon may change the file, and an earlier release may still be writing.
                with closing(database.connect(":memory:")) as copy:
                    connection.backup(copy)
                    schema.migrate(copy, self.file)
                    yield copy
        except (sqlite3.Error, ValueError, TypeError) as error:
            fix = (
                "Restart the daemon: it repairs the file, or sets it aside and begins anew."
                if os.access(self.file, os.R_OK)
                else "Run this with sudo, or as the daemon's user."
            )
            raise ScalerError(f"Cannot read {self.file}: {error}. {fix}") from None


def find(project: str | None) -> History:
    """The named project's history, or else the only one."""
    roots = [paths.state_root()]
    if os.geteuid() and not os.environ.get("N8N_SCALER_STATE_DIR"):
        roots.append(paths.SYSTEM_STATE)
    others = []
    for root in roots:
        found = _histories(root)
        fitting = [history for history in found if project in (None, history.project)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            names = ", ".join(history.project for history in fitting)
            raise UsageError(f"Several projects have a history: {names}. Pick one with --project.")
        others += [history.project for history in found]
    if others:
        raise NoHistory(
            f"Project {project} has no history. These have: {', '.join(others)}. "
            "Pick one with --project."
        )
    raise NoHistory(
        f"There is no history in {' or '.join(map(str, roots))}. `n8n-scaler run` records it. "
        "If the daemon runs as another user, run this as that user or with sudo."
    )


def _histories(root: Path) -> list[History]:
    # Unlike Path.glob, this passes over folders that the user may not enter.
    files = glob.glob(f"*/{database.FILE_NAME}", root_dir=root)  # noqa: PTH207
    return [History(root / file) for file in sorted(files)]

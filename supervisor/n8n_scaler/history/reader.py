"""Finds a project's history and reads it, without writing anything and without Docker."""

import glob
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from n8n_scaler.config import paths
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.history import database
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import Sample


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
            return database.select_samples(connection, clause, start, end) if connection else []

    def entries(self, start: float, limit: int) -> list[Entry]:
        """The latest, in the order in which they happened, whatever the clock said."""
        clause = "WHERE at >= ? ORDER BY id DESC LIMIT ?"
        with self._connect() as connection:
            latest = database.select_entries(connection, clause, start, limit) if connection else []
        return latest[::-1]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection | None]:
        """None while the daemon has yet to make the tables."""
        address = f"{self.file.absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(address, uri=True)) as connection:
                yield connection if database.version(connection, self.file) else None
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
        raise ScalerError(
            f"Project {project} has no history. These have: {', '.join(others)}. "
            "Pick one with --project."
        )
    raise ScalerError(
        f"There is no history in {' or '.join(map(str, roots))}. `n8n-scaler run` records it. "
        "If the daemon runs as another user, run this as that user or with sudo."
    )


def _histories(root: Path) -> list[History]:
    # Unlike Path.glob, this passes over folders that the user may not enter.
    files = glob.glob(f"*/{database.FILE_NAME}", root_dir=root)  # noqa: PTH207
    return [History(root / file) for file in sorted(files)]

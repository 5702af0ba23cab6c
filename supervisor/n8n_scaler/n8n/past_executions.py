"""When past jobs came, waited and ran, from n8n's execution table. Reads no job data."""

import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from n8n_scaler.n8n.database import Database

# As many as one statement reads in a tenth of its timeout, with a reply of about 1 MB.
ROWS_AT_ONCE = 25_000
# n8n puts an execution to sleep, and frees its slot, for a Wait of this long or more.
LONG_WAIT_SECONDS = 65
# Sub-workflows run inside their parent, and the rest on the main or by hand.
_NO_JOBS = "('integrated', 'manual', 'cli', 'internal')"


@dataclass(frozen=True, slots=True)
class PastJobs:
    """Some jobs of one workflow, in no order. The nth item of each list is the same job."""

    workflow_id: str
    # Unix time.
    arrivals: Sequence[float]
    # Seconds. Both are empty for jobs that have not ended, crashed, or may have slept in a Wait.
    waits: Sequence[float]
    runs: Sequence[float]


class PastExecutions:
    """Those created in a period, among the table's newest `most_rows`. Raises DatabaseUnknown.

    A workflow comes in many parts, since the table is read in short statements, newest first.
    """

    def __init__(self, database: Database, start: float, end: float, most_rows: int) -> None:
        self._database, self._most_rows = database, most_rows
        self._table = database.table("execution_entity")
        self._in_period = f'"createdAt" BETWEEN to_timestamp({start:f}) AND to_timestamp({end:f})'
        # After reading: whether `most_rows` ended it while the period went on.
        self.cut_short = False

    def __iter__(self) -> Iterator[PastJobs]:
        [[last]] = self._database.query(f"SELECT max(id) FROM {self._table}")
        for done in range(0, self._most_rows, ROWS_AT_ONCE):
            if last is None:
                return
            # Counted by rows, because pruning leaves gaps of any size between ids.
            [[below]] = self._database.query(
                f"SELECT (SELECT id FROM {self._table} WHERE id <= {last} ORDER BY id DESC"
                f" OFFSET {min(ROWS_AT_ONCE, self._most_rows - done)} LIMIT 1)"
            )
            ids = f"id <= {last}" if below is None else f"id <= {last} AND id > {below}"
            rows = self._database.query(self._select(ids))
            yield from (_unpacked(*row) for row in rows)
            last, self.cut_short = below, bool(rows) and below is not None

    def _select(self, ids: str) -> str:
        """Packs the times, since the driver takes ten times as long over a row for each job."""
        created, started, stopped = (
            f"""date_part('epoch', "{name}At")""" for name in ("created", "started", "stopped")
        )
        sleepers = (
            f'SELECT "workflowId" FROM {self._table}'
            ' WHERE "waitTill" IS NOT NULL AND "deletedAt" IS NULL'
        )
        # An execution keeps its first times across a long Wait, and no column says that it slept.
        timed = (
            """status IN ('success', 'error') AND "stoppedAt" >= "startedAt" """
            f"""AND ("stoppedAt" - "createdAt" < interval '{LONG_WAIT_SECONDS} s' """
            f"""OR "stoppedAt" - "createdAt" < interval '1 day' """
            f"""AND "workflowId" NOT IN ({sleepers}))"""
        )
        return (
            f"""SELECT "workflowId", ({timed}) IS TRUE, string_agg(float8send({created})"""
            f" || float8send(coalesce(greatest(0, {started} - {created}), 0))"
            f" || float8send(coalesce({stopped} - {started}, 0)), '')"
            f" FROM {self._table} WHERE {ids} AND {self._in_period} AND mode NOT IN {_NO_JOBS}"
            " GROUP BY 1, 2"
        )


def _unpacked(workflow_id: str, timed: bool, packed: bytes) -> PastJobs:
    times = array("d", struct.unpack(f">{len(packed) // 8}d", packed))
    waits, runs = (times[1::3], times[2::3]) if timed else ((), ())
    return PastJobs(workflow_id, times[::3], waits, runs)

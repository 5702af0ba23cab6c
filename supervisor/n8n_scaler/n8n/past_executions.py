"""When past jobs came, waited and ran, from n8n's execution table. Reads no job data."""

import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from n8n_scaler.n8n.database import Database

# As many as one statement reads in a twentieth of its timeout, with a reply of about 2 MB.
ROWS_AT_ONCE = 50_000
# n8n puts an execution to sleep, and frees its slot, for a Wait of this long or more.
LONG_WAIT_SECONDS = 65
# Sub-workflows run inside their parent, and the rest on the main or by hand.
_NO_JOBS = "('integrated', 'manual', 'cli', 'internal')"
# One core is enough to take from n8n. Grouping by hash, in memory, costs less than a sort.
_SETTINGS = (
    "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL enable_sort = off; "
    "SET LOCAL work_mem = '32MB'; "
)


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
        """Postgres reads the next batch while the caller works through this one."""
        batches = self._batches()
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, batches, None)
            while (rows := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                yield from (_unpacked(*row) for row in rows)

    def _batches(self) -> Iterator[list[list[Any]]]:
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
            rows = self._database.query(_SETTINGS + self._select(ids))
            yield rows
            last, self.cut_short = below, bool(rows) and below is not None

    def _select(self, ids: str) -> str:
        """Packs the times, since the driver takes ten times as long over a row for each job."""
        created = """date_part('epoch', "createdAt")"""
        wait = """greatest(0, date_part('epoch', "startedAt" - "createdAt"))"""
        run = """coalesce(date_part('epoch', "stoppedAt" - "startedAt"), 0)"""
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
        packed = ", ".join(f"string_agg(float8send({each}), '')" for each in (created, wait, run))
        return (
            f"""SELECT "workflowId", ({timed}) IS TRUE, {packed}"""
            f" FROM {self._table} WHERE {ids} AND {self._in_period} AND mode NOT IN {_NO_JOBS}"
            " GROUP BY 1, 2"
        )


def _unpacked(workflow_id: str, timed: bool, *packed: bytes) -> PastJobs:
    form = f">{len(packed[0]) // 8}d"
    arrivals, waits, runs = (struct.unpack(form, each) for each in packed)
    return PastJobs(workflow_id, arrivals, waits if timed else (), runs if timed else ())

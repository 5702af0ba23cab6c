"""What the scaler asks of n8n's database, with the worker's own settings."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

lazy from pg8000.native import literal  # type: ignore[import-untyped]

from n8n_scaler.n8n.endpoints import DatabaseEndpoint
from n8n_scaler.n8n.postgres import Connection, DatabaseAway, DatabaseFull, DatabaseUnknown

__all__ = ["Database", "DatabaseAway", "DatabaseFull", "DatabaseUnknown", "Subworkflow"]

# Ids are given out before their rows commit, so the newest are read again each time.
RECENT_IDS = 10_000
# As many as one statement reads well within its timeout.
IDS_AT_ONCE = 250_000
# For a reading that is only shown, and taken often.
NEWEST_IDS = 2000
_UNFINISHED_SUBWORKFLOW = "mode = 'integrated' AND status IN ('new', 'running')"
# n8n has one way not to wait: the option doNotWaitToFinish of executeWorkflow().
_MAY_NOT_WAIT = """
node ->> 'disabled' IS DISTINCT FROM 'true' AND (
  -- The Execute Sub-workflow node, unless it plainly waits. Either level may be an expression.
  node ->> 'type' LIKE 'n8n-nodes-base.executeWorkflow%' AND (
    (node #> '{parameters,options,waitForSubWorkflow}')::text <> 'true'
    OR json_typeof(node #> '{parameters,options}') <> 'object')
  -- A sub-workflow from a parameter, a file or a URL, whose nodes are in no table.
  OR node ->> 'type' ~ '[.](execute|tool|retriever)Workflow(Tool)?$'
    AND node #>> '{parameters,source}' <> 'database'
  -- The LangChain Code node and community nodes can make the call themselves.
  OR node ->> 'type' = '@n8n/n8n-nodes-langchain.code'
  OR node ->> 'type' !~ '^(n8n-nodes-base|@n8n/n8n-nodes-langchain)[.]')
"""


@dataclass(frozen=True, slots=True)
class Subworkflow:
    workflow_id: str
    # Unix time.
    created_at: float


class Database:
    """Safe to share between threads."""

    def __init__(
        self, endpoint: DatabaseEndpoint | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.endpoint = endpoint
        self._opened = endpoint and Connection(endpoint, clock)
        # Up to this id, only these executions can be running sub-workflows.
        self._scanned_to = 0
        self._unfinished: set[int] = set()

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def close_if_idle(self) -> None:
        """Gives the connection back once it has gone unused for a while. Never blocks."""
        if self._opened:
            self._opened.close_if_idle()

    def query(self, statement: str) -> list[list[Any]]:
        return self._connection.query(statement)

    def ping(self) -> None:
        self.query("SELECT 1")

    def connections(self) -> tuple[int, int] | None:
        """Those in use, ours too, and the most that n8n's user may have. Raises DatabaseFull.

        Unknown behind a pooler, where one more worker need not be one more connection.
        """
        try:
            if self._connection.is_pooled():
                return None
            [[used, limit]] = self._connection.query(
                "SELECT count(*), current_setting('max_connections')::int - CASE"
                " current_setting('is_superuser') WHEN 'on' THEN 0"
                " ELSE current_setting('superuser_reserved_connections')::int END"
                " FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL"
            )
        except DatabaseFull:
            raise
        except DatabaseUnknown:
            return None
        return used, limit

    def free_connections(self) -> int | None:
        try:
            reading = self.connections()
        except DatabaseFull:
            return 0
        return reading and max(0, reading[1] - reading[0])

    def longest_execution(self) -> float | None:
        """Seconds, among the latest 20,000 executions; None if there is none to judge by.

        An execution keeps its start time across a long Wait, when it holds no worker, so
        workflows with one waiting now are left out, and so is anything over a day.
        """
        try:
            [[seconds]] = self._connection.query(
                'WITH recent AS (SELECT "workflowId" AS workflow, status,'
                f' "stoppedAt" - "startedAt" AS took FROM {self._executions}'
                " ORDER BY id DESC LIMIT 20000)"
                " SELECT extract(epoch FROM max(took))::float8 FROM recent"
                " WHERE status IN ('success', 'error') AND took < interval '1 day'"
                " AND workflow NOT IN (SELECT workflow FROM recent WHERE status = 'waiting')"
            )
        except DatabaseUnknown:
            return None
        return None if seconds is None else float(seconds)

    def running_subworkflows(self, since: float) -> dict[int, float]:
        """The Unix time at which each was created, by id, of those created since then.

        No index serves this in every n8n, so the first call reads the table and later ones only
        what is new. An old one that wakes from a long Wait is missed, and is a queue job by then.
        """
        with self._connection.exclusive():
            self._scan_settled_ids()
            rows = self._connection.query(
                f'SELECT id, extract(epoch FROM "createdAt")::float8 FROM {self._executions}'
                f" WHERE (id > {self._scanned_to} OR id IN ({_listed(self._unfinished)}))"
                f" AND {_UNFINISHED_SUBWORKFLOW}"
            )
            self._unfinished.intersection_update(number for number, _ in rows)
        return {number: created for number, created in rows if created >= since}

    def recent_subworkflows(self, since: float, known: Iterable[int]) -> dict[int, Subworkflow]:
        """Those that run and were created since then, among the newest ids and the known ones."""
        [[last]] = self.query(f"SELECT coalesce(max(id), 0) FROM {self._executions}")
        rows = self.query(
            f'SELECT id, "workflowId", extract(epoch FROM "createdAt")::float8'
            f" FROM {self._executions} WHERE (id > {last - NEWEST_IDS} OR id IN ({_listed(known)}))"
            f" AND {_UNFINISHED_SUBWORKFLOW}"
        )
        return {id_: Subworkflow(workflow, at) for id_, workflow, at in rows if at >= since}

    def _scan_settled_ids(self) -> None:
        [[first, last]] = self._connection.query(
            f"SELECT coalesce(min(id), 0), coalesce(max(id), 0) FROM {self._executions}"
        )
        settled = max(0, last - RECENT_IDS)
        # It steps back when the table has been emptied or restored.
        self._scanned_to = min(max(self._scanned_to, first - 1), settled)
        while self._scanned_to < settled:
            end = min(self._scanned_to + IDS_AT_ONCE, settled)
            rows = self._connection.query(
                f"SELECT id FROM {self._executions}"
                f" WHERE id > {self._scanned_to} AND id <= {end} AND {_UNFINISHED_SUBWORKFLOW}"
            )
            self._unfinished.update(number for (number,) in rows)
            self._scanned_to = end

    def statuses(self, ids: Iterable[int]) -> dict[int, str]:
        """Of those executions that have a row."""
        select = f"SELECT id, status FROM {self._executions} WHERE id IN ({_listed(ids)})"
        return {int(number): status for number, status in self._connection.query(select)}

    def failures(self, since: float) -> dict[int, float]:
        """The Unix time at which each failed, by id. An index serves exactly these conditions."""
        rows = self._connection.query(
            f'SELECT id, extract(epoch FROM "stoppedAt")::float8 FROM {self._executions}'
            f""" WHERE "stoppedAt" > to_timestamp({since:.3f}) AND status = 'error'"""
            ' AND "deletedAt" IS NULL'
        )
        return {int(number): at for number, at in rows}

    def workflows_of(self, ids: Iterable[int]) -> dict[int, str]:
        select = f'SELECT id, "workflowId" FROM {self._executions} WHERE id IN ({_listed(ids)})'
        return {int(number): workflow for number, workflow in self.query(select)}

    def workflow_names(self, ids: Iterable[str]) -> dict[str, str]:
        # An id comes from Redis. A backslash could end the string under one of Postgres's settings.
        listed = ",".join(literal(id_) for id_ in set(ids) if "\\" not in id_) or "NULL"
        select = f"SELECT id, name FROM {self.table('workflow_entity')} WHERE id IN ({listed})"
        return {str(id_): name for id_, name in self.query(select)}

    def has_lock_waits(self) -> bool:
        [[waits]] = self._connection.query(
            "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
            " AND datname = current_database() AND query_start < now() - interval '0.1 s')"
        )
        return bool(waits)

    def starts_unawaited_subworkflows(self) -> bool:
        """True unless it is certain that no workflow that can run does."""
        return any(
            self._connection.query(
                f"SELECT 1 FROM ({source}) AS workflow (nodes),"
                f" json_array_elements(nodes::json) AS node WHERE {_MAY_NOT_WAIT} LIMIT 1"
            )
            for source in self._runnable_nodes()
        )

    def _runnable_nodes(self) -> list[str]:
        """Queries for the nodes of drafts, of published versions and of unfinished executions."""
        workflows = self.table("workflow_entity")
        sources = [f"SELECT nodes FROM {workflows}"]
        # Older versions have neither column, and run the draft.
        for table, column in (
            (workflows, "activeVersionId"),
            (self.table("workflow_published_version"), "publishedVersionId"),
        ):
            if self.has_column(table, column):
                sources.append(
                    f"SELECT nodes FROM {self.table('workflow_history')}"
                    f' WHERE "versionId" IN (SELECT "{column}" FROM {table})'
                )
        # An execution keeps the workflow as it was when it began.
        sources.append(
            f"""SELECT "workflowData" -> 'nodes' FROM {self.table("execution_data")}"""
            f' WHERE "executionId" = ANY (ARRAY(SELECT id FROM {self._executions}'
            " WHERE status IN ('new', 'running', 'waiting')))"
        )
        return sources

    def has_column(self, table: str, column: str) -> bool:
        return bool(
            self._connection.query(
                f"SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass({literal(table)})"
                f" AND attname = {literal(column)}"
            )
        )

    @property
    def _connection(self) -> Connection:
        if not self._opened:
            raise DatabaseUnknown("it is not Postgres")
        return self._opened

    @property
    def _executions(self) -> str:
        return self.table("execution_entity")

    def table(self, name: str) -> str:
        parts = (self.endpoint.schema, self.endpoint.table_prefix + name) if self.endpoint else ()
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def _listed(ids: Iterable[int]) -> str:
    return ",".join(str(int(number)) for number in ids) or "NULL"

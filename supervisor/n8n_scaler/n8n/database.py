"""Asks the stack's own Postgres container, through its psql."""

from collections.abc import Iterable

from n8n_scaler.n8n.endpoints import DatabaseEndpoint
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS, Engine, execute

_FULL = ("too many clients", "connection slots are reserved", "too many connections")
_NOT_INSTALLED = (126, 127)


class DatabaseUnknown(Exception):
    """It cannot be asked at all: managed, behind a pooler, or closed to us."""


class DatabaseAway(DatabaseUnknown):
    """It should answer and does not."""


class DatabaseFull(DatabaseAway):
    pass


class Database:
    def __init__(self, engine: Engine, endpoint: DatabaseEndpoint | None) -> None:
        self._engine, self._endpoint = engine, endpoint

    def ask(self, sql: str) -> list[str]:
        """The first row's values. `:executions` stands for n8n's table of executions."""
        endpoint = self._endpoint
        if not endpoint or not endpoint.container:
            raise DatabaseUnknown
        table = (endpoint.schema, f"{endpoint.table_prefix}execution_entity")
        quoted = ".".join('"' + part.replace('"', '""') + '"' for part in table)
        env = {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(endpoint.port),
            "PGUSER": endpoint.user,
            "PGPASSWORD": endpoint.password,
            "PGDATABASE": endpoint.database,
            "PGAPPNAME": "n8n-scaler",
            "PGCONNECT_TIMEOUT": "2",
            "PGOPTIONS": "-c statement_timeout=2000 -c default_transaction_read_only=on",
        }
        command = ["psql", "-XAtwc", sql.replace(":executions", quoted)]
        try:
            output = execute(self._engine, endpoint.container.id, command, env)
        except ENGINE_ERRORS:
            raise DatabaseAway from None
        if output.status == 0:
            return output.text.strip().rpartition("\n")[2].split("|")
        if any(phrase in output.text for phrase in _FULL):
            raise DatabaseFull
        away = any(word in output.text for word in ("timeout", "the database system is"))
        raise DatabaseAway if away and output.status not in _NOT_INSTALLED else DatabaseUnknown

    def connections(self) -> tuple[int, int] | None:
        """Those in use, and the most that n8n's user may have."""
        try:
            used, limit = self.ask(
                "SELECT count(*) - 1, current_setting('max_connections')::int - CASE"
                " current_setting('is_superuser') WHEN 'on' THEN 0"
                " ELSE current_setting('superuser_reserved_connections')::int END"
                " FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL"
            )
        except DatabaseFull:
            raise
        except DatabaseUnknown:
            return None
        return int(used), int(limit)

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
            (seconds,) = self.ask(
                'WITH recent AS (SELECT "workflowId" AS workflow, status,'
                ' "stoppedAt" - "startedAt" AS took FROM :executions ORDER BY id DESC LIMIT 20000)'
                " SELECT extract(epoch FROM max(took)) FROM recent"
                " WHERE status IN ('success', 'error') AND took < interval '1 day'"
                " AND workflow NOT IN (SELECT workflow FROM recent WHERE status = 'waiting')"
            )
        except DatabaseUnknown:
            return None
        return float(seconds) if seconds else None

    def has_begun(self, execution_ids: Iterable[int]) -> bool:
        """Whether a worker has recorded the start of each, and no query is waiting for a lock."""
        ids = ",".join(map(str, execution_ids)) or "NULL"
        (pending,) = self.ask(
            f"SELECT EXISTS (SELECT FROM :executions WHERE id IN ({ids}) AND status = 'new')"
            " OR EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
            " AND datname = current_database() AND query_start < now() - interval '0.1 s')"
        )
        return pending == "f"

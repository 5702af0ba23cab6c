"""A project's Postgres, through psql in its own container."""

import contextlib
import hashlib
import json
import subprocess

from tests.support import workflows
from tests.support.environment import CACHE, N8N_VERSION, SLOWNESS
from tests.support.waiting import wait_until

# n8n overwrites `crashed` when the execution turns out to be alive, so only a trigger sees it.
RECORD_CRASHES = """
CREATE TABLE ever_crashed (id bigint);
CREATE FUNCTION record_crash() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO ever_crashed VALUES (NEW.id); RETURN NEW; END';
CREATE TRIGGER record_crash AFTER INSERT OR UPDATE ON execution_entity
    FOR EACH ROW WHEN (NEW.status = 'crashed') EXECUTE FUNCTION record_crash();
"""


class DatabaseError(Exception):
    pass


class Database:
    def __init__(self, project):
        self._project = project

    def query(self, select):
        """The rows of a SELECT, as dicts."""
        return json.loads(self.execute(f"SELECT coalesce(json_agg(r), '[]') FROM ({select}) r"))

    def execute(self, script):
        return self._run("psql", "-qAt", "-v", "ON_ERROR_STOP=1", "-U", "n8n", "n8n", stdin=script)

    def wait_ready(self):
        # Over TCP, because the official image first runs a temporary server on its socket alone.
        wait_until(lambda: self._run("pg_isready", "-h", "127.0.0.1"), 60, ignore=DatabaseError)

    def prepare(self):
        """Fill an empty database: migrated, with the test workflows published.

        That takes n8n most of a minute, so the result is cached as a dump.
        """
        wanted = workflows.all_workflows()
        key = hashlib.sha256(json.dumps([N8N_VERSION, wanted, RECORD_CRASHES]).encode())
        dump = CACHE / f"database-{key.hexdigest()[:16]}.sql"
        if dump.exists():
            self.execute(f"BEGIN;\n{dump.read_text()}\nCOMMIT;")
            return
        workflows.install(self._project, "main", wanted)
        self.execute(RECORD_CRASHES)
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = dump.with_suffix(f".{self._project.name}")
        partial.write_text(self._run("pg_dump", "--no-owner", "-U", "n8n", "n8n"))
        partial.replace(dump)

    @contextlib.contextmanager
    def every_subworkflow_awaited(self):
        """Only on such a stack may the scaler signal a busy worker."""

        def switch(old, new):
            for table, key in (("workflow_entity", "id"), ("workflow_history", '"workflowId"')):
                self.execute(
                    f"UPDATE {table} SET nodes = regexp_replace(nodes::text,"
                    f" '(waitForSubWorkflow\": ?){old}', '\\1{new}')::json"
                    f" WHERE {key} = '{workflows.id_of('unawaited')}'"
                )

        switch("false", "true")
        try:
            yield
        finally:
            switch("true", "false")

    @contextlib.contextmanager
    def slow_writes(self, event, condition, seconds):
        """Holds up each such INSERT or UPDATE of an execution, as a starved server does."""
        self.execute(
            "CREATE FUNCTION hold_up() RETURNS trigger LANGUAGE plpgsql AS"
            f" 'BEGIN PERFORM pg_sleep({seconds}); RETURN NEW; END';"
            f"CREATE TRIGGER hold_up BEFORE {event} ON execution_entity"
            f" FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION hold_up()"
        )
        try:
            yield
        finally:
            self.execute("DROP FUNCTION hold_up CASCADE")

    def _run(self, *command, stdin=""):
        done = subprocess.run(
            ["docker", "exec", "-i", self._project.container("postgres").id, *command],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=60 * SLOWNESS,
        )
        if done.returncode:
            raise DatabaseError(done.stderr or done.stdout)
        return done.stdout

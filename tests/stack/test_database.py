"""The database reader on real Postgres with n8n's schema, set up from a worker's own settings."""

import contextlib
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pg8000.native
import pytest

from n8n_scaler.config.schema import Settings
from n8n_scaler.n8n.database import Database, DatabaseAway, DatabaseUnknown
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.runtime.docker import connect
from tests.support import database as harness
from tests.support import shapes
from tests.support.environment import REDIS_IMAGE
from tests.support.stand_in import StandIn, n8n
from tests.support.waiting import wait_until

HOST, USER = "DB_POSTGRESDB_HOST", "DB_POSTGRESDB_USER"
PASSWORD = shapes.DATABASE_PASSWORD
EXECUTE = "n8n-nodes-base.executeWorkflow"
UNAWAITED = {"type": EXECUTE, "parameters": {"options": {"waitForSubWorkflow": False}}}
POOLER = f"""\
[databases]
n8n = host=postgres user=n8n password={PASSWORD}
[pgbouncer]
listen_addr = *
listen_port = 5432
unix_socket_dir =
pool_mode = transaction
default_pool_size = 1
auth_type = scram-sha-256
auth_file = /users
"""


class Server:
    """Postgres, and a worker that is created with the settings in hand and never started."""

    def __init__(self, folder):
        self.project = StandIn(folder)
        postgres = shapes.definition()["services"]["postgres"] | {"volumes": []}
        main = shapes.n8n_service() | {"depends_on": [], "volumes": [], "profiles": ["migrate"]}
        self.services = {"postgres": postgres, "main": main}
        self.harness = harness.Database(self.project)

    def admin(self, user="n8n"):
        host = self.project.address("postgres")
        return pg8000.native.Connection(user, host, "n8n", password=PASSWORD, ssl_context=False)

    def sql(self, statement, **values):
        with self.admin() as connection:
            return connection.run(statement, **values)

    def endpoint(self, env=None, files=None, **keys):
        worker = n8n("worker", env=env, profiles=["idle"], **keys)
        files = {"compose.yaml": json.dumps({"services": self.services | {"worker": worker}})} | (
            files or {}
        )
        for name, text in files.items():
            (self.project.folder / name).write_text(text)
        self.project.compose("create", "worker")
        return discover(connect(), Settings(project=self.project.name)).database

    def sessions(self):
        select = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'n8n-scaler'"
        return self.sql(select)[0][0]

    def add_execution(self, mode="integrated", status="running", age=0):
        return self.sql(
            'INSERT INTO execution_entity (finished, mode, status, "workflowId", "createdAt")'
            " SELECT false, :mode, :status, min(id), now() - make_interval(secs => :age)"
            " FROM workflow_entity RETURNING id",
            mode=mode,
            status=status,
            age=age,
        )[0][0]


@pytest.fixture(scope="module")
def server(docker, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("database"))
    try:
        server.project.up(server.services)
        server.harness.wait_ready()
        server.harness.prepare()
        server.usual = server.endpoint()
        yield server
    finally:
        server.project.down()


@pytest.fixture
def open_database(server):
    server.sql(
        "DELETE FROM execution_entity;"
        "UPDATE workflow_entity SET nodes = '[]'; UPDATE workflow_history SET nodes = '[]'"
    )
    with contextlib.ExitStack() as opened:
        yield lambda endpoint=server.usual, **options: opened.enter_context(
            contextlib.closing(Database(endpoint, **options))
        )


@pytest.fixture
def database(open_database):
    return open_database()


def test_running_subworkflows_and_statuses(server, database):
    running, new = server.add_execution(), server.add_execution(status="new")
    left_by_a_crash = server.add_execution(age=3600)
    server.add_execution(mode="webhook")
    done = server.add_execution(status="success")

    found = database.running_subworkflows(time.time() - 600)
    assert found.keys() == {running, new}
    assert found[running] == pytest.approx(time.time(), abs=600)
    assert left_by_a_crash in database.running_subworkflows(0)
    assert database.statuses([new, done, done + 1]) == {new: "new", done: "success"}
    assert database.statuses([]) == {}


def test_only_recent_failures_are_listed(server, database):
    recent, old = server.add_execution(status="error"), server.add_execution("webhook", "error", 99)
    server.add_execution(status="success")
    server.sql('UPDATE execution_entity SET "stoppedAt" = "createdAt"')

    assert database.failures(time.time() - 60) == {recent: pytest.approx(time.time(), abs=60)}
    assert database.failures(0).keys() == {recent, old}


def test_a_million_rows_in_another_schema_are_read_only_once(server, open_database):
    table = '"Big ""one"""."x_execution_entity"'
    server.sql(
        f'CREATE SCHEMA "Big ""one"""; CREATE UNLOGGED TABLE {table}'
        " WITH (autovacuum_enabled = off)"
        " AS SELECT id, 'integrated' AS mode, now() AS \"createdAt\", CASE WHEN id % 400000 = 7"
        " THEN 'running' ELSE 'success' END AS status FROM generate_series(1, 1000000) id;"
        f"ALTER TABLE {table} ADD PRIMARY KEY (id); ANALYZE {table}"
    )
    env = {"DB_POSTGRESDB_SCHEMA": 'Big "one"', "DB_TABLE_PREFIX": "x_"}
    database = open_database(server.endpoint(env))

    def rows_read():
        database.close()  # A session reports its counts as it ends.
        wait_until(lambda: server.sessions() == 0)
        return server.sql(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables"
            " WHERE relname = 'x_execution_entity'"
        )[0][0]

    assert database.running_subworkflows(0).keys() == {7, 400007, 800007}
    server.sql(
        f"UPDATE {table} SET status = 'success' WHERE id = 7;"
        f"INSERT INTO {table} VALUES (1000001, 'integrated', now(), 'new')"
    )
    before = rows_read()
    assert database.running_subworkflows(0).keys() == {400007, 800007, 1000001}
    assert database.statuses([7]) == {7: "success"}
    assert 0 < rows_read() - before < 50_000

    server.sql(f"TRUNCATE {table}; INSERT INTO {table} VALUES (1, 'integrated', now(), 'new')")
    assert database.running_subworkflows(0).keys() == {1}


def test_every_way_not_to_wait_for_a_subworkflow(server, database):
    def verdict(node):
        server.sql("UPDATE workflow_entity SET nodes = :nodes", nodes=json.dumps([node]))
        return database.starts_unawaited_subworkflows()

    def execute(**parameters):
        return {"type": EXECUTE, "parameters": parameters}

    tool = "@n8n/n8n-nodes-langchain.toolWorkflow"
    may_not_wait = [
        UNAWAITED,
        execute(options={"waitForSubWorkflow": "={{ $json.wait }}"}),
        execute(options="={{ $json.options }}"),
        execute(source="localFile"),
        {"type": tool, "parameters": {"source": "parameter"}},
        {"type": "@n8n/n8n-nodes-langchain.code", "parameters": {}},
        {"type": "n8n-nodes-acme.start", "parameters": {}},
    ]
    waits = [
        execute(),
        execute(source="database", options={"waitForSubWorkflow": True}),
        UNAWAITED | {"disabled": True},
        {"type": tool, "parameters": {}},
        {"type": f"{EXECUTE}Trigger", "parameters": {"inputSource": "passthrough"}},
        {"type": "n8n-nodes-base.code", "parameters": {"source": "other"}},
    ]
    assert [node for node in may_not_wait if not verdict(node)] == []
    assert [node for node in waits if verdict(node)] == []


def test_published_versions_and_unfinished_executions_count_too(server, database):
    nodes = json.dumps([UNAWAITED])
    version = server.sql(
        'INSERT INTO workflow_history ("versionId", "workflowId", authors, nodes, connections)'
        " SELECT 'old', min(id), '', :nodes, '{}' FROM workflow_entity RETURNING \"workflowId\"",
        nodes=nodes,
    )
    assert not database.starts_unawaited_subworkflows()

    publish = 'UPDATE workflow_entity SET "activeVersionId" = :version WHERE id = :id'
    server.sql(publish, version="old", id=version[0][0])
    assert database.starts_unawaited_subworkflows()
    server.sql(publish, version=None, id=version[0][0])

    server.sql(
        'INSERT INTO execution_data ("executionId", "workflowData", data)'
        " VALUES (:id, :flow, '')",
        id=server.add_execution(mode="webhook"),
        flow=json.dumps({"nodes": [UNAWAITED]}),
    )
    assert database.starts_unawaited_subworkflows()
    server.sql("UPDATE execution_entity SET status = 'success'")
    assert not database.starts_unawaited_subworkflows()


def test_a_schema_from_before_publishing(server, open_database):
    server.sql(
        "CREATE SCHEMA early; CREATE TABLE early.workflow_entity AS SELECT '[]'::json AS nodes;"
        "CREATE TABLE early.execution_entity (LIKE execution_entity);"
        "CREATE TABLE early.execution_data (LIKE execution_data)"
    )
    database = open_database(server.endpoint({"DB_POSTGRESDB_SCHEMA": "early"}))

    assert not database.starts_unawaited_subworkflows()
    server.sql("UPDATE early.workflow_entity SET nodes = :nodes", nodes=json.dumps([UNAWAITED]))
    assert database.starts_unawaited_subworkflows()


def test_one_connection_that_cannot_write_and_is_given_back(server, open_database):
    now = [0.0]
    database = open_database(clock=lambda: now[0])
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: database.connections()[1], range(16))) == {100}
    assert server.sessions() == 1
    with pytest.raises(DatabaseUnknown, match="25006"):
        database._connection.query("DELETE FROM execution_entity RETURNING id")

    database.close_if_idle()
    assert server.sessions() == 1
    now[0] = 60
    database.close_if_idle()
    wait_until(lambda: server.sessions() == 0)


def test_a_lock_times_out_and_is_seen(server, open_database):
    database, other = open_database(), open_database()
    assert not database.has_lock_waits()
    with server.admin() as holder, ThreadPoolExecutor() as threads:
        holder.run("BEGIN; LOCK execution_entity")
        blocked = threads.submit(other.statuses, [1])
        wait_until(database.has_lock_waits)
        assert isinstance(blocked.exception(30), DatabaseAway)
    assert other.statuses([1]) == {}


def test_it_reconnects_and_calls_a_frozen_server_away(server, database):
    database.ping()
    server.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE application_name = 'n8n-scaler'"
    )
    assert database.statuses([1]) == {}

    postgres = server.project.container("postgres")
    postgres.pause()
    try:
        with pytest.raises(DatabaseAway):
            database.statuses([1])
    finally:
        postgres.unpause()
    assert database.statuses([1]) == {}


def test_a_warning_about_collation_changes_nothing(server, database):
    change = "UPDATE pg_database SET datcollversion = :version WHERE datname = 'n8n'"
    [[version]] = server.sql("SELECT datcollversion FROM pg_database WHERE datname = 'n8n'")
    server.sql(change, version="0.1")
    try:
        with server.admin() as connection:
            assert b"collation" in connection.notices[0][b"M"]
        assert database.connections()[1] == 100
    finally:
        server.sql(change, version=version)


def test_a_secret_file_a_full_server_and_a_refused_login(server, open_database):
    server.sql(f"CREATE USER reader PASSWORD '{PASSWORD}' CONNECTION LIMIT 1")
    env = {USER: "reader", "DB_POSTGRESDB_PASSWORD": None, "DB_POSTGRESDB_PASSWORD_FILE": "/secret"}
    endpoint = server.endpoint(env, {"secret": f"{PASSWORD}\n"}, volumes=["./secret:/secret:ro"])

    first = open_database(endpoint)
    assert first.free_connections() > 0
    assert open_database(endpoint).free_connections() == 0

    server.sql("ALTER USER reader PASSWORD 'another'")
    for database in (open_database(endpoint), open_database(None)):
        with pytest.raises(DatabaseUnknown) as refusal:
            database.statuses([1])
        assert not isinstance(refusal.value, DatabaseAway)
        assert database.free_connections() is None


def test_a_managed_server_is_verified_and_shown_a_client_certificate(server, open_database):
    name = "db.example.test"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    options = ["-addext", f"subjectAltName=DNS:{name}", "-keyout", "-", "-out", "-"]
    pem = subprocess.check_output(["openssl", *request.split(), *options], text=True)
    key, mark, rest = pem.partition("-----BEGIN CERTIFICATE-----")
    install = (
        'cd "$PGDATA" && umask 077 && echo "$PEM" | tee server.key >server.crt'
        " && sed -i '1i hostssl all secure all scram-sha-256 clientcert=verify-ca' pg_hba.conf"
        " && sed -i '1i hostnossl all secure all reject' pg_hba.conf"
        " && chown --reference=. server.key server.crt pg_hba.conf"
    )
    done = server.project.container("postgres").exec_run(
        ["sh", "-c", install], environment={"PEM": pem}
    )
    assert done.exit_code == 0, done.output
    for statement in (
        f"CREATE USER secure PASSWORD '{PASSWORD}'",
        "ALTER SYSTEM SET ssl = on",
        "ALTER SYSTEM SET ssl_ca_file = 'server.crt'",
        "SELECT pg_reload_conf()",
    ):
        server.sql(statement)
    wait_until(lambda: server.sql("SHOW ssl") == [["on"]])

    def ping(**tls):
        env = {f"DB_POSTGRESDB_SSL_{option}": value for option, value in tls.items()}
        hosts = [f"{name}:{server.project.address('postgres')}"]
        open_database(server.endpoint(env | {HOST: name, USER: "secure"}, extra_hosts=hosts)).ping()

    ping(CA=mark + rest, CERT=mark + rest, KEY=key)
    with pytest.raises(DatabaseUnknown, match="TLS"):
        ping(CERT=mark + rest, KEY=key)
    ping(REJECT_UNAUTHORIZED="false", CERT=mark + rest, KEY=key)


# Only the lab's image has PgBouncer in it.
@pytest.mark.lab
def test_through_pgbouncer_in_transaction_mode(server, open_database):
    server.services["pooler"] = {
        "image": REDIS_IMAGE,
        "entrypoint": ["pgbouncer", "/pooler.ini"],
        "user": "nobody",
        "volumes": ["./pooler.ini:/pooler.ini:ro", "./users:/users:ro"],
    }
    server.project.up(server.services, {"pooler.ini": POOLER, "users": f'"n8n" "{PASSWORD}"\n'})
    database, running = open_database(server.endpoint({HOST: "pooler"})), server.add_execution()

    assert wait_until(lambda: database.running_subworkflows(0), ignore=DatabaseAway).keys() == {
        running
    }
    assert not database.starts_unawaited_subworkflows()
    assert database.free_connections() is None
    # The pool's one server connection is n8n's next, and must be as it was.
    address = server.project.address("pooler")
    with pg8000.native.Connection("n8n", address, password=PASSWORD) as next_client:
        assert next_client.run("SHOW statement_timeout; SHOW transaction_read_only") == [
            ["0"],
            ["off"],
        ]

    wrong = open_database(server.endpoint({HOST: "pooler", "DB_POSTGRESDB_PASSWORD": "wrong"}))
    with pytest.raises(DatabaseUnknown, match="refuses the worker's login"):
        wrong.ping()

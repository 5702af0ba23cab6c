"""n8n's execution table as a source of past load, on real Postgres with n8n's schema."""

import contextlib
import json
import time

import pytest

from n8n_scaler.n8n import past_executions
from n8n_scaler.n8n.database import Database
from n8n_scaler.n8n.past_executions import PastExecutions
from tests.stack.test_database import server  # noqa: F401
from tests.support import workflows

PLAIN, SLEEP = workflows.id_of("plain"), workflows.id_of("sleep")
NOW = int(time.time())


@pytest.fixture
def postgres(server):  # noqa: F811
    server.sql("TRUNCATE execution_entity CASCADE")
    return server


@pytest.fixture
def database(postgres):
    with contextlib.closing(Database(postgres.usual)) as opened:
        yield opened


def add(postgres, age, wait=1, run=2, *, count=1, every=0, workflow=PLAIN, **columns):
    columns = {"mode": "webhook", "status": "success"} | columns
    postgres.sql(
        'INSERT INTO execution_entity (finished, mode, status, "workflowId", "createdAt",'
        ' "startedAt", "stoppedAt", "waitTill") SELECT true, :mode, :status, :workflow, at,'
        " at + make_interval(secs => :wait), at + make_interval(secs => :wait + :run),"
        " CASE WHEN CAST(:status AS varchar) = 'waiting' THEN now() END"
        " FROM generate_series(0, :count - 1) AS n,"
        " to_timestamp(CAST(:first AS float8) + n * CAST(:every AS float8)) AS at",
        first=NOW - age,
        every=every,
        count=count,
        wait=wait,
        run=run,
        workflow=workflow,
        **columns,
    )


def jobs(past):
    """Age, workflow, and wait and run where they are known."""
    return sorted(
        (NOW - at, part.workflow_id, *(times[n] for times in (part.waits, part.runs) if times))
        for part in past
        for n, at in enumerate(part.arrivals)
    )


def test_only_queue_jobs_of_the_period_are_read_and_only_sure_times(postgres, database):
    assert jobs(PastExecutions(database, 0, NOW, 100)) == []
    add(postgres, 10, 0.5, 4)
    add(postgres, 11, 1, 600, status="error", mode="trigger")
    add(postgres, 12, 1, None, status="running")
    add(postgres, 13, None, None, status="new")
    add(postgres, 14, 1, 9000, status="crashed")
    add(postgres, 15, 1, 2 * 86400)
    add(postgres, 16, 1, 1, workflow=SLEEP, status="waiting")
    add(postgres, 17, 1, 600, workflow=SLEEP)
    add(postgres, 18, 1, 3, workflow=SLEEP)
    add(postgres, 19, mode="integrated")
    add(postgres, 20, mode="manual")
    add(postgres, 101)
    add(postgres, -5)

    assert jobs(PastExecutions(database, NOW - 100, NOW, 100)) == [
        (10, PLAIN, 0.5, 4),
        (11, PLAIN, 1, 600),
        *((age, PLAIN) for age in (12, 13, 14, 15)),
        (16, SLEEP),
        (17, SLEEP),
        (18, SLEEP, 1, 3),
    ]


@pytest.mark.parametrize(
    ("most", "read", "cut"), [(99, 30, False), (30, 30, False), (17, 17, True)]
)
def test_the_newest_rows_are_read_once_across_gaps(
    postgres, database, monkeypatch, most, read, cut
):
    monkeypatch.setattr(past_executions, "ROWS_AT_ONCE", 7)
    add(postgres, 30, count=15, every=1)
    postgres.sql(
        "SELECT setval('execution_entity_id_seq', max(id) + 9000000) FROM execution_entity"
    )
    add(postgres, 15, count=15, every=1)
    past = PastExecutions(database, 0, NOW, most)
    assert [job[0] for job in jobs(past)] == list(range(1, read + 1))
    assert past.cut_short == cut


@pytest.mark.long
def test_a_fresh_install_reports_on_a_million_executions(postgres, make_scaler):
    postgres.sql("UPDATE workflow_entity SET name = 'It''s <b>' WHERE id = :id", id=PLAIN)
    add(postgres, 6 * 86400, 0.5, 4, count=999_000, every=0.5)
    add(postgres, 3600, 30, 100, count=1000, every=1, workflow=SLEEP)
    scaler = make_scaler(postgres.project.name)

    report = json.loads(scaler.run("report", "--json", check=True).stdout)

    assert (report["source"], report["jobs"], report["worker_hours"]) == ("executions", 10**6, None)
    assert [tuple(each.values()) for each in report["workflows"]] == [
        (PLAIN, "It's <b>", 999_000, 3_996_000, 0.5, 0.5),
        (SLEEP, "sleep", 1000, 100_000, 30, 30),
    ]
    assert report["execution"]["worst_seconds"] == 100
    assert "stop_grace_period: 310s" in report["shutdown"]["snippet"]
    assert not scaler.state_dir.exists()

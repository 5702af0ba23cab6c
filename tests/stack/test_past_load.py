"""What the forecast learns from real Postgres with n8n's schema, and from a history file."""

import json
import time
from dataclasses import replace
from functools import partial

import pytest

from n8n_scaler.controller import child_process
from n8n_scaler.controller.forecasts import Sources
from n8n_scaler.controller.past_load import study
from n8n_scaler.history.database import FILE_NAME
from n8n_scaler.history.sample import DAY, HOUR, MINUTE, Sample
from n8n_scaler.n8n.schedule_triggers import Schedule, published_schedules
from tests.stack.test_database import server  # noqa: F401
from tests.stack.test_past_executions import NOW, PLAIN, add, database, postgres  # noqa: F401
from tests.support.histories import store


@pytest.fixture
def publish(postgres):  # noqa: F811
    def publish(*rules, zone="DEFAULT", **node):
        parameters = {"rule": {"interval": list(rules)}} if rules else {}
        trigger = {"type": "n8n-nodes-base.scheduleTrigger", "parameters": parameters} | node
        postgres.sql(
            'UPDATE workflow_history SET nodes = :nodes WHERE "workflowId" = :id',
            nodes=json.dumps([trigger]),
            id=PLAIN,
        )
        settings = json.dumps({"timezone": zone})
        postgres.sql("UPDATE workflow_entity SET settings = :settings", settings=settings)

    publish(disabled=True)
    return publish


@pytest.fixture
def expected(postgres, publish, tmp_path):  # noqa: F811
    def expected(**changes):
        history = tmp_path / "shop" / FILE_NAME
        sources = replace(Sources(NOW, 10, "UTC", postgres.usual, history), **changes)
        findings = child_process.call(partial(study, sources), 60)
        return findings.forecaster.expected(NOW)

    return expected


def test_three_bursts_in_the_execution_table_tell_the_next(postgres, expected):  # noqa: F811
    add(postgres, 21 * DAY, count=3000, every=600)
    for week in (1, 2, 3):
        add(postgres, week * 7 * DAY - HOUR, run=10, count=80, every=0.02)
    (load,) = expected()
    assert (load.at, load.jobs) == (pytest.approx(NOW + HOUR, abs=1), pytest.approx(80, abs=1))


def test_the_history_makes_up_for_pruned_executions(postgres, expected, tmp_path):  # noqa: F811
    last = NOW // MINUTE * MINUTE - 10 * MINUTE
    burst = Sample(0, arrivals=40, job_seconds=400, arrivals_by_second=[0] * 7 + [30, 10])
    store(tmp_path, [replace(burst, start=last - hours * HOUR) for hours in (2, 1, 0)])
    add(postgres, NOW - last - 7, run=10, count=40)
    for load in (*expected(), *expected(database=None)):
        assert (load.at, load.jobs) == (pytest.approx(last + HOUR + 7, abs=1), 40)
    assert len(expected()) == len(expected(database=None)) == 1


def test_a_trigger_tells_the_next_after_two(postgres, publish, expected):  # noqa: F811
    last = NOW // MINUTE * MINUTE - 2 * HOUR
    for days in (1, 0):
        add(postgres, NOW - last + days * DAY - 31, run=10, count=40)
    assert not expected()
    at = time.gmtime(last + 9 * HOUR)
    rule = {"triggerAtHour": at.tm_hour, "triggerAtMinute": at.tm_min}
    publish({"field": "cronExpression", "expression": "={{ $vars.when }}"}, rule, zone="Asia/Tokyo")
    (load,) = expected()
    assert load.at == pytest.approx(last + DAY + 31, abs=1)


@pytest.mark.parametrize(
    ("rule", "cron"),
    [
        ({}, "0 0 * * *"),
        ({"field": "minutes"}, "*/5 * * * *"),
        ({"field": "hours", "hoursInterval": 6, "triggerAtMinute": 5}, "5 */6 * * *"),
        ({"field": "weeks", "triggerAtDay": [1, 5], "triggerAtHour": 9}, "0 9 * * 1,5"),
        ({"field": "months", "triggerAtDayOfMonth": 3}, "0 0 3 */1 *"),
        ({"field": "cronExpression", "expression": "15 0 9 * * 1-5"}, "0 9 * * 1-5"),
        ({"field": "minutes", "minutesInterval": 7}, None),
        ({"field": "minutes", "minutesInterval": "={{ 5 }}"}, None),
        ({"daysInterval": 2}, None),
        ({"field": "seconds"}, None),
        ("nonsense", None),
    ],
)
def test_a_triggers_rules_are_read_as_n8n_reads_them(publish, database, rule, cron):  # noqa: F811
    publish(rule)
    assert published_schedules(database) == ({Schedule(cron, None)} if cron else set())

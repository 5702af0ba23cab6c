"""`queue.fair` with the real daemon, beside real n8n."""

import re

import pytest

from tests.support.waiting import wait_until
from tests.support.workflows import id_of

pytestmark = pytest.mark.long

ADVICE = 'A job of "sleep" waited .* behind a backlog of "plain"'
CONFIG = "[workers]\nmax = 1\n[queue]\nfair = {}"


def test_a_quiet_workflow_passes_a_batch_once_fair_order_is_on(stack, scaler):
    stack.start()
    scaler.start(CONFIG.format("false"))

    def waiting():
        with stack.redis as client:
            ids = reversed(client.lrange("bull:jobs:wait", 0, -1))
            return [(int(id_), client.hget(f"bull:jobs:{id_}", "data")) for id_ in ids]

    stack.burst(10, 18, "plain")
    stack.executions.wait_running(10)
    stack.burst(60, 0.3, "plain")
    stack.burst(2, 0, "sleep")
    *batch, first, second = waiting()
    assert [id_of("sleep") in data for _, data in (batch[-1], first, second)] == [False, True, True]
    status = scaler.wait_for_status(lambda status: status["advice"], 15)
    assert re.match(ADVICE, status["advice"])

    scaler.configure(CONFIG.format("true"))
    scaler.reload()

    wait_until(lambda: waiting() == [first, second, *batch], 10, explain=waiting)
    assert scaler.status()["advice"] is None
    scaler.wait_for_log(ADVICE)
    scaler.kill()
    stack.assert_nothing_lost()
    started = stack.sql('SELECT "workflowId" AS id FROM execution_entity ORDER BY "startedAt"')
    assert [row["id"] for row in started[10:25]].count(id_of("sleep")) == 2

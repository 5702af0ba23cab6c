"""The harness itself: other tests prove nothing unless it notices a loss."""

import pytest

from tests.support.containers import run_in
from tests.support.stack import BASE, CRASH_MARKER
from tests.support.workflows import KINDS


@pytest.mark.core
def test_every_kind_of_workflow_runs_through_a_processor_and_an_external_runner(stack):
    stack.start(runner=True, timers=300, webhook=True)

    with stack.steady(8, [(kind, 0.2) for kind in KINDS]):
        stack.burst(12, 1)
    stack.load.send(0, "code")
    stack.load.send(0, "respond")

    stack.assert_nothing_lost()
    assert max(stack.executions.queue_waits()) > 0.5  # 12 jobs do not fit in 10 slots
    run_in(stack.container("main"), "test", "-e", CRASH_MARKER)


def test_losses_are_noticed_and_the_next_start_is_clean(stack):
    stack.start()
    (repeated,) = stack.burst(1)
    stack.assert_nothing_lost()
    (cut,) = stack.burst(1, 30)
    stack.executions.wait_running(1)
    (worker,) = stack.workers()
    run_in(worker, "wget", "-qO-", f"http://sink/?id={repeated.id}")
    worker.kill()
    for status in ("crashed", "success"):
        stack.database.execute(f"UPDATE execution_entity SET status = '{status}' WHERE finished")

    crashed, twice, unfinished = stack.executions.problems()[:3]
    assert "was marked crashed" in crashed
    assert f"{repeated.id} (sleep, 0 s) reached the sink 2 times" == twice
    assert cut.id in unfinished

    base = stack.containers(*BASE)
    stack.start(workers=0)
    assert stack.containers(stopped=True) == base
    assert stack.queue() == {"wait": 0, "active": 0, "paused": 0}
    assert not stack.executions.statuses()
    assert not stack.executions.problems()


@pytest.mark.long
def test_a_damaged_base_is_repaired(stack):
    stack.start(workers=0)
    stack.redis.config_set("maxmemory", 1)
    stack.container("postgres").pause()

    stack.start()

    stack.burst(1, kind="code")
    stack.assert_nothing_lost()
